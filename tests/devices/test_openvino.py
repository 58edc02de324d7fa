"""What is particular to OpenVINO. test_backends.py holds it to the contract."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers import LABELS, OPENVINO, picture

from gearshift.core.errors import EngineError
from gearshift.devices.backends import ort
from gearshift.devices.backends.openvino import OpenVinoBackend
from gearshift.runtime import Classifier, GearshiftError, doctor


def slow_down(monkeypatch, backend, runs):
    bind = backend.bind

    def slowly(*arguments):
        program = bind(*arguments)
        return lambda: (runs.append(backend), time.sleep(0.002), program())

    monkeypatch.setattr(backend, "bind", slowly)


@pytest.mark.parametrize(("slow", "chosen"), [(ort.OrtBackend, "openvino"), (OpenVinoBackend, "cpu")])
def test_auto_takes_the_faster_and_measures_once(openvino, bundle, monkeypatch, caplog, slow, chosen):
    caplog.set_level("INFO", "gearshift")
    slow_down(monkeypatch, slow, runs := [])
    assert Classifier(bundle, gear="r16-fp32").backend == chosen and runs
    assert "as fast as cpu on this bundle" in caplog.text
    runs.clear()
    assert Classifier(bundle, gear="r16-fp32", adapt="off").backend == chosen and not runs


def test_auto_passes_over_it_where_it_fails_and_says_so(openvino, bundle, monkeypatch, caplog):
    caplog.set_level("INFO", "gearshift")
    monkeypatch.setattr(OpenVinoBackend, "bind", lambda *_: lambda: None)
    assert Classifier(bundle, gear="r16-fp32").backend == "cpu"
    assert "gives wrong results on the openvino backend" in caplog.text
    with pytest.raises(GearshiftError, match="gives wrong results on the openvino backend"):
        Classifier(bundle, gear="r16-fp32", backend="openvino")


def test_a_gear_that_fails_in_bfloat16_runs_in_fp32(openvino, bundle, monkeypatch, caplog):
    caplog.set_level("INFO", "gearshift")
    engine = OpenVinoBackend._engine

    def only_in_fp32(backend, graph, batch, precision):
        if precision == "bf16":
            raise EngineError("wrong")
        return engine(backend, graph, batch, precision)

    monkeypatch.setattr("gearshift.devices.backends.openvino._has_bf16", lambda _: True)
    monkeypatch.setattr(OpenVinoBackend, "_engine", only_in_fp32)
    ours, reference = (
        Classifier(bundle, gear="r64-fp32", backend=name, adapt="off") for name in ("openvino", "cpu")
    )
    assert ours(picture("red")).score == pytest.approx(reference(picture("red")).score, abs=1e-5)
    assert "r64-fp32 does not pass its probes in bfloat16" in caplog.text


@pytest.mark.parametrize("adapt", ["stream", "tact"])
def test_tracks_get_the_cpus_answers_as_their_number_changes(openvino, guarded, adapt):
    ours, reference = (
        Classifier(guarded, gear="r64-int8", backend=name, adapt=adapt) for name in ("openvino", "cpu")
    )
    for seed, count in enumerate([1, 1, 3, 2, 3, 1]):
        frame, boxes = picture(LABELS[seed // 2], seed), [(at, 0, 60, 60) for at in range(count)]
        results = (each.classify(frame, boxes, camera="a", time=seed) for each in (ours, reference))
        for own, other in zip(*results, strict=True):
            assert (own.label, own.score) == (other.label, pytest.approx(other.score, abs=0.01))
            assert own.ood_score == pytest.approx(other.ood_score, abs=0.01)


def test_the_rewritten_first_convolution_stays_in_int8(openvino, calibrated):
    classifier = Classifier(calibrated, gear="r64-int8", backend="openvino", adapt="off")
    steps = classifier._model.chain.engines["r64-int8"].compiled.get_runtime_model().get_ordered_ops()
    kinds = [(step.rt_info["layerType"].value, step.rt_info["runtimePrecision"].value) for step in steps]
    assert {precision for kind, precision in kinds if kind == "Convolution"} == {"u8"}


def test_without_it_the_extra_is_named(bundle, tmp_path):
    with pytest.raises(GearshiftError, match=r"gearshift\[openvino\]"):
        Classifier(bundle, backend="openvino")
    assert not doctor(tmp_path)["backends"]["openvino"]["ok"]


def test_it_reports_to_nobody(tmp_path):
    """With no network. Its reporting makes an id in the home folder first."""
    if (
        not (OPENVINO.exists() and shutil.which("unshare"))
        or subprocess.run(["unshare", "-rn", "true"]).returncode
    ):
        pytest.skip("This needs OpenVINO from `make test`, and a way to cut off the network")

    def files_left_by(code):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONPATH": str(OPENVINO)}
        subprocess.run(
            ["unshare", "-rn", sys.executable, "-c", code], env=environment, check=True, timeout=60
        )
        return list(tmp_path.glob("intel/*"))

    assert not files_left_by(
        "from gearshift.runtime import doctor; assert doctor()['backends']['openvino']['ok']"
    )
    assert files_left_by("import openvino")
