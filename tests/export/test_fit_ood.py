import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import LABELS, contents, edit_manifest, picture, strange, write_image, write_photos
from tensorrt_rules import suits_tensorrt
from tiny import BACKBONE

from gearshift.calibration import evaluate
from gearshift.calibration.corruptions import spoilt
from gearshift.export import calibrate, fit_ood
from gearshift.export.ood import fit
from gearshift.export.writer import BundleWriter
from gearshift.runtime import Classifier, GearshiftError, inspect
from gearshift.training import sed

FRESH = [picture(colour, seed) for colour in LABELS for seed in range(100, 160)]


@pytest.fixture(scope="module")
def unknown_photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unknown")
    for seed in range(12):
        write_image(folder / f"{seed}.png", strange(seed))
    return folder


@pytest.fixture(scope="module")
def with_birdm(bundle, known_photos, unknown_photos):
    out = shutil.copytree(bundle, bundle.with_name("birdm.bundle"))
    fit_ood(out, known_photos, method="birdm", backbone=BACKBONE, auxiliary=unknown_photos)
    return out


def flagged(bundle, pictures, **options):
    with Classifier(bundle, **options) as classifier:
        return np.mean([classifier(each).ood for each in pictures])


def test_every_gear_flags_unknown_frames_and_few_known_ones(guarded):
    gears = inspect(guarded)["gears"]
    assert len(gears) == 9
    for gear in gears:
        assert flagged(guarded, map(strange, range(10)), gear=gear["name"]) == 1
        assert 0 < flagged(guarded, FRESH, gear=gear["name"]) < 0.15
    assert len({gear["thresholds"]["cpu"] for gear in gears}) >= 6


def test_the_false_alarm_rate_follows_the_flag(own_bundle, known_photos):
    fit_ood(own_bundle, known_photos, method="knn", false_alarms=0.4)
    assert 0.25 < flagged(own_bundle, FRESH) < 0.55


def test_results_carry_the_flag_only_where_there_is_a_detector(cli, bundle, guarded, unknown_photos):
    assert "ood" not in json.loads(cli("run", bundle, unknown_photos / "0.png", "--jsonl", "-").out)
    result = json.loads(cli("run", guarded, unknown_photos / "0.png", "--jsonl", "-").out)
    assert result["ood"] is True and result["ood_score"] > 0
    assert " unknown (nearest: " in cli("run", guarded, unknown_photos / "0.png").out


@pytest.mark.parametrize("adapt", ["stream", "tact"])
def test_an_unknown_frame_leaves_no_trace_in_the_adapter(guarded, adapt):
    with Classifier(guarded, gear="r64-fp32", adapt=adapt) as classifier:
        for frame in FRESH[::15]:
            assert classifier(strange(), camera="disturbed").ood
            assert classifier(frame, camera="disturbed").top == classifier(frame, camera="calm").top


@pytest.mark.parametrize("fitted", ["guarded", "with_birdm"])
@pytest.mark.slow
def test_batches_and_tensorrt_give_the_same_scores(request, fitted, photos, unknown_photos, gpu):
    bundle = request.getfixturevalue(fitted)

    def scores(**options):
        with Classifier(bundle, gear="r64-fp32", **options) as classifier:
            return [result.ood_score for result in classifier.stream(photos / "red", unknown_photos)]

    single = scores(backend="cpu")
    for options in (
        {"backend": "cpu", "batch": 5},
        {"backend": "tensorrt", "adapt": "lame"},
        {"adapt": "tact"},
    ):
        assert scores(**options) == pytest.approx(single, abs=1e-4)


@pytest.mark.slow
def test_birdm_needs_no_gear_and_counts_in_the_budget(with_birdm, photos, tmp_path):
    assert flagged(with_birdm, map(strange, range(20, 40))) >= 0.9
    assert flagged(with_birdm, FRESH) < 0.15
    suits_tensorrt(with_birdm)
    report = inspect(with_birdm)
    needed = report["detector"]["macs"] + min(gear["macs"] for gear in report["gears"])
    with pytest.raises(GearshiftError, match=f"needs {needed:,}"):
        Classifier(with_birdm, macs=needed - 1)
    calibrate(copy := shutil.copytree(with_birdm, tmp_path / "copy"), photos)
    assert flagged(copy, [strange(20)], gear="r16-int8") == 1


@pytest.mark.slow
def test_auto_prints_its_comparison_and_pds_chooses_its_settings(
    cli, own_bundle, known_photos, unknown_photos
):
    done = cli("fit-ood", own_bundle, "--images", known_photos)
    assert (
        done.code == 0
        and done.out.count("pds") >= 8
        and "knn" in done.out
        and "AUROC on stand-ins" in done.out
    )
    suits_tensorrt(own_bundle)

    fit = fit_ood(own_bundle, known_photos, method="pds", ood=unknown_photos)
    [chosen] = [row for row in fit["comparison"] if row["chosen"]]
    assert fit["unknowns"] == "examples" and chosen["auroc"] == max(row["auroc"] for row in fit["comparison"])
    assert evaluate(own_bundle, known_photos, ood=unknown_photos)["gears"][0]["ood"]["auroc"] > 0.9
    assert not list(own_bundle.glob("knn*"))
    suits_tensorrt(own_bundle)


@pytest.mark.slow
def test_auto_tries_a_lens_check_that_every_gear_can_run(own_bundle, known_photos, monkeypatch):
    monkeypatch.setattr(sed, "CANDIDATES", [])
    monkeypatch.setattr(fit, "winner", lambda aurocs: [*aurocs][-1])  # plain colours need no such check
    found = fit_ood(own_bundle, known_photos)
    assert [(row["method"], row["settings"]) for row in found["comparison"]] == [
        ("knn", ""),
        ("knn", "with a lens check"),
    ]
    suits_tensorrt(own_bundle)
    for gear in found["thresholds"]:
        assert (
            flagged(own_bundle, spoilt(FRESH), gear=gear) > 0.3 > 0.15 > flagged(own_bundle, FRESH, gear=gear)
        )


@pytest.mark.slow
def test_gears_that_calibrate_adds_later_flag_unknown_frames_too(bundle, known_photos, photos, tmp_path):
    fit_ood(copy := shutil.copytree(bundle, tmp_path / "copy"), known_photos, method="knn", false_alarms=0.1)
    assert "r16-int8" in calibrate(copy, photos)
    with Classifier(copy, gear="r16-int8") as classifier:
        false_alarms = np.mean([classifier(picture(LABELS[seed % 3], seed)).ood for seed in range(500, 800)])
        assert 0.02 < false_alarms < 0.2 and classifier(strange()).ood


@pytest.mark.slow
def test_regions_that_are_framed_otherwise_than_pictures_keep_the_false_alarms(bundle, tmp_path):
    def bordered(seed):
        return cv2.copyMakeBorder(picture("red", seed, (60, 60)), 0, 0, 60, 60, cv2.BORDER_CONSTANT)

    for seed in range(100):
        write_image(tmp_path / "bays" / f"{seed}.png", bordered(seed))
    fit_ood(copy := shutil.copytree(bundle, tmp_path / "copy"), tmp_path / "bays", method="knn")
    with Classifier(copy, regions={"bay": (0, 0, 1, 1)}, gear="r16-fp32") as classifier:
        assert np.mean([classifier(bordered(seed)).ood for seed in range(100, 200)]) < 0.2


def test_a_stored_gear_with_no_threshold_never_runs(guarded, photos, tmp_path):
    def as_format_2_left_it(manifest):
        for gear in manifest["gears"]:
            is_int8 = gear["precision"] == "int8"
            gear |= {"accuracy": 0.9 if is_int8 else 0.5, "by_form": {}, "images": None}
            gear |= {"detector": None, "thresholds": {}} if is_int8 else {}

    edit_manifest(copy := shutil.copytree(guarded, tmp_path / "copy"), as_format_2_left_it)
    assert Classifier(copy).gear == "r256-fp32"
    with pytest.raises(GearshiftError, match="r16-int8 has no threshold"):
        Classifier(copy, gear="r16-int8")
    with pytest.raises(GearshiftError, match="r16-int8 does not flag"):
        evaluate(copy, photos, gear="r16-int8", ood=photos)


def test_eval_measures_the_detector_with_or_without_labels(cli, guarded, photos, unknown_photos, tmp_path):
    for known, accuracy in ((photos, 1), (photos / "red", None)):
        arguments = "eval", guarded, known, "--ood", unknown_photos, "--gear", "r64-int8"
        [gear] = json.loads(cli(*arguments, "--json").out)["gears"]
        assert (gear["accuracy"], gear["ood"]["auroc"], gear["ood"]["miss_rate"]) == (accuracy, 1, 0)
        assert sum(gear["ood"]["histogram"]["unknown"]) == 12
        done = cli(*arguments, "--report", tmp_path / "report.html")
        assert "AUROC" in done.out and "####" in done.out
        assert "Unknown frames" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "has 36 usable images, and --false-alarms 0.05 needs at least 40"),
        ({"false_alarms": 5}, "Write 0.05 for 5%"),
        ({"false_alarms": float("nan")}, "is a share"),
        ({"method": "energy"}, "Choose auto, pds, birdm, knn"),
        ({"auxiliary": "."}, "Add --method birdm"),
    ],
)
def test_mistakes_leave_the_bundle_as_it_was(own_bundle, photos, options, message):
    before = contents(own_bundle)
    with pytest.raises(GearshiftError, match=message):
        fit_ood(own_bundle, photos, **options)
    assert contents(own_bundle) == before


def test_the_fewest_images_are_enough_and_pds_needs_labels(own_bundle, tmp_path, caplog):
    flat = write_photos(tmp_path / "photos", 40) / "red"
    with pytest.raises(GearshiftError, match="pds needs labels"):
        fit_ood(own_bundle, flat, method="pds")
    assert fit_ood(own_bundle, flat)["method"] == "knn" and "rate is rough" in caplog.text
    assert flagged(own_bundle, [picture("blue")]) == 1


def test_a_fit_that_dies_leaves_the_bundle_as_it_was(own_bundle, known_photos, monkeypatch):
    def die(*_, **__):
        assert contents(own_bundle) == before  # so a kill here, with no clean-up, does no harm either
        raise KeyboardInterrupt

    before = contents(own_bundle)
    monkeypatch.setattr(BundleWriter, "commit", die)
    with pytest.raises(KeyboardInterrupt):
        fit_ood(own_bundle, known_photos, method="knn")
    assert contents(own_bundle) == before


def test_flagged_snapshots_do_not_become_known(own_bundle, known_photos, tmp_path):
    images = shutil.copytree(known_photos, tmp_path / "snapshots")
    for seed in range(40):
        write_image(images / "unknown" / f"20260102T030405.{seed:03}Z_gate_0123abcd.jpg", strange(seed))
    fit_ood(own_bundle, images, method="knn")
    assert all(Classifier(own_bundle)(strange(seed)).ood for seed in range(5))
