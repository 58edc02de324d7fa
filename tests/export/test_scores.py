"""Temperatures and operating points, from `calibrate` to the answers."""

import json
import shutil

import numpy as np
import onnxruntime as ort
import pytest
import torch
from helpers import LABELS, colour_network, contents, picture, write_image
from hypothesis import given
from hypothesis import strategies as st
from tensorrt_rules import suits_tensorrt

from gearshift.calibration import evaluate
from gearshift.calibration.recall import fewest_images, threshold
from gearshift.calibration.temperature import fit_temperature, tempered
from gearshift.export import calibrate, export, extract
from gearshift.runtime import Classifier, GearshiftError, inspect

WATCH_RED = {"red": 0.95}


def write_shades(root, seed, count=300):
    """From green to red. The redder one is, the likelier it is to be called red."""
    random = np.random.default_rng(seed)
    for at, reds in enumerate(random.integers(0, 41, count)):
        label = "red" if reds + random.normal(0, 7) > 20 else "green"
        write_image(
            root / label / f"{at}.png", picture(["red"] * reds + ["green"] * (40 - reds), at, (16, 16))
        )
    return root


@pytest.fixture(scope="module")
def shades(tmp_path_factory):
    return write_shades(tmp_path_factory.mktemp("shades"), 0)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_shades(tmp_path_factory.mktemp("fresh"), 1)


@pytest.fixture(scope="module")
def cocksure(tmp_path_factory):
    network = colour_network()
    with torch.no_grad():
        network[1].weight *= 5
    export(network, out := tmp_path_factory.mktemp("cocksure") / "b", labels=LABELS, resolutions=[16])
    return out


@pytest.fixture(scope="module")
def honest(cocksure, shades):
    calibrate(out := shutil.copytree(cocksure, cocksure.with_name("honest")), shades, precision="int8,fp16")
    return out


@pytest.fixture(scope="module")
def watching(honest, shades):
    calibrate(out := shutil.copytree(honest, honest.with_name("watching")), shades, recall=WATCH_RED)
    return out


@given(st.sampled_from([0.3, 1, 4]), st.sampled_from([2, 30]), st.integers(0, 99))
def test_the_fit_finds_a_known_temperature(temperature, classes, seed):
    random = np.random.default_rng(seed)
    true = tempered(np.exp(random.normal(0, 2.5, (2000, classes))), 1)
    truth = (true.cumsum(1) < random.random((2000, 1))).sum(1)
    assert fit_temperature(tempered(true, 1 / temperature), truth) == pytest.approx(temperature, rel=0.2)


def test_labels_make_every_gears_scores_honest(cocksure, honest, fresh):
    [before] = evaluate(cocksure, fresh)["gears"]
    assert before["calibration_error"] > 0.1
    for gear in ("r16-fp32", "r16-int8", "r16-fp16"):
        [after] = evaluate(honest, fresh, gear=gear)["gears"]
        assert after["calibration_error"] < 0.06
        assert after["accuracy"] == pytest.approx(before["accuracy"], abs=0.02)


def test_tact_and_extracted_graphs_get_the_temperature(cocksure, honest, tmp_path):
    image = picture(["red"] * 3 + ["green"] * 2, size=(16, 16))
    assert Classifier(cocksure, adapt="tact")(image).score > 0.93
    assert Classifier(honest, adapt="tact", gear="r16-int8")(image).score < 0.8
    extract(honest, tmp_path / "a.onnx", gear="r16-fp32")
    assert ort.InferenceSession(tmp_path / "a.onnx").run(["probs"], {"image": image[None]})[0].max() < 0.9


@pytest.mark.parametrize("folder", ["unlabelled", "green"])
def test_scores_stay_without_labels_or_with_one_class(cocksure, honest, shades, tmp_path, folder):
    shutil.copytree(shades / "green", tmp_path / "images" / folder)
    image = picture(["red"] * 3 + ["green"] * 2)
    for source in (cocksure, honest):
        calibrate(bundle := shutil.copytree(source, tmp_path / source.name), tmp_path / "images")
        own = Classifier(source, gear="r16-fp32")(image).score
        assert Classifier(bundle, gear="r16-fp32")(image).score == own
        assert Classifier(bundle, gear="r16-int8")(image).score == pytest.approx(own, abs=0.02)


def test_a_threshold_keeps_its_word_19_times_in_20():
    random = np.random.default_rng(0)
    assert fewest_images(0.99) == 299
    for count, least in ((299, 0.03), (1000, 0.01)):
        too_high = np.mean([threshold(random.random(count), 0.99) > 0.01 for _ in range(1000)])
        assert least < too_high < 0.065


@pytest.mark.parametrize("gear", ["r16-fp32", "r16-int8", "r16-fp16"])
def test_an_operating_point_finds_its_share_on_fresh_images(honest, watching, fresh, gear):
    before, after = (evaluate(each, fresh, gear=gear)["gears"][0]["recall"] for each in (honest, watching))
    assert before["red"] < 0.92 and after["red"] >= 0.95
    assert 0.4 < after["green"] < before["green"]


def test_it_holds_in_batches_and_events_whatever_the_adapter_says(cli, watching, gpu, tmp_path):
    suits_tensorrt(watching)
    frames = [picture("green")] * 3 + [picture(["red"] * 4 + ["green"] * 5)]
    for backend in ("cpu", "tensorrt"):
        with Classifier(watching, backend=backend, gear="r16-int8") as classifier:
            results = [classifier.classify(frame, [(0, 0, 80, 60)] * 3, camera="a")[2] for frame in frames]
        assert [(each.label, each.raw_label) for each in results[2:]] == [("green", "green"), ("red", "red")]
        assert results[3].score < 0.5 and [label for label, _ in results[3].top] == LABELS
    done = cli("run", watching, write_image(tmp_path / "a.png", frames[-1]), "--events", "--jsonl", "-")
    assert json.loads(done.out.splitlines()[0])["label"] == "red"


def test_it_stays_until_it_is_switched_off(cli, honest, watching, shades, tmp_path):
    bundle = shutil.copytree(watching, tmp_path / "b")
    done = cli("calibrate", bundle, "--images", shades)
    assert "false alarms" in done.err and "finds 95% of it" in done.out
    assert inspect(bundle)["recall"] == WATCH_RED and contents(bundle) == contents(watching)
    cli("calibrate", bundle, "--images", shades, "--recall", "off", "--precision", "int8,fp16")
    assert contents(bundle) == contents(honest)


@pytest.mark.parametrize(
    ("recall", "message"),
    [
        ("red=0.99", "takes at least 299 images of it, and .* has 1"),
        ("red=99", "Write 0.99"),
        ("red", "such as defect=0.99"),
        ("pink=0.9", "no class"),
        ({"red": 0.9, "green": 0.9}, "takes one label"),
    ],
)
def test_a_bad_operating_point_changes_nothing(honest, shades, recall, message):
    before = contents(honest)
    with pytest.raises(GearshiftError, match=message):
        calibrate(honest, shades, recall=recall)
    assert contents(honest) == before
