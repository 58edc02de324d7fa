"""An inspector: teaching it from good parts, and measuring it."""

import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import write_image
from keys import key, write_keys
from tensorrt_rules import suits_tensorrt
from tiny import BACKBONE

from gearshift.calibration import evaluate, explain
from gearshift.export import calibrate, export, extract, fit_ood
from gearshift.runtime import Classifier, GearshiftError, build, doctor, inspect
from gearshift.teaching import collect, teach

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("inspector")]


def holds(spot, point, margin=3):
    x, y, width, height = spot
    return x - margin <= point[0] <= x + width + margin and y - margin <= point[1] <= y + height + margin


def test_it_finds_a_small_fault_at_any_angle_and_says_where(inspector):
    with Classifier(inspector) as classifier:
        assert classifier.labels == ["good", "anomaly"]
        good = [classifier(key(seed)[0]) for seed in range(100, 200)]
        for seed in range(20):
            faulty, stain = key(seed, is_faulty=True)
            result = classifier(faulty)
            assert (result.label, result.index, result.ood) == ("anomaly", 1, True)
            assert result.ood_score > 1 and holds(result.spot, stain)
        [boxed] = classifier.classify(np.pad(faulty, [(40, 0), (70, 0), (0, 0)]), [(70, 40, 160, 160)])
    assert holds(boxed.spot, np.add(stain, (70, 40)))
    assert (
        np.mean([each.ood for each in good]) < 0.15 and 0.3 < np.median([each.ood_score for each in good]) < 1
    )
    assert all(each.label == ("anomaly" if each.ood else "good") and each.score >= 0.5 for each in good)


def test_faulty_examples_measure_misses_and_set_the_threshold_but_teach_nothing(cli, patch_starter, tmp_path):
    root, out = tmp_path / "e", tmp_path / "b"
    write_keys(root / "fine", range(20))
    done = cli("teach", patch_starter, root, "--out", out)
    assert "Misses are unknown" in done.out and "if pinned" in done.out
    assert "needs pictures of faulty parts" in cli("teach", out, root, "--out", out, "--recall=0.9").err

    write_keys(root / "Anomaly", range(20, 40), is_faulty=True)
    write_keys(root / "Anomaly", [55])  # too subtle to see
    report = teach(out, root, out)
    assert report["examples"] == {"fine": 20, "anomaly": 21}
    assert report["misses"] == {"faulty": 21, "missed": 1, "range": pytest.approx([0.008, 0.227], abs=0.002)}
    with Classifier(out) as classifier:
        assert classifier(root / "Anomaly/020.png").ood and not classifier(root / "Anomaly/055.png").ood

    strict = json.loads(cli("teach", out, root, "--out", out, "--recall=anomaly=0.95", "--json").out)
    assert strict["misses"]["missed"] == 0 and strict["false_alarms"] > report["false_alarms"]
    with Classifier(out) as classifier:
        assert classifier(root / "Anomaly/055.png").ood


def test_a_budget_never_takes_a_gear_that_was_not_shown_to_be_as_good(inspector):
    report = inspect(inspector)
    best = report["default"].rpartition("-")[0]
    smallest = min(report["gears"], key=lambda gear: gear["macs"])["name"]
    with Classifier(inspector, deadline_ms=0.001) as classifier:
        results = [classifier(key(seed)[0]) for seed in range(30)]
    assert all(each.gear.startswith(best) and each.late for each in results) and not smallest.startswith(best)
    with Classifier(inspector, gear=smallest) as classifier:
        assert classifier(key(1, is_faulty=True)[0]).ood


def test_second_pictures_of_a_part_do_not_lower_the_threshold(patch_starter, inspector, tmp_path):
    write_keys(tmp_path / "e/good", range(20))
    for seed in range(20):
        write_image(tmp_path / f"e/good/{seed:03}b.png", cv2.add(key(seed)[0], (1, 1, 1, 0)))
    assert teach(patch_starter, tmp_path / "e", tmp_path / "b")["held_back"] == 20


def test_eval_reads_mvtecs_layout_and_gates_on_misses(cli, inspector, tmp_path):
    write_keys(tmp_path / "train/good", range(3))
    write_keys(tmp_path / "test/good", range(100, 110))
    write_keys(tmp_path / "test/stain", range(4), is_faulty=True)
    write_keys(tmp_path / "test/<unseen>", [1])
    for seed in range(4):
        mask = np.zeros((160, 160), np.uint8)
        place = key(seed)[1].astype(int).tolist() if seed else (2, 2)
        write_image(tmp_path / f"ground_truth/stain/{seed:03}_mask.png", cv2.circle(mask, place, 4, 255, -1))
    summary = evaluate(inspector, tmp_path, max_misses=0.2, report=tmp_path / "r.html")
    gear = summary["gears"][0]
    assert (summary["images"], summary["passed"], gear["miss_rate"], gear["spot_hits"]) == (
        15,
        True,
        0.2,
        0.75,
    )
    assert [(each["name"], each["missed"]) for each in gear["faults"]] == [("<unseen>", 1), ("stain", 0)]
    assert gear["faults"][1]["auroc"] == 1 and gear["worst"][0]["file"].endswith("<unseen>/001.png")
    assert "Missed &lt;unseen&gt;" in (tmp_path / "r.html").read_text()
    done = cli("eval", inspector, tmp_path, "--max-misses=0.1")
    assert done.code == 3 and "misses 20.0%" in done.err and "stain" in done.out


def test_explain_draws_its_heat_map(inspector, tmp_path):
    faulty, stain = key(3, is_faulty=True)
    found = explain(inspector, write_image(tmp_path / "a.png", faulty), tmp_path / "why.png")
    hottest = np.argwhere(np.array(found["heat"]) > 0.9).mean(0)[::-1] * 160 / 32
    assert found["label"] == "anomaly" and holds(found["spot"], stain) and np.abs(hottest - stain).max() < 12
    drawn = cv2.resize(cv2.imread(str(tmp_path / "why.png")), (160, 160))
    assert cv2.absdiff(drawn, faulty).max() > 60 > 5 > cv2.absdiff(drawn, faulty)[:10].mean()


def test_it_runs_on_every_backend(inspector, gpu, openvino):
    suits_tensorrt(inspector)
    scores = []
    for backend in ("cpu", "openvino", "tensorrt"):
        assert build(inspector, backend=backend)
        with Classifier(inspector, backend=backend) as classifier:
            scores.append(classifier(key(1, is_faulty=True)[0]).ood_score)
    assert scores == pytest.approx([scores[0]] * 3, rel=0.1)
    assert not any(gear["problem"] for gear in doctor(check=inspector, backend="cpu")["check"]["gears"])


def test_collect_asks_about_what_it_rejects(inspector, tmp_path):
    write_keys(write_keys(tmp_path / "seen", range(100, 112)), [5], is_faulty=True)
    picked = collect(inspector, tmp_path / "seen", out=tmp_path / "e", count=4)
    assert any(each["source"].endswith("005.png") and each["reason"] == "unknown" for each in picked)


def test_a_convolutional_starter_inspects_too_and_keeps_that_when_calibrated(photos, tmp_path):
    export(BACKBONE, start := tmp_path / "start", depths=[0.5, 1], resolutions=[32], fp16=False)
    fit_ood(start, write_keys(tmp_path / "known", range(40)), method="knn")
    calibrate(start, photos)
    teach(start, write_keys(tmp_path / "e/good", range(20)).parent, tmp_path / "b")
    with Classifier(tmp_path / "b") as classifier:
        assert all(classifier(key(seed, is_faulty=True)[0]).ood for seed in range(5))
        assert sum(classifier(key(seed)[0]).ood for seed in range(100, 110)) < 4


def test_mistakes_are_named(bundle, patch_starter, inspector, photos, tmp_path):
    good = write_keys(tmp_path / "e/good", range(6)).parent
    for at in range(6):
        write_image(tmp_path / f"same/good/{at}.png", key(0)[0])
    own = shutil.copytree(inspector, tmp_path / "own")
    for mistake, words in (
        (lambda: teach(bundle, good, tmp_path / "b"), "gearshift export hf:facebook/dinov2-small"),
        (lambda: teach(patch_starter, tmp_path / "same", tmp_path / "b"), "Only 1 of the good pictures"),
        (lambda: teach(patch_starter, photos, tmp_path / "b", recall=0.9), "is for an inspector"),
        (lambda: teach(patch_starter, good, tmp_path / "b", recall=0.9, false_alarms=0.1), "Give one"),
        (lambda: teach(inspector, photos, tmp_path / "b"), "teach its starter"),
        (lambda: calibrate(own, photos), "is an inspector"),
        (lambda: fit_ood(own, photos), "is an inspector"),
        (lambda: extract(own, triton=tmp_path / "b"), "is an inspector"),
        (lambda: evaluate(own, photos), "in a folder 'good'"),
    ):
        with pytest.raises(GearshiftError, match=words):
            mistake()
    assert not (tmp_path / "b").exists()
