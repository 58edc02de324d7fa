"""Programs written against a release keep working, and what users stored with it still opens."""

import json
import shutil
from pathlib import Path

import pytest

from gearshift.export import calibrate
from gearshift.runtime import Classifier, inspect
from gearshift.teaching import teach
from released.observing import OBSERVATIONS

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/seen.json"))
TOLERANCE = 0.02
SLOW = ("checkpoint", "anyda_network", "site")


def assert_holds(then, now, where=()):
    """All that was there is still there. More may have come."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, (*where, key)
            assert_holds(value, now[key], (*where, key))
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for at, pair in enumerate(zip(then, now, strict=True)):
            assert_holds(*pair, (*where, at))
    else:
        assert now == (pytest.approx(then, abs=TOLERANCE) if where[-1] == "score" else then), where


def seen_in(release):
    return json.loads((release / "seen.json").read_text())


@pytest.mark.parametrize(
    ("release", "observe"),
    [
        pytest.param(
            release,
            each,
            id=f"{release.name}-{each.__name__}",
            marks=[pytest.mark.slow] * (each.__name__ in SLOW),
        )
        for release in RELEASES
        for each in OBSERVATIONS
        if each.__name__ in seen_in(release)
    ],
)
def test_a_release_still_holds(release, observe, tmp_path, caplog):
    caplog.set_level("INFO", "gearshift")
    then = seen_in(release)[observe.__name__]
    assert_holds(then, json.loads(json.dumps(observe(release, tmp_path))))
    assert ("Resuming from" in caplog.text) == (observe.__name__ == "checkpoint")


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_bundle_takes_an_operating_point_and_stays_whole(release, tmp_path):
    bundle = shutil.copytree(release / "colours", tmp_path / "colours")
    calibrate(bundle, release / "photos", precision="fp16", max_drop=100, recall={"red": 0.6})
    gears = inspect(bundle)["gears"]
    assert len(gears) == 6 and all(gear["temperature"] and gear["recall_thresholds"] for gear in gears)
    for adapt in ("stream", "lame", "tact"):
        with Classifier(bundle, gear="r16-int8", adapt=adapt) as classifier:
            results = list(classifier.stream(release / "photos" / "red"))
        assert sum(each.label == "red" and each.ood is not None for each in results) >= 5


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_bundle_can_be_taught(release, tmp_path):
    shutil.copytree(release / "photos/red", tmp_path / "e/stop")
    shutil.copytree(release / "photos/green", tmp_path / "e/go")
    teach(release / "colours", tmp_path / "e", tmp_path / "b")
    results = Classifier(tmp_path / "b", gear="r16-int8").stream(release / "photos/red")
    assert {each.label for each in results} == {"stop"}
