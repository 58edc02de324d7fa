import functools
import logging
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import standin
import torch
from helpers import LABELS, OPENVINO, colour_network, write_photos
from hypothesis import settings
from keys import write_keys
from squares import KINDS, write_detector
from tiny import TRANSFORMER

from gearshift.cli import main
from gearshift.core.cache import Cache
from gearshift.devices import diagnosis
from gearshift.devices.backends.trt_builder import build_plan
from gearshift.devices.backends.trt_process import BuildProcesses
from gearshift.export import calibrate, export, fit_ood
from gearshift.teaching import teach

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the tests run in two processes


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GEARSHIFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data():
    if "GEARSHIFT_DATA" not in os.environ:
        pytest.skip("GEARSHIFT_DATA does not name the folder of real images and board captures")
    return Path(os.environ["GEARSHIFT_DATA"], "data")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The colour network at three resolutions. Shared, so leave it unchanged."""
    out = tmp_path_factory.mktemp("bundles") / "colours.bundle"
    export(colour_network(), out, labels=LABELS, resolutions=[256, 64, 16], fp16=False)
    return out


@pytest.fixture(scope="session")
def calibrated(bundle, photos):
    out = shutil.copytree(bundle, bundle.with_name("calibrated.bundle"))
    calibrate(out, photos, precision="int8,fp16")
    return out


@pytest.fixture(scope="session")
def known_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("known"), each=60)


@pytest.fixture(scope="session")
def guarded(calibrated, known_photos):
    """With a detector of unknown frames."""
    out = shutil.copytree(calibrated, calibrated.with_name("guarded.bundle"))
    fit_ood(out, known_photos, method="knn")
    return out


@pytest.fixture(scope="session")
def taught(bundle, known_photos):
    teach(bundle, known_photos, out := bundle.with_name("taught.bundle"))
    return out


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """It finds red and blue squares."""
    folder = tmp_path_factory.mktemp("detector")
    file = write_detector(folder / "squares.onnx", "yolox")
    export(file, folder / "squares.bundle", labels=KINDS, resolutions=[160], fp16=False)
    return folder / "squares.bundle"


@pytest.fixture(scope="session")
def patch_starter(tmp_path_factory):
    out = tmp_path_factory.mktemp("inspector") / "start.bundle"
    export(TRANSFORMER, out)
    return out


@pytest.fixture(scope="session")
def inspector(patch_starter):
    """Of keys."""
    examples = write_keys(patch_starter.with_name("examples") / "good", range(20)).parent
    teach(patch_starter, examples, out := patch_starter.with_name("keys.bundle"))
    return out


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "own.bundle")


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `gearshift ...` in this process. An exception that a user would see as a traceback escapes."""
    log = logging.getLogger("gearshift")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gearshift", *map(str, arguments)])
        monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
        before = log.handlers, log.propagate, log.level, signal.getsignal(signal.SIGTERM)
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])
        signal.signal(signal.SIGTERM, before[3])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        out, err = capsys.readouterr()
        code = ended.value.code or 0
        return (
            SimpleNamespace(code=1, out=out, err=err + code)
            if isinstance(code, str)
            else SimpleNamespace(code=code, out=out, err=err)
        )

    return run


@pytest.fixture
def zone():
    """Call it with a time zone's name to set the machine's, or with None to unset TZ."""
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name) if name else patch.delenv("TZ", raising=False)
            time.tzset()

        yield set_zone
    time.tzset()


@pytest.fixture
def read_only(monkeypatch):
    """Call it to make every cache read-only. Permission bits would not stop root."""

    def refuse(*_):
        raise OSError(30, "Read-only file system")

    return lambda: monkeypatch.setattr(Cache, "write", refuse)


@pytest.fixture
def gpu(monkeypatch, request):
    """Makes `import tensorrt` find the stand-in, and fails the test if anything is left allocated."""
    monkeypatch.setattr(standin, "gpu", standin.Gpu())
    monkeypatch.setitem(sys.modules, "tensorrt", standin.trt)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", standin.cudart)
    if not request.node.get_closest_marker("child_builds"):  # a process for each would be slow
        monkeypatch.setattr(BuildProcesses, "build", lambda _, order: build_plan(standin.trt, order))
    yield standin.gpu
    assert not standin.gpu.leaks()


@pytest.fixture(autouse=True)
def doctor_in_this_process(monkeypatch, request):
    """Where the stand-ins are."""
    if not request.node.get_closest_marker("child_builds"):
        monkeypatch.setattr(diagnosis, "call_in_child", lambda call, *arguments, **_: call(*arguments))


@pytest.fixture(autouse=True)
def no_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)


@pytest.fixture
def openvino(no_openvino, monkeypatch):
    """The real one, for this test alone."""
    monkeypatch.setitem(sys.modules, "openvino", _import_openvino())


@functools.cache
def _import_openvino():
    sys.path.append(str(OPENVINO))
    sys.modules["openvino_telemetry"] = None
    del sys.modules["openvino"]
    try:
        return pytest.importorskip("openvino")
    finally:
        sys.path.remove(str(OPENVINO))
