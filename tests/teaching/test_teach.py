import json
import shutil

import numpy as np
import onnxruntime
import pytest
from helpers import contents, picture, strange, write_image
from tensorrt_rules import suits_tensorrt

from gearshift.calibration import evaluate, explain
from gearshift.devices.backends import ort
from gearshift.export import calibrate, extract, fit_ood
from gearshift.runtime import Classifier, GearshiftError, build, inspect
from gearshift.teaching import features, teach

# Other names, order and number than the starting bundle's.
CLASSES = {"cold": "blue", "100%": "red", "mixed": ["red", "green"], "leaf": "green"}


def write_examples(root, each=12, classes=CLASSES):
    for label, colour in classes.items():
        for seed in range(each):
            write_image(root / label / f"{seed:02}.png", picture(colour, seed))
    return root


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    root = write_examples(tmp_path_factory.mktemp("examples"))
    write_image(root / "_unlabelled" / "a.png", strange())
    return root


@pytest.fixture(scope="module")
def lesson(calibrated, examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    return folder / "b", teach(calibrated, examples, folder / "b", cache=folder / "cache")


def answers(bundle, **options):
    with Classifier(bundle, **options) as classifier:
        return [classifier(picture(colour, 99), camera=label).label for label, colour in CLASSES.items()]


def test_every_gear_answers_with_the_new_classes_and_keeps_its_graph(lesson, calibrated):
    taught, _ = lesson
    before, after = (
        {graph["name"]: graph["files"] for graph in inspect(each)["graphs"] if graph["role"] == "gear"}
        for each in (calibrated, taught)
    )
    assert before == after and len(after) == 9
    for gear in inspect(taught)["gears"]:
        assert gear["head"] and gear["temperature"] and gear["thresholds"]
        if gear["runs_here"]:
            assert answers(taught, gear=gear["name"]) == list(CLASSES)
            assert Classifier(taught, gear=gear["name"])(strange()).ood
    assert answers(taught, adapt="lame") == list(CLASSES)


def test_tact_holds_the_new_head(lesson, monkeypatch):
    """With views that differ in nothing, it has nothing to trim."""

    def copies(images, size, *_):
        rows = np.frombuffer(images, np.uint8).reshape(-1, *size, 3)
        rows[1:] = rows[0]

    monkeypatch.setattr("gearshift.devices.pixels.add_views", copies)
    result = Classifier(lesson[0], adapt="tact")(picture("blue", 99))
    assert result.label == result.raw_label and result.score == pytest.approx(result.raw_score, abs=1e-3)


def test_the_report_has_a_range_for_each_class_and_gear_and_never_certainty(lesson):
    _, report = lesson
    assert (report["gear"], report["held_back"]) == (Classifier(lesson[0]).gear, 48)
    assert report["examples"] == dict.fromkeys(CLASSES, 12) and report["mislabelled"] == []
    assert report["accuracy"] == pytest.approx(49 / 50) and report["range"] == pytest.approx(
        [0.926, 1], abs=1e-3
    )
    assert len(report["gears"]) == 6
    for gear in report["gears"]:
        assert all(0.7 < each["accuracy"] < 1 for each in gear["classes"].values())


@pytest.mark.parametrize("name", ["copy{}.png", "{0}_doubtful_0000000{0}.png"])
def test_near_copies_and_hard_picks_prove_nothing(bundle, cli, tmp_path, name):
    write_examples(root := tmp_path / "e", each=3)
    for label, colour in CLASSES.items():
        for at in range(9):
            other = picture(colour, 0 if "copy" in name else 10 + at) + np.uint8(at % 2)
            write_image(root / label / name.format(at), other)
    done = cli("teach", bundle, root, "--out", tmp_path / "b")
    assert "on 12 held-back examples: too few to tell" in done.out and "100.0" not in done.out


def test_examples_are_held_back_by_time(bundle, tmp_path):
    """Each burst has an arbitrary label, which only its own frames could give away."""
    random = np.random.default_rng(0)
    for burst in range(20):
        colour = random.integers(40, 215, 3)
        for frame in range(5):
            shot = np.full((32, 32, 3), colour, np.uint8)
            shot[6 * frame : 6 * frame + 3, :3] = 255
            name = f"{random.integers(1e6)}_2024-05-01_{burst:02}-00-{frame:02}.png"
            write_image(tmp_path / "e" / "ab"[burst % 2] / name, shot)
    report = teach(bundle, tmp_path / "e", tmp_path / "b")
    assert report["held_back"] == 100 and report["accuracy"] < 0.6


def test_wrong_labels_are_listed_and_features_are_not_computed_again(bundle, cli, tmp_path, monkeypatch):
    teach(bundle, root := write_examples(tmp_path / "e"), out := tmp_path / "b")
    (root / "cold/03.png").rename(root / "leaf/moved.png")
    monkeypatch.setattr(features, "outputs_of", None)
    report = json.loads(cli("teach", out, root, "--out", out, "--json").out)
    assert [(each["file"], each["guess"]) for each in report["mislabelled"]] == [("leaf/moved.png", "cold")]
    assert answers(out) == list(CLASSES)


def test_one_class_flags_whatever_differs(bundle, tmp_path):
    root = write_examples(tmp_path / "e", 60, {"valid": "green"})  # which is also the name of a split
    report = teach(bundle, root, out := tmp_path / "b", false_alarms=0.1)
    assert (report["accuracy"], report["examples"]) == (None, {"valid": 60})
    with Classifier(out) as classifier:
        good = [classifier(picture("green", seed), camera="line") for seed in range(100, 300)]
        assert all(classifier(picture(["green", "green", "red"], seed)).ood for seed in range(10))
    assert {each.label for each in good} == {"valid"} and 0.02 < np.mean([each.ood for each in good]) < 0.2
    assert evaluate(out, root, gear="r16-fp32")["gears"][0]["accuracy"] == 1


def test_one_example_of_each_class_is_enough_to_start(bundle, tmp_path):
    teach(bundle, write_examples(tmp_path / "e", 1), tmp_path / "b")
    assert answers(tmp_path / "b") == list(CLASSES)
    assert not Classifier(tmp_path / "b")(picture("red", 99)).ood


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/1.png", "2.png"], "outside class folders"),
        (["_unlabelled/1.png"], "Move those in _unlabelled"),
        (["a/1.png", "a/2.png"], "at least 5 examples"),
    ],
)
def test_a_folder_that_cannot_teach_leaves_the_old_bundle(own_bundle, tmp_path, files, message):
    before = contents(own_bundle)
    for file in files:
        write_image(tmp_path / "e" / file, picture("red"))
    with pytest.raises(GearshiftError, match=message):
        teach(own_bundle, tmp_path / "e", own_bundle)
    assert contents(own_bundle) == before


@pytest.mark.slow
def test_every_other_command_takes_it(lesson, examples, tmp_path):
    taught = shutil.copytree(lesson[0], tmp_path / "b")
    suits_tensorrt(taught)
    assert evaluate(taught, examples)["images"] == 48 and build(taught)
    assert explain(taught, examples / "cold/00.png", tmp_path / "a.png")["label"] == "cold"
    extract(taught, tmp_path / "a.onnx", gear="r64-fp32", backend="cpu")
    [probs] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(
        ["probs"], {"image": picture("blue", 0, (64, 64))[None]}
    )
    assert probs[0, inspect(taught)["labels"].index("cold")] > 0.7
    assert len(calibrate(taught, examples)) == 3
    fit_ood(taught, examples, method="knn", false_alarms=0.1)
    assert answers(taught, gear="r64-int8") == answers(taught, gear="r16-fp32") == list(CLASSES)
    teach(taught, examples, tmp_path / "again")
    assert answers(tmp_path / "again") == list(CLASSES)


def test_models_of_one_backbone_share_its_engines(lesson, calibrated, monkeypatch):
    opened, real = [], ort.open_session
    monkeypatch.setattr(
        ort, "open_session", lambda path, *rest: opened.append(path.name) or real(path, *rest)
    )
    with Classifier(calibrated, gear="r64-fp32"):
        opened.clear()
        with Classifier(lesson[0], gear="r64-fp32") as second:
            assert any(name.startswith("head") for name in opened)
            assert not any(name.startswith("r64") for name in opened)
            assert second(picture("blue")).label == "cold"


def test_a_gpu_builds_no_gear_again_and_holds_each_once(gpu, calibrated, examples, tmp_path, caplog):
    caplog.set_level("INFO", "gearshift")
    with Classifier(calibrated, gear="r64-fp16") as first:
        caplog.clear()
        report = teach(calibrated, examples, tmp_path / "b")
        with Classifier(tmp_path / "b", gear="r64-fp16") as second:
            assert second._model.chain.engines["r64-fp16"].plan is first._model.chain.engines["r64-fp16"].plan
            first.close()
            assert second(picture("blue")).label == "cold" and second.backend == "tensorrt"
    assert "engine for head-r64-fp16" in caplog.text and "engine for r" not in caplog.text
    assert {gear["name"] for gear in report["gears"]} == {"r64-fp16", "r256-fp32", "r16-fp32"}
