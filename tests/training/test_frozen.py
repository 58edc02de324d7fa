"""A head for each size of a frozen backbone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import picture, write_image
from released import backbone
from tiny import BACKBONE
from torch import nn

from gearshift.calibration import evaluate
from gearshift.export import calibrate, export, fit_ood
from gearshift.runtime import Classifier, GearshiftError, inspect
from gearshift.training import train
from gearshift.training.frozen import sizes_for
from gearshift.training.net_file import load_net

RELEASED = Path(backbone.__file__).parent / "a1145cc"


def write_stripes(root, seed):
    """The classes differ in how fine they are, so a smaller size turns each into the next."""
    random = np.random.default_rng(seed)
    for label, period in (("red", 12), ("green", 24), ("blue", 48)):
        for at in range(20):
            row = 128 + 100 * np.sin(2 * np.pi * (np.arange(96) / period + random.random()))
            write_image(
                root / label / f"{at}.png",
                (row[:, None] + random.normal(0, 8, (96, 96, 3))).clip(0, 255).astype(np.uint8),
            )
    return root


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    return [write_stripes(tmp_path_factory.mktemp("stripes"), seed) for seed in range(2)]


@pytest.fixture(scope="module")
def headed(stripes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("headed")
    train(stripes[0], folder / "net", frozen=True, backbone=BACKBONE, resolutions=[32, 96], depths=[1])
    assert export(folder / "net", folder / "bundle") == ["r96-fp32", "r32-fp32"]
    return folder / "bundle"


def test_an_unknown_folder_is_a_class_unless_snapshots_wrote_it(stripes, tmp_path, caplog):
    folder = shutil.copytree(stripes[0], tmp_path / "shots")
    own = (folder / "blue").rename(folder / "unknown")
    train(folder, tmp_path / "net", frozen=True, backbone=BACKBONE, resolutions=[32])
    assert "unknown" in load_net(tmp_path / "net").card.labels
    for path in list(own.iterdir()):
        path.rename(own / f"20260102T030405.678Z_{path.stem}_0123abcd.jpg")
    shutil.copytree(folder / "red", folder / "Red")
    train(folder, tmp_path / "net", frozen=True, backbone=BACKBONE, resolutions=[32])
    assert sorted(map(str.lower, load_net(tmp_path / "net").card.labels)) == ["green", "red"]


@pytest.mark.slow
def test_a_network_sees_the_edges_of_a_wide_picture_unless_it_is_asked_to_crop(tmp_path):
    def yard(gate, seed):
        return np.hstack([picture(gate, seed, (32, 16)), picture("blue", seed, (32, 64))])

    for gate in ("red", "green"):
        for seed in range(10):
            write_image(tmp_path / "yards" / gate / f"{seed}.png", yard(gate, seed))
    for fit, different_answers in ((None, 2), ("crop", 1)):
        train(tmp_path / "yards", tmp_path / "net", frozen=True, backbone=BACKBONE, resolutions=[32], fit=fit)
        export(tmp_path / "net", tmp_path / "b", fp16=False)
        with Classifier(tmp_path / "b") as classifier:
            assert len({classifier(yard(gate, 50)).label for gate in ("red", "green")}) == different_answers


def accuracy(bundle, images, gear):
    return evaluate(bundle, images, gear=gear)["gears"][0]["accuracy"]


@pytest.mark.slow
def test_every_size_is_accurate_and_has_its_own_temperature(headed, stripes):
    assert min(gear["accuracy"] for gear in evaluate(headed, stripes[1])["gears"]) > 0.7
    assert len({gear["temperature"] for gear in inspect(headed)["gears"]} - {None}) == 2


@pytest.mark.slow
def test_tact_and_a_detector_work_on_each_of_them(headed, stripes, tmp_path):
    bundle = shutil.copytree(headed, tmp_path / "b")
    fit_ood(bundle, stripes[1], method="knn", false_alarms=0.1)
    with Classifier(bundle, adapt="tact", views=1) as classifier:
        for gear in (gear for gear in inspect(bundle)["gears"] if gear["runs_here"]):
            classifier.set_budget(macs=2 * gear["macs"])
            results = list(classifier.stream(stripes[0]))
            assert {each.gear for each in results} == {gear["name"]}
            assert (
                np.mean(
                    [each.label == Path(each.source).parent.name for each in results if each.ood is False]
                )
                > 0.55
            )


@pytest.mark.slow
def test_a_size_without_a_head_is_refused_or_refitted(headed, stripes, tmp_path):
    with pytest.raises(GearshiftError, match="no head for r192-fp32"):
        export(headed.with_name("net"), tmp_path / "b", resolutions=[192])
    export(headed.with_name("net"), tmp_path / "b", resolutions=[192], images=stripes[0])
    assert accuracy(tmp_path / "b", stripes[1], "r192-fp32") > 0.7


@pytest.mark.slow
def test_a_released_network_is_refitted_at_other_sizes_only(stripes, tmp_path):
    export(RELEASED / "frozen.safetensors", tmp_path / "b", resolutions=[32, 64], images=stripes[0])
    assert (
        accuracy(tmp_path / "b", stripes[1], "r32-fp32")
        < 0.6
        < 0.75
        < accuracy(tmp_path / "b", stripes[1], "r64-fp32")
    )


@pytest.mark.slow
def test_training_images_do_not_set_the_temperature(headed, stripes, tmp_path, caplog):
    def temperatures(bundle):
        return {
            gear["name"]: gear["temperature"]
            for gear in inspect(bundle)["gears"]
            if gear["precision"] == "fp32"
        }

    calibrate(bundle := shutil.copytree(headed, tmp_path / "b"), stripes[0], precision="fp16")
    assert temperatures(bundle) == temperatures(headed)
    with pytest.raises(GearshiftError, match="would find less than --recall asks"):
        calibrate(bundle, stripes[0], precision="fp16", recall={"red": 0.6})
    calibrate(bundle, stripes[1], precision="fp16")
    assert temperatures(bundle) != temperatures(headed)


def test_the_default_sizes_are_those_that_the_backbone_can_run():
    for module, sides in (
        (nn.Conv2d(3, 1, 1), [224, 192, 160, 128, 96, 64]),
        (nn.Conv2d(3, 1, 100), [224, 192, 160, 128]),
    ):
        assert sizes_for(module, (224, 224), None) == [(side, side) for side in sides]
