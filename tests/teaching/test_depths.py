"""Backbones that are cut short, and the choice among their gears."""

import json
import os
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import LABELS, edit_manifest, picture, write_image, write_photos, write_video
from tensorrt_rules import suits_tensorrt
from tiny import BACKBONE, TRANSFORMER, write_domain

from gearshift.bundle import Bundle, Gear
from gearshift.bundle.ranking import WITHIN
from gearshift.calibration.cross_validation import Split
from gearshift.calibration.heads import best_pooling
from gearshift.calibration.shortfall import compare_gears
from gearshift.devices.backends import ort
from gearshift.export import calibrate, export, extract
from gearshift.runtime import Classifier, GearshiftError, inspect
from gearshift.runtime.governor.latency import Latencies, Timing
from gearshift.teaching import collect, examples, features, teach
from gearshift.training import train


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    out = tmp_path_factory.mktemp("starter") / "start.bundle"
    assert export(TRANSFORMER, out, depths=[0.5, 1], fp16=False, inspection=False) == [
        "r32-fp32",
        "d0.5-r32-fp32",
    ]
    return out


@pytest.fixture(scope="module")
def taught(starter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    report = teach(starter, write_photos(folder / "examples", 20), folder / "bundle", cache=folder / "cache")
    return folder / "bundle", report


def features_of(bundle, gear, image):
    session = onnxruntime.InferenceSession(Bundle(bundle).graph_file(gear, "cpu").path)
    return session.run(["features"], {"image": image[None]})[0][0]


def test_a_cut_transformer_gives_its_blocks_class_token_and_the_mean_of_its_patches(starter):
    image = picture("red", size=(32, 32))
    network = timm.create_model(TRANSFORMER.removeprefix("timm:"), pretrained=True).eval()
    rgb = torch.from_numpy(image[..., ::-1] / 255).float()
    pixels = (rgb - torch.tensor(network.pretrained_cfg["mean"])) / torch.tensor(
        network.pretrained_cfg["std"]
    )
    with torch.no_grad():
        tokens = network.blocks[0](network._pos_embed(network.patch_embed(pixels.permute(2, 0, 1)[None])))[0]
    tokens = torch.nn.functional.layer_norm(tokens, tokens.shape[1:])
    wanted = torch.cat([tokens[0], tokens[1:].mean(0)]).numpy()
    np.testing.assert_allclose(features_of(starter, "d0.5-r32-fp32", image), wanted, atol=1e-3)
    rounded = features_of(starter, "d0.5-r32-int8", image)
    assert 1e-4 < np.linalg.norm(rounded - wanted) / np.linalg.norm(wanted) < 0.1


def test_depths_share_their_weights_and_do_less_work(starter):
    macs = {gear["name"]: gear["macs"] for gear in inspect(starter)["gears"]}
    assert macs.keys() == {"r32-fp32", "r32-int8", "d0.5-r32-fp32", "d0.5-r32-int8"}
    assert macs["d0.5-r32-fp32"] < 0.6 * macs["r32-fp32"]
    assert len(list(starter.glob("*.weights"))) == 3  # FP32, and INT8 in its two forms


@pytest.mark.slow
def test_nvidias_builder_takes_a_transformer_in_int8(starter):
    suits_tensorrt(starter)


def test_every_depth_has_its_own_head_and_the_fastest_that_is_as_good_runs(taught, monkeypatch):
    bundle, report = taught
    assert report["gear"] == inspect(bundle)["default"] == "d0.5-r32-int8"
    assert "fastest gear within a point of the best" in report["why"]
    assert len({gear["head"] for gear in inspect(bundle)["gears"]}) == 4
    for gear in report["gears"]:
        with Classifier(bundle, gear=gear["name"]) as classifier:
            assert [classifier(picture(colour, 99)).label for colour in LABELS] == LABELS

    opened, open_session = [], ort.open_session
    monkeypatch.setattr(
        ort, "open_session", lambda path, *rest: opened.append(path) or open_session(path, *rest)
    )
    with Classifier(bundle, fps=1) as classifier:
        assert classifier(picture("red")).gear == "d0.5-r32-int8"
    assert opened and not [path for path in opened if path.name.startswith("r32-")]


def test_the_default_gears_gain_is_called_an_estimate_until_it_is_measured(taught, monkeypatch):
    bundle, report = taught
    assert "by estimate" in report["why"]
    ms = {"r32-fp32": 9, "r32-int8": 8, "d0.5-r32-fp32": 7, "d0.5-r32-int8": 6}
    monkeypatch.setattr(Latencies, "cached", lambda _, gear: Timing(ms[gear.name]))
    assert inspect(bundle)["why"].endswith("and 1.5 times as fast as r32-fp32 here.")


def test_one_pass_gives_each_depth_its_own_features(starter, tmp_path, monkeypatch, cache):
    monkeypatch.setattr(features, "outputs_of", None)  # which would run the gears one by one
    for at, colour in enumerate(LABELS):
        write_image(tmp_path / "e" / colour / "a.png", picture(colour, at, (32, 32)))
    teach(starter, tmp_path / "e", tmp_path / "b")
    kept = np.concatenate([np.load(path)["features"] for path in cache.rglob("*.features")])
    assert len(kept) == 3 * 4
    for gear in inspect(starter)["gears"]:
        wanted = features_of(starter, gear["name"], picture(LABELS[0], 0, (32, 32)))
        assert abs(kept - wanted).max(1).min() < 1e-4


def test_a_bundle_whose_files_are_shared_as_in_the_console_can_be_worked_on(taught, photos, tmp_path):
    linked = shutil.copytree(
        shutil.copytree(taught[0], tmp_path / "a"), tmp_path / "b", copy_function=os.link
    )
    assert teach(linked, photos, tmp_path / "again")["accuracy"] > 0.9
    extract(linked, gear="r32-fp32", out=tmp_path / "one.onnx")
    calibrate(linked, photos, precision="fp16")
    assert "r32-fp16" in {gear["name"] for gear in inspect(linked)["gears"]}


def test_within_trades_accuracy_for_time(taught, tmp_path, cli):
    bundle = shutil.copytree(taught[0], tmp_path / "b")
    losses = {"r32-fp32": 0, "r32-int8": 0.02, "d0.5-r32-fp32": 0.05, "d0.5-r32-int8": 0.08}
    edit_manifest(
        bundle, lambda all_: [gear.update(shortfall=losses[gear["name"]]) for gear in all_["gears"]]
    )
    for within, gear in ((None, "r32-fp32"), (2, "r32-int8"), (10, "d0.5-r32-int8")):
        with Classifier(bundle, within=within) as classifier:
            assert classifier(picture("red")).gear == gear
    photo = write_image(tmp_path / "a.png", picture("red"))
    assert (
        json.loads(cli("run", bundle, photo, "--within", 10, "--jsonl", "-").out)["gear"] == "d0.5-r32-int8"
    )
    assert "--within" in cli("run", bundle, photo, "--within", -1).err
    shown = cli("inspect", bundle).out
    assert "-8.0 |" in shown and "* r32-fp32" in shown and "smaller gears lose more than a point" in shown


def test_within_needs_accuracies(bundle):
    with pytest.raises(GearshiftError, match="--within needs each gear's accuracy"):
        Classifier(bundle, within=1)


def split_of(truth):
    """Every example is distinct and typical."""
    places = np.arange(len(truth))
    return Split(truth, places * 5 // len(truth), places, places >= 0, places < 0)


def test_unlabelled_crops_show_a_loss_that_the_labels_cannot():
    gears = [Gear("deep", (8, 8), "fp32", 100), Gear("cut", (8, 8), "fp32", 50, depth=0.5)]
    truth = np.arange(60) % 2
    everyday = np.arange(300) % 2

    def loss(held_back, unlabelled):
        answers = {"deep": truth, "cut": held_back}, {"deep": everyday, "cut": unlabelled}
        return compare_gears(gears, split_of(truth), *answers).shortfalls["cut"]

    assert loss(truth, everyday) < 0.002
    assert loss(truth, np.where(np.arange(300) < 45, 1 - everyday, everyday)) > 1.5 * WITHIN
    assert loss(np.where(np.arange(60) < 12, 1 - truth, truth), everyday) > WITHIN


@pytest.mark.parametrize("useful", [0, 1])
def test_the_head_reads_the_half_of_the_features_that_held_back_examples_favour(useful):
    random = np.random.default_rng(0)
    truth = np.arange(60) % 2
    halves = [random.normal(0, 30, (60, 20)), random.normal(0, 30, (60, 20))]
    halves[useful] = truth[:, None] + random.normal(0, 0.3, (60, 20))
    found = best_pooling(np.hstack(halves).astype(np.float32), split_of(truth), 20)
    assert found.estimate["accuracy"] > 0.95
    assert [bool(half.any()) for half in np.split(found.head.weight, 2, axis=1)] == [useful == 0, useful == 1]


def test_collect_keeps_a_bounded_sample_on_which_teach_compares_gears(starter, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "SAMPLE_SIZE", 30)
    folder = write_photos(tmp_path / "e", 10)
    for first in (100, 200):
        video = write_video(tmp_path / "a.avi", [picture(LABELS[at % 3], first + at) for at in range(50)])
        collect(starter, video, out=folder, count=1)
    assert len(list(folder.glob(".sample/*"))) == 30
    report = teach(starter, folder, tmp_path / "b")
    assert report["examples"] == dict.fromkeys(LABELS, 10) and "for 60 crops" in report["why"]


@pytest.mark.slow
def test_a_classifier_that_is_cut_short_answers_only_once_it_has_a_head(tmp_path):
    photos = write_domain(tmp_path / "photos", False, (10, 10, 10))
    export(BACKBONE, tmp_path / "b", depths=[0.5, 1], resolutions=[32], fp16=False, inspection=False)
    with Classifier(tmp_path / "b", deadline_ms=0.001) as classifier:
        assert classifier(picture("red")).gear == "r32-fp32"
    with pytest.raises(GearshiftError, match="no head"):
        Classifier(tmp_path / "b", gear="d0.5-r32-fp32")
    teach(tmp_path / "b", photos, tmp_path / "taught")
    with Classifier(tmp_path / "taught", gear="d0.5-r32-fp32") as classifier:
        assert [classifier(picture(colour, 99, (32, 32))).label for colour in LABELS] == LABELS


@pytest.mark.slow
def test_a_frozen_network_has_depths_by_default(tmp_path):
    photos = write_domain(tmp_path / "photos", False)
    train(photos, tmp_path / "net", frozen=True, backbone=BACKBONE, resolutions=[32])
    names = export(tmp_path / "net", tmp_path / "b", fp16=False)
    assert names[:2] == ["r32-fp32", "d0.5-r32-fp32"] and inspect(tmp_path / "b")["default"].startswith("d0.")
    for name in names:
        with Classifier(tmp_path / "b", gear=name) as classifier:
            assert [classifier(picture(colour, 99, (32, 32))).label for colour in LABELS] == LABELS


def test_depths_that_cannot_be_cut_are_refused(bundle, tmp_path):
    onnx_file = Bundle(bundle).graph_file("r16-fp32", "cpu").path
    for model, depths, message in (
        (TRANSFORMER, [0], "shares of the backbone's blocks"),
        (TRANSFORMER, [3], "shares of the backbone's blocks"),
        (onnx_file, [0.5], "needs the blocks of a PyTorch model"),
        (torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()), [0.5], "no run of blocks"),
    ):
        with pytest.raises(GearshiftError, match=message):
            export(model, tmp_path / "b", depths=depths, resolutions=[32])
