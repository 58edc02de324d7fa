"""`compare`, and what a bundle says of itself."""

import json
import shutil
from datetime import date, datetime
from pathlib import Path

import onnx
import pytest
from helpers import archive, edit_manifest, picture, write_image, write_photos, write_video
from squares import KINDS, write_detector

from gearshift.calibration import compare
from gearshift.export import export
from gearshift.runtime import GearshiftError, inspect
from gearshift.teaching import teach

HOSTILE = "<b>blue"


@pytest.fixture
def worse(own_bundle):
    """It calls blue green."""
    edit_manifest(own_bundle, lambda manifest: manifest.update(labels=["red", HOSTILE, "green"]))
    return own_bundle


def with_truth(folder, scenes):
    names = sorted(path.name for path in archive(folder / "frames", datetime(2025, 1, 1), scenes).iterdir())
    labels = ({"r": "red", "b": "blue"}[each] for each in scenes)
    (folder / "truth.csv").write_text("frame,label\n" + "".join(map("{},{}\n".format, names, labels)))
    return folder / "frames", "--truth", folder / "truth.csv"


def test_it_names_the_better_one_shows_where_they_differ_and_can_fail_a_gate(bundle, worse, tmp_path, cli):
    source = with_truth(tmp_path, "rrb" * 20)
    done = cli("compare", bundle, worse, *source, "--json", "--fail-if-worse")
    found = json.loads(done.out)
    assert done.code == 3 and (found["crops"], found["differ"], found["better"]) == (60, 20, "old")
    assert (found["old"]["accuracy"], found["new"]["accuracy"]) == (1, pytest.approx(2 / 3))
    page = Path(found["report"]).read_text()
    assert page.count("data:image/jpeg") == 20 and "New: green<br>True: blue" in page
    done = cli("compare", worse, bundle, *source, "--fail-if-worse")
    assert done.code == 0 and "The new one is better, by 33.3 points" in done.out


def test_one_long_mistake_is_no_evidence_but_a_large_one_fails_the_gate(bundle, worse, tmp_path, cli):
    for blue, code in ((40, 3), (3, 0)):
        source = with_truth(tmp_path / str(blue), "r" * (60 - blue) + "b" * blue)
        done = cli("compare", bundle, worse, *source, "--json", "--fail-if-worse")
        found = json.loads(done.out)
        assert found["new"]["accuracy"] == pytest.approx(1 - blue / 60, abs=1e-5)
        assert (found["better"], done.code) == (None, code)


def test_a_bundle_that_knows_nothing_fails_the_gate(bundle, taught, tmp_path, cli):
    def doubt_all(manifest):
        for gear in manifest["gears"]:
            gear["thresholds"] = dict.fromkeys(gear["thresholds"], -1e9)

    edit_manifest(doubting := shutil.copytree(taught, tmp_path / "doubting"), doubt_all)
    for seed in range(100, 110):
        write_image(tmp_path / f"new/red/{seed}.png", picture("red", seed))
    done = cli("compare", bundle, doubting, tmp_path / "new", "--fail-if-worse")
    assert done.code == 3 and "calls 100% unknown" in done.out


def test_a_truth_file_does_not_let_learnt_photos_in(bundle, taught, known_photos, tmp_path):
    names = [path.name for path in shutil.copytree(known_photos / "red", tmp_path / "frames").iterdir()]
    (tmp_path / "truth.csv").write_text("frame,label\n" + "".join(f"{name},red\n" for name in names))
    with pytest.raises(GearshiftError, match="learnt from"):
        compare(bundle, taught, tmp_path / "frames", truth=tmp_path / "truth.csv")


def test_without_labels_it_only_counts_and_the_page_keeps_text_as_text(bundle, worse, tmp_path):
    video = write_video(tmp_path / "a.avi", [picture("green")] * 4)
    found = compare(
        bundle, worse, video, regions={"a": [0, 0, 0.5, 1], "b": [0.5, 0, 0.5, 1]}, report=tmp_path / "a.html"
    )
    assert (found["differ"], found["better"], found["new"]["accuracy"]) == (8, None, None)
    assert "&lt;b&gt;blue" in (tmp_path / "a.html").read_text()
    assert compare(bundle, bundle, video)["report"] is None
    with pytest.raises(GearshiftError, match="needs labels"):
        compare(bundle, worse, video, fail_if_worse=True)


def test_folders_give_labels_but_not_the_pictures_that_a_bundle_learnt_from(bundle, worse, taught, photos):
    assert compare(worse, bundle, photos)["better"] == "new"
    with pytest.raises(GearshiftError, match="learnt from"):
        compare(bundle, taught, photos)


def test_the_model_card_tells_its_origin_and_no_path(taught, bundle, known_photos, cli):
    card = inspect(taught)["card"]
    assert (card["examples"], card["taught_from"]) == (180, inspect(bundle)["version"])
    assert (date.today() - date.fromisoformat(card["made"])).days in (0, 1)
    assert card["accuracy"] > 0.9 and card["measured_on"] > 20
    assert cli("--version").out == f"gearshift {card['gearshift']}\n"
    assert inspect(taught)["version"] in cli("inspect", taught).out
    assert known_photos.name not in (taught / "manifest.json").read_text()


def test_the_card_has_the_licence_that_a_file_states(tmp_path):
    model = onnx.load(file := write_detector(tmp_path / "squares.onnx", "yolox"))
    model.metadata_props.add(key="license", value="AGPL-3.0")
    onnx.save(model, file)
    export(file, tmp_path / "out", labels=KINDS, resolutions=[160], fp16=False)
    assert inspect(tmp_path / "out")["card"]["licence"] == "AGPL-3.0"


def test_commands_that_report_print_json_alone(own_bundle, photos, tmp_path, cli):
    assert json.loads(cli("build", own_bundle, "--json").out)["gears"][0]["latency_ms"] > 0
    image = next((photos / "red").iterdir())
    assert (
        json.loads(cli("explain", own_bundle, image, "--out", tmp_path / "a.png", "--json").out)["label"]
        == "red"
    )
    assert json.loads(cli("calibrate", own_bundle, "--images", photos, "--json").out)["version"]
    known = write_photos(tmp_path / "known", each=40)
    assert (
        json.loads(cli("fit-ood", own_bundle, "--images", known, "--method=knn", "--json").out)["method"]
        == "knn"
    )


def test_the_same_work_on_another_day_has_the_same_version(bundle, photos, tmp_path, monkeypatch):
    teach(bundle, photos, tmp_path / "today")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    teach(bundle, photos, tmp_path / "then")
    today, then = inspect(tmp_path / "today"), inspect(tmp_path / "then")
    assert then["card"]["made"] == "1970-01-02" and then["version"] == today["version"]
