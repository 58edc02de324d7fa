import json
import os
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import torch
from helpers import LABELS, colour_network, contents, picture, write_image
from onnx import numpy_helper
from torch import nn

from gearshift.export import calibrate, export, extract
from gearshift.runtime import Classifier, GearshiftError, inspect


def gears(bundle):
    return {gear["name"]: gear for gear in inspect(bundle)["gears"]}


def test_each_gear_gets_a_working_int8_copy(calibrated):
    assert set(gears(calibrated)) >= {"r256-int8", "r64-int8", "r16-int8", "r64-fp32"}
    assert gears(calibrated)["r64-int8"]["accuracy"] == 1
    with Classifier(calibrated, gear="r64-int8") as int8, Classifier(calibrated, gear="r64-fp32") as fp32:
        for colour in LABELS:
            assert int8(picture(colour)).label == colour
            assert 0 < abs(int8(picture(colour)).score - fp32(picture(colour)).score) < 0.02


def test_calibrating_again_gives_the_same_bytes(calibrated, photos, tmp_path):
    again = shutil.copytree(calibrated, tmp_path / "again")
    calibrate(again, photos, precision=["fp16", "int8"])
    assert contents(again) == contents(calibrated)


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """One dead filter, and one huge unused activation that leaves INT8 no steps for the others."""
    network = colour_network()
    first, second = network[0][0], network[0][3]
    with torch.no_grad():
        for layer, like in ((first, 0), (second, 0)):
            layer.weight[like] = 0
        first.bias[0], second.weight[:, 0] = 1e5, 0
    out = tmp_path_factory.mktemp("fragile") / "b"
    export(network, out, labels=LABELS, resolutions=[16])
    return out


@pytest.mark.parametrize("labelled", [True, False])
def test_a_collapsed_gear_is_left_out(fragile, photos, tmp_path, caplog, labelled):
    bundle = shutil.copytree(fragile, tmp_path / "b")
    if not labelled:
        for path in photos.glob("*/*"):
            write_image(tmp_path / "flat" / f"{path.parent.name}{path.name}", picture(path.parent.name))
    assert calibrate(bundle, photos if labelled else tmp_path / "flat") == []
    assert "Left out r16-int8" in caplog.text
    assert list(gears(bundle)) == ["r16-fp32", "r16-fp16"]


def test_max_drop_admits_it_with_positive_scales(fragile, photos, tmp_path):
    bundle = shutil.copytree(fragile, tmp_path / "b")
    assert calibrate(bundle, photos, max_drop=100) == ["r16-int8"]
    assert gears(bundle)["r16-int8"]["accuracy"] < 0.6
    assert Classifier(bundle).gear == "r16-fp32"
    for path in bundle.glob("*int8*.onnx"):
        graph = onnx.load(path).graph
        tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        scales = [tensors[node.input[1]] for node in graph.node if node.op_type == "DequantizeLinear"]
        assert scales and all((scale > 0).all() for scale in scales)


def test_bad_input_changes_nothing(own_bundle, photos, tmp_path):
    before = contents(own_bundle)
    write_image(tmp_path / "few" / "a.png", picture("red"))
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "a.jpg").write_text("not a picture")
    for images, options, message in [
        (tmp_path / "broken", {}, "no usable images"),
        (tmp_path / "few", {}, "at least 10"),
        (photos, {"precision": "int4"}, "Cannot calibrate to 'int4'"),
        (photos, {"max_drop": float("nan")}, "--max-drop"),
    ]:
        with pytest.raises(GearshiftError, match=message):
            calibrate(own_bundle, images, **options)
    assert contents(own_bundle) == before


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "size", "rewritten"),
    [(7, 2, 3, "18x24", True), (4, 4, 0, "16", True), (3, 2, 1, "18", False)],
)
def test_the_fast_stem_changes_no_answer(
    photos, tmp_path, monkeypatch, kernel, stride, padding, size, rewritten
):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, kernel, stride, padding), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.AdaptiveAvgPool2d(1)
    export(nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3)), tmp_path / "b", resolutions=[size])
    answers, graphs = [], []
    for _ in range(2):
        [gear] = calibrate(tmp_path / "b", photos, max_drop=100)
        answers.append(
            [result.top for result in Classifier(tmp_path / "b", gear=gear, batch=3).stream(photos)]
        )
        graphs.append({path.name for path in tmp_path.glob("b/*int8*.onnx")})
        monkeypatch.setattr("gearshift.calibration.int8.quantiser.with_fast_stem", lambda model: model)
    assert answers[0] == answers[1] and (graphs[0] != graphs[1]) == rewritten


def test_the_larger_set_of_images_ranks_the_gears(photos, known_photos, tmp_path):
    export(colour_network(), out := tmp_path / "b", labels=LABELS, resolutions=[16], images=photos)
    assert gears(out)["r16-fp32"]["images"] == 36
    for images in (known_photos, photos):
        calibrate(out, images)
        assert gears(out)["r16-fp32"]["images"] == gears(out)["r16-int8"]["images"] == 135


def test_every_file_is_on_the_disk_before_the_manifest_names_it(own_bundle, photos, monkeypatch):
    synced, fsync, replace = set(), os.fsync, Path.replace

    def check_then_replace(path, target):
        if target == own_bundle / "manifest.json":
            names = json.loads(path.read_text())["files"]
            assert {(own_bundle / name).stat().st_ino for name in (*names, ".")} <= synced
            synced.add("checked")
        return replace(path, target)

    monkeypatch.setattr(
        os, "fsync", lambda descriptor: (synced.add(os.fstat(descriptor).st_ino), fsync(descriptor))
    )
    monkeypatch.setattr(Path, "replace", check_then_replace)
    calibrate(own_bundle, photos, precision="fp16")
    assert "checked" in synced


def test_it_needs_nothing_that_only_the_export_extra_brings(cli, own_bundle, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.data", None)
    assert cli("calibrate", own_bundle, "--images", photos).code == 0


def test_extract_does_not_write_over_another_model(bundle, tmp_path):
    for _ in range(2):
        extract(bundle, out := tmp_path / "model.onnx", gear="r16-fp32")
    (model := onnx.load(out)).ClearField("metadata_props")
    onnx.save(model, out)
    with pytest.raises(GearshiftError, match="left alone"):
        extract(bundle, out, gear="r16-fp32")
