import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from helpers import LABELS, colour_network, contents, picture, strange, write_image
from tensorrt_rules import suits_tensorrt

from gearshift.calibration import evaluate, explain
from gearshift.devices.backends import ort
from gearshift.export import calibrate, export, extract, fit_ood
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

    monkeypatch.setattr("gearshift.devices.vision.add_views", copies)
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


def test_eval_counts_the_faulty_parts_that_a_stored_model_of_one_class_passes(cli, tmp_path):
    out = Path(__file__).parent.parent / "released/b6dd9b3/good-parts"
    root = write_examples(tmp_path / "e", 30, {"good": "red"})
    write_image(tmp_path / "faulty/plain.png", cv2.imread(str(out.with_name("frames") / "08.png")))
    write_image(tmp_path / "faulty/subtle.png", picture("red"))
    done = cli("eval", out, root, "--ood", tmp_path / "faulty", "--min-accuracy=0.7", "--json")
    gear = json.loads(done.out)["gears"][0]
    assert gear["recall"]["unknown"] == 0.5 and 0.7 < gear["accuracy"] <= 31 / 32
    assert done.code == 3 and "flags 50.0% of the unknown" in done.err
    assert "cannot flag" in cli("extract", out, "--triton", tmp_path / "repository").err
    (tmp_path / "faulty").rename(root / "anomaly")
    assert evaluate(out, root)["gears"][0]["accuracy"] == gear["accuracy"]


def test_what_is_taught_sees_the_edges_of_a_wide_picture(bundle, tmp_path):
    def yard(gate, seed):
        return np.hstack([picture(gate, seed, (60, 20)), picture("blue", seed, (60, 140))])

    for label, colour in CLASSES.items():
        for seed in range(12):
            write_image(tmp_path / "e" / label / f"{seed}.png", yard(colour, seed))
    teach(bundle, tmp_path / "e", tmp_path / "b")
    with Classifier(tmp_path / "b") as classifier:
        for label, colour in CLASSES.items():
            assert {classifier(yard(colour, seed)).label for seed in range(50, 60)} == {label}


def test_folders_that_differ_only_in_case_are_one_class(bundle, tmp_path):
    write_examples(tmp_path / "e", 6, {"open": "green", "shut": "red"})
    write_image(tmp_path / "e/Open/late.png", picture("green", 99))
    assert teach(bundle, tmp_path / "e", tmp_path / "b")["examples"] == {"open": 7, "shut": 6}


@pytest.mark.slow
def test_a_taught_bundle_is_replaced_only_when_asked_or_by_its_own_classes(cli, bundle, tmp_path):
    door = write_examples(tmp_path / "door", 6, {"open": "green", "shut": "red"})
    bins = write_examples(tmp_path / "bins", 6, {"in": "green", "out": "red"})
    teach(bundle, door, out := tmp_path / "b")
    before = contents(out)
    with pytest.raises(GearshiftError, match="was taught the classes open, shut"):
        export(colour_network(), out, resolutions=[16])
    assert "--replace" in cli("teach", bundle, bins, "--out", out).err and contents(out) == before
    assert cli("teach", bundle, door, "--out", out).code == 0
    assert cli("teach", bundle, bins, "--out", out, "--replace").code == 0
    export(colour_network(), out, resolutions=[16], labels=LABELS, replace=True)
    assert inspect(out)["labels"] == LABELS


@pytest.mark.slow
def test_teaching_in_place_leaves_the_files_that_a_running_model_may_load(bundle, tmp_path):
    teach(bundle, root := write_examples(tmp_path / "e", 6), out := tmp_path / "b")
    first = contents(out).keys()
    with Classifier(out) as running:
        for seed in (98, 99):
            write_image(next(root.iterdir()) / f"{seed}.png", strange(seed))
            teach(out, root, out)
        running.set_budget(macs=4e5)
        assert running(picture("red")).gear == "r16-fp32"
    teach(out, root, out)
    teach(bundle, root, tmp_path / "fresh")
    assert contents(out).keys() == contents(tmp_path / "fresh").keys() != first


@pytest.mark.slow
def test_calibrating_a_taught_bundle_keeps_int8_gears_in_use(bundle, calibrated, tmp_path):
    root = write_examples(tmp_path / "e")
    for start in (bundle, calibrated):
        teach(start, root, out := tmp_path / start.name)
        calibrate(out, root)
        with Classifier(out, gear="r16-int8") as classifier:
            assert classifier(strange()).ood and not classifier(picture("red")).ood
        assert (
            sum(gear["detector"] is not None for gear in inspect(out)["gears"] if gear["precision"] == "int8")
            == 3
        )


@pytest.mark.slow
def test_calibrating_a_taught_bundle_leaves_its_gears_shared(bundle, tmp_path):
    def graphs(each, role):
        return {graph["name"]: graph["files"] for graph in inspect(each)["graphs"] if graph["role"] == role}

    teach(bundle, write_examples(tmp_path / "e"), out := tmp_path / "b")
    before, version = graphs(out, "head"), inspect(out)["version"]
    for label, colour in CLASSES.items():
        for seed in range(50, 62):  # some are under the wrong label, so the scores must come down
            write_image(
                tmp_path / "fresh" / label / f"{seed}.png", picture(colour if seed % 3 else "red", seed)
            )
    sure = Classifier(out, gear="r16-fp32")(picture("green")).score
    calibrate(out, tmp_path / "fresh", max_drop=100)
    assert graphs(bundle, "gear").items() < graphs(out, "gear").items()
    assert graphs(out, "head") != before and inspect(out)["version"] != version
    for gear in ("r16-fp32", "r16-int8"):
        assert answers(out, gear=gear) == list(CLASSES)
        assert Classifier(out, gear=gear)(picture("green")).score < sure - 0.05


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
