"""Models for which several labels can hold at once. This one says which of red, green and blue are lit."""

import json
import shutil

import numpy as np
import onnxruntime as ort
import pytest
import transformers
from helpers import picture, write_image, write_video
from nearest_colour import write_model
from tensorrt_rules import suits_tensorrt

from gearshift.calibration import evaluate
from gearshift.export import calibrate, export, extract
from gearshift.export.models.loader import load_variants
from gearshift.runtime import Classifier, GearshiftError, inspect

LIGHTS = ["red", "green", "blue"]
UNIT = {"mean": 0, "std": 1, "fp16": False}
WEIGHTS = 10 * np.eye(3, dtype=np.float32), np.float32([-4, -5, -6])


def lit(*lights, seed=0):
    noise = np.random.default_rng(seed).integers(0, 2, (32, 32, 3))
    return np.uint8([254 * (light in lights) for light in LIGHTS[::-1]] + noise)


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamps")
    model = write_model(folder / "m.onnx", weights=WEIGHTS)
    export(model, folder / "lamps.bundle", labels=LIGHTS, mean=0, std=1, multi_label=True)
    return folder / "lamps.bundle"


@pytest.fixture(scope="module")
def sorted_photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("sorted")
    for name in ("red", "red+green", "Blue, red", "none"):
        for seed in range(4):
            write_image(
                root / name / f"{seed}.png", lit(*(c for c in LIGHTS if c in name.lower()), seed=seed)
            )
    write_image(root / "red/wrong.png", lit("red", "blue"))
    return root


@pytest.mark.parametrize("adapt", ["auto", "stream", "lame", "tact"])
def test_each_label_has_its_own_score_whatever_the_adapter(lamps, caplog, adapt):
    with Classifier(lamps, adapt=adapt) as classifier:
        frames = [*[lit("green")] * 5, lit("red", "blue"), lit()]
        *_, both, dark = (classifier(frame, camera="yard") for frame in frames)
    assert (both.labels, both.label, dark.labels) == (["red", "blue"], "red", [])
    assert [score for _, score in both.top] == pytest.approx(1 / (1 + np.exp([-6, -4, 5])), abs=2e-3)
    assert ("is off for it" in caplog.text) == (adapt != "auto")
    assert json.loads(dark.to_json())["labels"] == []


def test_an_adapter_that_is_off_costs_no_macs(lamps):
    macs = inspect(lamps)["gears"][0]["macs"]
    assert Classifier(lamps, adapt="tact", macs=macs)(lit("red")).labels == ["red"]


def test_a_model_says_it_by_itself_and_the_flag_overrules(tmp_path):
    model = write_model(tmp_path / "m.onnx", weights=WEIGHTS, last="scores = Sigmoid(logits)")
    for multi_label, labels in ((None, ["0", "1"]), (False, None)):
        export(model, tmp_path / "b", multi_label=multi_label, **UNIT)
        assert Classifier(tmp_path / "b")(lit("red", "green")).labels == labels
    with pytest.raises(GearshiftError, match="ends in a softmax"):
        export(write_model(model, last="scores = Softmax(logits)"), tmp_path / "b", multi_label=True, **UNIT)

    config = transformers.ResNetConfig(
        hidden_sizes=[8], depths=[1], problem_type="multi_label_classification"
    )
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path / "hf")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "hf")
    assert load_variants(tmp_path / "hf", [32], None, None)[0].multi_label


def test_more_labels_than_top_usually_lists_and_pooled_ones(tmp_path):
    model = write_model(tmp_path / "m.onnx", weights=tuple(np.tile(each, 4) for each in WEIGHTS))
    export(model, tmp_path / "b", multi_label=True, **UNIT)
    assert len(Classifier(tmp_path / "b")(lit("red", "green")).labels) == 8
    export(model, tmp_path / "b", multi_label=True, classes={"warm": [0, 3], "cold": [1, 2]}, **UNIT)
    result = Classifier(tmp_path / "b")(lit("red", "blue"))
    assert result.labels == ["warm", "cold"] and result.score < 1


def test_each_label_has_its_own_events(cli, lamps, tmp_path):
    frames = [lit("red")] * 30 + [lit("red", "blue")] * 30 + [lit("blue")] * 90 + [lit("blue", "green")] * 3
    video = write_video(tmp_path / "v.avi", frames)
    events = map(json.loads, cli("run", lamps, video, "--events", "--jsonl", "-").out.splitlines())
    assert [(each["event"], each["label"], each["frame"]) for each in events] == [
        ("start", "red", 0),
        ("start", "blue", 30),
        ("end", "red", 59),
        ("end", "blue", 152),
    ]
    assert "#30  red 100%, blue 98%  [" in cli("run", lamps, video).out

    rows = [f"{at},{'red' if at < 30 else 'blue+red' if at < 60 else 'blue'}" for at in range(153)]
    (tmp_path / "truth.csv").write_text("\n".join(["frame,label", *rows]))
    [gear] = evaluate(lamps, video, truth=tmp_path / "truth.csv")["gears"]
    assert gear["accuracy"] == 150 / 153
    assert [gear["events"][key] for key in ("true", "missed", "false")] == [2, 0, 0]


def test_it_shares_a_site_with_a_model_that_adapts(cli, lamps, bundle, tmp_path):
    frames = [np.hstack([picture("red", seed, (32, 32)), lit("green", "blue")]) for seed in range(9)]
    frames.append(np.hstack([picture("red", 9, (32, 32)), lit()]))
    write_video(tmp_path / "v.avi", frames)
    (tmp_path / "site.toml").write_text(
        f"""[models]\nlamps.bundle = "{lamps}"\ncolours.bundle = "{bundle}"\n[cameras.yard]\nsource = "v.avi"
        regions.left = {{box = [0, 0, 32, 32], model = "colours"}}
        regions.right = {{box = [32, 0, 32, 32], model = "lamps"}}"""
    )
    done = cli("run", "--config", tmp_path / "site.toml", "--jsonl", "-")
    results = [json.loads(line) for line in done.out.splitlines()]
    left, right = results[::2], results[1::2]
    assert [each["labels"] for each in right[-2:]] == [["green", "blue"], []]
    assert not any("labels" in each for each in left)
    assert max(abs(each["score"] - each["raw_score"]) for each in left) > 1e-4  # far above rounding


def test_eval_scores_each_label(lamps, sorted_photos, tmp_path):
    [gear] = evaluate(lamps, sorted_photos, report=tmp_path / "report.html")["gears"]
    assert gear["accuracy"] == 16 / 17 and gear["recall"] == dict.fromkeys(LIGHTS, 1)
    assert gear["precision"] == {"red": 1, "green": 1, "blue": 0.8}
    assert "<b>blue+red</b>" in (tmp_path / "report.html").read_text()


def test_calibrating_and_extracting_keep_the_scores(lamps, sorted_photos, tmp_path):
    bundle = shutil.copytree(lamps, tmp_path / "b")
    assert calibrate(bundle, sorted_photos, precision="fp16") == ["r32-fp16"]
    assert inspect(bundle)["multi_label"]
    assert Classifier(bundle, gear="r32-fp16")(lit(*LIGHTS)).labels == LIGHTS
    extract(bundle, tmp_path / "one.onnx", gear="r32-fp32")
    [probs] = ort.InferenceSession(tmp_path / "one.onnx").run(None, {"image": lit(*LIGHTS)[None]})
    assert probs.sum() > 2.9
    suits_tensorrt(bundle)
    with pytest.raises(GearshiftError, match="multi-label"):
        calibrate(bundle, sorted_photos, recall="red=0.9")
