"""Engines are built in child processes: by the stand-in, and by NVIDIA's TensorRT-RTX."""

import logging
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import picture
from servers import wait_for

from gearshift.core.children import python_command
from gearshift.core.errors import EngineError, OutOfMemory
from gearshift.devices.backends.selftest import GRAPH
from gearshift.devices.backends.trt_builder import Order
from gearshift.devices.backends.trt_process import BuildProcesses
from gearshift.runtime import Classifier, GearshiftError

ORDER = Order("self-test", str(GRAPH), 1)
TENSORRT = """
import os, signal, sys, time, pathlib, standin
from gearshift.core import progress
progress.LOG_EVERY_S = 0
standin.gpu.before_build = lambda name, logger: {}
sys.modules[__name__] = standin.trt
"""


@pytest.fixture
def child_does(tmp_path, monkeypatch):
    """Give it an expression for a child to evaluate in the middle of its build."""
    monkeypatch.syspath_prepend(tmp_path)
    return lambda action: (tmp_path / "tensorrt.py").write_text(TENSORRT.format(action))


def has_ended(pid):
    status = Path(f"/proc/{pid}/stat")
    return not status.exists() or status.read_text().split()[2] == "Z"


@pytest.mark.child_builds
def test_the_kernel_takes_a_build_and_the_run_goes_on(bundle, gpu, child_does, cache, caplog):
    child_does("name == 'r256-fp32' and os.kill(os.getpid(), signal.SIGKILL)")
    with Classifier(bundle, adapt="off") as classifier:
        result = classifier(picture("red"))
    assert (result.label, result.gear) == ("red", "r64-fp32") and not gpu.built  # not in this process
    assert "Dropped r256-fp32. The build of r256-fp32 was killed" in caplog.text
    assert not list(cache.glob("*.failed"))  # there may be more memory next time


def test_progress_and_warnings_are_shown_and_prints_do_no_harm(child_does, caplog):
    caplog.set_level(logging.INFO, "gearshift")
    adjustment = "pathlib.Path('/proc/self/oom_score_adj').read_text()"
    child_does(f"[print('noise', flush=True), logger.log(logger.Severity.WARNING, 'Score ' + {adjustment})]")
    plan, timings = BuildProcesses().build(ORDER._replace(timings=b"\n\xff"))
    assert plan and timings == b"\n\xff+"
    assert "TensorRT says: Score 1000" in caplog.text and "Timing tactics, 1 of 2" in caplog.text


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        ("os.abort()", EngineError, "crashed while building self-test"),
        ("bytes(1 << 60)", OutOfMemory, "cannot build self-test"),
        ("os.kill(os.getpid(), signal.SIGTERM)", GearshiftError, "was stopped"),
    ],
)
def test_how_a_build_fails(child_does, action, kind, message):
    child_does(action)
    with pytest.raises(GearshiftError, match=message) as raised:
        BuildProcesses().build(ORDER)
    assert raised.type is kind


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_a_build_ends_with_its_parent(child_does, tmp_path, ending):
    child_does(f"[pathlib.Path('{tmp_path}/pid').write_text(str(os.getpid())), time.sleep(60)]")
    builds = BuildProcesses()
    if ending == "closed":
        building = ThreadPoolExecutor().submit(builds.build, ORDER)
    else:
        code = f"from {BuildProcesses.__module__} import *; BuildProcesses().build({ORDER!r})"
        parent = subprocess.Popen(python_command(code))
    pid = wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    if ending == "closed":
        builds.close()
        assert "was stopped" in str(building.exception(10))
    else:
        os.kill(parent.pid, signal.SIGKILL)
        parent.wait()
    wait_for(lambda: has_ended(pid), 10)


def test_nvidias_builder_in_a_child(tmp_path, monkeypatch, caplog):
    pytest.importorskip("tensorrt_rtx")
    caplog.set_level(logging.INFO, "gearshift")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "tensorrt.py").write_text(
        "import gearshift.core.progress as ours; ours.LOG_EVERY_S = 0\nfrom tensorrt_rtx import *\n"
        "from tensorrt_rtx import __version__"
    )
    plan, _ = BuildProcesses().build(ORDER)
    assert len(plan) > 1000 and "Building self-test" in caplog.text
