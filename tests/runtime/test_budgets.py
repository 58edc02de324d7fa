import json
import time

import pytest
from helpers import picture, set_accuracies

from gearshift.runtime import Classifier, GearshiftError, build, inspect
from gearshift.runtime.scheduler import Scheduler


def built_as(bundle, cache, **milliseconds):
    """Build for real, then put known times in place of the measured ones."""
    measured = {time: name.split("-")[0] for name, time in build(bundle).items()}
    for path in cache.glob("*.latency"):
        timing = json.loads(path.read_text())
        if timing["latency_ms"] in measured:
            ms = milliseconds[measured[timing["latency_ms"]]]
            path.write_text(json.dumps(timing | {"latency_ms": ms, "batch_ms": ms * timing.get("batch", 1)}))


def test_without_a_budget_the_best_gear_runs(own_bundle):
    assert Classifier(own_bundle).gear == "r256-fp32"
    set_accuracies(own_bundle, r256=0.8, r64=0.9, r16=0.5)
    assert Classifier(own_bundle).gear == "r64-fp32"


def test_a_gear_outranks_a_larger_one_only_on_evidence(own_bundle, cache):
    built_as(own_bundle, cache, r256=400, r64=200, r16=100)
    for images, best in ((20, "r256-fp32"), (2000, "r16-fp32")):
        set_accuracies(own_bundle, images, r256=0.8, r64=0.85, r16=0.95)
        assert Classifier(own_bundle).gear == Classifier(own_bundle, deadline_ms=900).gear == best
        assert inspect(own_bundle)["gears"][0]["name"] == best


def test_a_mac_limit(bundle):
    macs = {gear["name"]: gear["macs"] for gear in inspect(bundle)["gears"]}
    assert Classifier(bundle, macs=macs["r64-fp32"]).gear == "r64-fp32"
    assert Classifier(bundle, macs=macs["r64-fp32"] - 1).gear == "r16-fp32"
    with pytest.raises(GearshiftError, match=f"the smallest, r16-fp32, needs {macs['r16-fp32']:,}"):
        Classifier(bundle, macs=10)


def test_a_deadline_takes_the_best_gear_that_fits(bundle, cache):
    built_as(bundle, cache, r256=400, r64=200, r16=100)
    assert [Classifier(bundle, deadline_ms=ms).gear for ms in (900, 300, 150)] == [
        "r256-fp32",
        "r64-fp32",
        "r16-fp32",
    ]
    assert Classifier(bundle, fps=1000 / 300).gear == "r64-fp32"


def test_a_dominated_gear_is_never_chosen(own_bundle, cache):
    set_accuracies(own_bundle, r256=0.9, r64=0.7, r16=0.8)
    built_as(own_bundle, cache, r256=400, r64=200, r16=100)
    assert Classifier(own_bundle, deadline_ms=300).gear == "r16-fp32"
    rows = [(gear["latency_ms"], gear["frontier"]) for gear in inspect(own_bundle)["gears"]]
    assert rows == [(400, True), (100, True), (200, False)]


def test_an_impossible_deadline_runs_the_fastest_gear_and_says_so_once(bundle, cache, caplog):
    built_as(bundle, cache, r256=400, r64=200, r16=100)
    with Classifier(bundle, deadline_ms=0.0001) as classifier:
        assert {classifier(picture("red")).gear for _ in range(20)} == {"r16-fp32"}
    assert caplog.text.count("No gear fits") == 1


def test_run_measures_what_the_cache_lacks_and_only_that(bundle, cache, caplog):
    caplog.set_level("INFO", "gearshift")
    Classifier(bundle, deadline_ms=1000)
    next(cache.glob("*.latency")).write_text('{"latency_ms": ')
    Classifier(bundle, deadline_ms=1000)
    assert caplog.text.count("Measured") == 3 + 1


def test_an_unwritable_cache_is_one_warning(bundle, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert Classifier(bundle, deadline_ms=1000, cache=tmp_path / "file" / "cache").gear == "r256-fp32"
    assert caplog.text.count("Cannot save timings") == 1


@pytest.mark.parametrize("name", ["deadline_ms", "fps", "macs", "max_temp", "max_watts"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), "fast"])
def test_a_senseless_budget_is_refused_by_name(bundle, name, value):
    with pytest.raises(GearshiftError, match=name):
        Classifier(bundle, **{name: value})


def test_images_too_easy_to_rank_gears_leave_the_ladder_whole(own_bundle, cache):
    set_accuracies(own_bundle, r256=1, r64=1, r16=1)
    built_as(own_bundle, cache, r256=400, r64=200, r16=100)
    assert [Classifier(own_bundle, deadline_ms=ms).gear for ms in (900, 300)] == ["r256-fp32", "r64-fp32"]


def test_tacts_views_count_against_a_mac_limit(bundle):
    assert Classifier(bundle, macs=6e6).gear == "r64-fp32"
    assert Classifier(bundle, macs=6e6, adapt="tact").gear == "r16-fp32"


def test_late_frames_are_not_blamed_on_a_gear_that_fits(bundle, cache, caplog, monkeypatch):
    built_as(bundle, cache, r256=400, r64=200, r16=1)
    answer = Scheduler.answer
    monkeypatch.setattr(Scheduler, "answer", lambda *a: time.sleep(0.03) or answer(*a))
    with Classifier(bundle, deadline_ms=20) as classifier:
        assert all(classifier(picture("red")).late for _ in range(8))
    assert "Frames miss 20 ms" in caplog.text and "No gear fits" not in caplog.text
