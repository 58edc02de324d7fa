"""What makes INT8 keep its answers, and the gate that checks it."""

import shutil

import numpy as np
import pytest
import torch
from helpers import edit_manifest
from torch import nn

from gearshift.bundle.manifest import Gear
from gearshift.bundle.reader import Bundle
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.gate import Gate
from gearshift.calibration.int8 import quantiser
from gearshift.calibration.int8.rounding import Feedback, rounded
from gearshift.calibration.scores import run_on
from gearshift.export import calibrate, export
from gearshift.runtime import Classifier, inspect


def error_of(bundle, images, form="cpu"):
    opened = Bundle(bundle)
    fp32, int8 = (
        run_on(
            opened.graph_file(gear.name, form).path,
            Dataset.scan(images).pictures(),
            gear.size,
            opened.manifest.framing,
            "features",
            form,
        )
        for gear in opened.manifest.gears
    )
    return np.linalg.norm(int8 - fp32) / np.linalg.norm(fp32)


def network(*layers, width):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))


@pytest.mark.parametrize("groups", [1, 3])
def test_compensated_rounding_beats_plain_rounding(groups):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(groups, 900, 20)) @ random.normal(size=(groups, 20, 200))
    steps = random.normal(0, 15, (groups * 4, 200))
    whole = rounded(steps, Feedback.of(inputs.transpose(0, 2, 1) @ inputs), 64)
    ours, plain = (
        np.linalg.norm(inputs @ (each - steps).reshape(groups, 4, 200).transpose(0, 2, 1))
        for each in (whole, steps.round())
    )
    assert ours < plain / 2 and np.abs(whole).max() <= 64


@pytest.mark.slow
def test_it_reaches_every_kind_of_layer(photos, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "gearshift")
    torch.manual_seed(0)
    convs = (
        nn.Conv2d(3, 16, 3, 2, 1),
        nn.Conv2d(16, 16, 3, 1, 2, dilation=2, groups=16),
        nn.Conv2d(16, 64, 3, groups=2),
    )
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 3)
    export(
        nn.Sequential(*(step for conv in convs for step in (conv, nn.ReLU())), *pooled),
        tmp_path / "b",
        resolutions=[16],
        fp16=False,
    )
    errors = []
    for _ in range(2):
        calibrate(tmp_path / "b", photos, max_drop=100)
        errors.append(error_of(tmp_path / "b", photos))
        monkeypatch.setattr(quantiser, "rounded", lambda steps, *_: steps.round().astype(np.int8))
    assert errors[0] < 0.8 * errors[1]
    assert "depthwise layers (1)" in caplog.text


@pytest.mark.parametrize("form", ["cpu", "gpu"])
def test_a_sensitive_layer_stays_in_float(photos, tmp_path, monkeypatch, form):
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 16, 1)
    with torch.no_grad():  # one huge channel that nothing reads leaves no steps for the others
        first.bias[0], second.weight[:, 0] = 1e4, 0
    export(
        network(first, nn.ReLU(), second, nn.ReLU(), nn.Conv2d(16, 32, 3), width=32),
        tmp_path / "b",
        resolutions=[16],
        fp16=False,
    )
    calibrate(tmp_path / "b", photos, max_drop=100)
    assert error_of(tmp_path / "b", photos, form) < 0.03
    monkeypatch.setattr(quantiser, "MOST_IN_FLOAT", 0)
    calibrate(tmp_path / "b", photos, max_drop=100)
    assert error_of(tmp_path / "b", photos, form) > 0.2


@pytest.mark.parametrize(
    ("changed", "max_drop", "passes"), [(10, 2, True), (11, 2, False), (11, 3, True), (100, 100, True)]
)
def test_the_gate_counts_changed_answers_that_cost_no_accuracy(changed, max_drop, passes):
    before, after = np.eye(3)[[0] * 100], np.eye(3)[[1] * changed + [0] * (100 - changed)]
    figures = Gate(max_drop).figures("it", Gear("g", (8, 8), "fp32", 1), before, after, np.full(100, 2))
    assert (figures and figures.fp32_agreement) == (pytest.approx(1 - changed / 100) if passes else None)


def test_each_form_is_ranked_by_its_own_figures(calibrated, gpu, tmp_path):
    def edit(manifest):
        for gear in manifest["gears"]:
            gear["accuracy"] = 0.5
            for form, figures in gear["by_form"].items():
                figures["accuracy"] = (
                    0.9 if (gear["name"], form) in {("r16-int8", "gpu"), ("r64-int8", "cpu")} else 0.1
                )

    edit_manifest(bundle := shutil.copytree(calibrated, tmp_path / "b"), edit)
    for backend, best in (("cpu", "r64-int8"), ("tensorrt", "r16-int8")):
        with Classifier(bundle, backend=backend) as classifier:
            assert classifier.gear == inspect(bundle, backend=backend)["gears"][0]["name"] == best


def test_inspect_marks_gears_that_cannot_run_here(cli, calibrated, tmp_path):
    def drop_a_form(manifest):
        del next(graph for graph in manifest["graphs"] if graph["name"] == "r16-int8")["forms"]["cpu"]

    edit_manifest(bundle := shutil.copytree(calibrated, tmp_path / "b"), drop_a_form)
    elsewhere = [gear for gear in inspect(bundle, backend="cpu")["gears"] if not gear["runs_here"]]
    assert {gear["name"] for gear in elsewhere} == {"r16-int8", "r16-fp16", "r64-fp16", "r256-fp16"}
    assert not any(gear["frontier"] for gear in elsewhere)
    assert cli("inspect", bundle).out.count("not for cpu") == 4
