import json
import shutil

import pytest
from helpers import LABELS, colour_network, edit_manifest, picture, write_image

from gearshift.calibration import evaluate
from gearshift.export import export


@pytest.fixture(scope="module")
def flawed(photos, tmp_path_factory):
    """Four blue pictures lie among the reds: 36 of 40 answers are right."""
    images = shutil.copytree(photos, tmp_path_factory.mktemp("flawed") / "photos")
    for seed in range(4):
        write_image(images / "red" / f"<i>{seed}.png", picture("blue", seed))
    return images


def test_accuracy_recall_and_latency_of_every_gear(cli, bundle, flawed):
    summary = json.loads(cli("eval", bundle, flawed, "--json").out)
    assert [gear["name"] for gear in summary["gears"]] == ["r256-fp32", "r64-fp32", "r16-fp32"]
    for gear in summary["gears"]:
        assert (gear["accuracy"], gear["recall"]) == (0.9, {"red": 0.75, "green": 1, "blue": 1})
        assert gear["mean_recall"] == pytest.approx(2.75 / 3)
        assert 0 < gear["latency_ms"] <= gear["p99_latency_ms"]


@pytest.mark.parametrize(("floor", "code"), [(0.9, 0), (0.91, 3), (90, 0), (91, 3), ("nan", 1)])
def test_min_accuracy_sets_the_exit_status(cli, bundle, flawed, floor, code):
    done = cli("eval", bundle, flawed, "--gear", "r16-fp32", "--min-accuracy", floor)
    assert done.code == code
    assert "--min-accuracy" in done.err if code else "90.0%" in done.out


def test_the_report_stands_alone_and_names_stay_text(own_bundle, flawed, tmp_path):
    names = {"labels": ["<script>", "$\\x$", "a&b"], "class_ids": ["red", "green", "blue"]}
    edit_manifest(own_bundle, lambda manifest: manifest.update(names))
    evaluate(own_bundle, flawed, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<i>" not in page
    assert page.count("<b>a&amp;b</b>") == 4 and "not &lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:image/') == 2 + 4 * 2


def test_images_without_labels_are_refused(cli, bundle, photos):
    assert "one folder a class" in cli("eval", bundle, photos / "red").err


def test_two_classes_get_an_roc_curve(flawed, tmp_path):
    export(
        colour_network(),
        tmp_path / "b",
        labels=LABELS,
        resolutions=[16],
        classes={"red": ["red"], "blue": ["*"]},
    )
    images = shutil.copytree(flawed, tmp_path / "photos", ignore=shutil.ignore_patterns("green"))
    [gear] = evaluate(tmp_path / "b", images, report=tmp_path / "a.html")["gears"]
    assert gear["precision"] == {"red": 1, "blue": 0.75} and 0.75 <= gear["auroc"] < 1
    assert "ROC curve" in (tmp_path / "a.html").read_text()


def test_confusions_outside_the_folders_are_named(bundle, tmp_path):
    write_image(tmp_path / "photos" / "red" / "a.png", picture("blue"))
    evaluate(bundle, tmp_path / "photos", gear="r16-fp32", report=tmp_path / "a.html")
    assert "<td>red</td><td>blue</td><td>1</td>" in (tmp_path / "a.html").read_text()
