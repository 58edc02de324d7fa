"""Shifting and real-time play through the Classifier, with real engines."""

import threading
import time

import pytest
from boardfs import CPU_CAP, RAILS, ZONE, write_board
from helpers import picture, write_video
from servers import wait_for

from gearshift.devices.backends.ort import OrtBackend
from gearshift.devices.telemetry import sensors
from gearshift.runtime import Classifier, GearshiftError
from gearshift.runtime.governor import limits
from gearshift.runtime.governor.latency import Latencies, Timing

TIMES = {"r256-fp32": 400, "r64-fp32": 100, "r16-fp32": 10}


@pytest.fixture(autouse=True)
def quick(monkeypatch, caplog):
    monkeypatch.setattr(sensors, "POLL_S", 0.01)
    monkeypatch.setattr(limits, "HEAT_SETTLES_S", 0.05)
    monkeypatch.setattr(limits, "POWER_SETTLES_S", 0.05)
    monkeypatch.setattr(Latencies, "cached", lambda self, gear: Timing(TIMES[gear.name]))
    caplog.set_level("INFO", "gearshift")


def run_until(classifier, gear):
    give_up = time.monotonic() + 20
    while classifier(picture("red")).gear != gear:
        assert time.monotonic() < give_up


@pytest.fixture
def delay(monkeypatch):
    """Its one item is the seconds that each run of a graph takes at least."""
    bind, delay = OrtBackend.bind, [0.0]

    def slow_bind(*arguments):
        program = bind(*arguments)
        return lambda: (time.sleep(delay[0]), program())

    monkeypatch.setattr(OrtBackend, "bind", slow_bind)
    return delay


def test_slow_frames_shift_down_without_loading_or_losing_anything(
    bundle, tmp_path, monkeypatch, caplog, delay
):
    monkeypatch.setitem(TIMES, "r256-fp32", 101)
    with Classifier(bundle, deadline_ms=110) as classifier:
        monkeypatch.setattr(OrtBackend, "load", None)
        delay[0] = 0.12
        results = list(classifier.stream(write_video(tmp_path / "a.avi", [picture("red")] * 5)))
    assert [result.gear for result in results] == ["r256-fp32"] * 3 + ["r16-fp32"] * 2
    assert [(result.frame, result.label) for result in results] == [(frame, "red") for frame in range(5)]
    assert "Shifted from r256-fp32 to r16-fp32: 3 of the last 3 measurements were too slow" in caplog.text


def test_the_budget_can_change_while_running(bundle, photos):
    with Classifier(bundle) as classifier:
        results = classifier.stream(photos)
        assert next(results).gear == "r256-fp32"
        classifier.set_budget(deadline_ms=200)
        assert next(results).gear == "r64-fp32"
        with pytest.raises(GearshiftError, match="No gear fits 5 MACs"):
            classifier.set_budget(macs=5)
        assert next(results).gear == "r64-fp32"
        classifier.set_budget()
        assert next(results).gear == "r256-fp32"


@pytest.mark.parametrize(
    ("budget", "change", "reason"),
    [
        ({"max_temp": 70}, {ZONE.format(0) + "temp": 80_000}, "80.0 C is over the limit of 70"),
        ({"max_watts": 7}, {RAILS + "curr1_input": 2000}, "10.0 W is over the limit of 7"),
        ({"deadline_ms": 500}, {CPU_CAP: 1000}, "the clock cap fell to 1 MHz"),
    ],
)
def test_sensors_shift_gears(bundle, tmp_path, caplog, delay, budget, change, reason):
    delay[0] = 0.005  # on a fast machine, the real graphs would fit the deadline even at 1 MHz
    with Classifier(bundle, root=write_board(tmp_path), **budget) as classifier:
        assert [classifier(picture("red")).gear for _ in range(3)] == ["r256-fp32"] * 3
        write_board(tmp_path / "new", change)
        for name in change:
            (tmp_path / "new" / name).replace(tmp_path / name)
        run_until(classifier, "r16-fp32")
    assert reason in caplog.text


@pytest.mark.parametrize("flag", ["--max-temp", "--max-watts"])
def test_a_limit_with_no_sensor_is_refused_at_the_start(cli, bundle, photos, tmp_path, flag):
    done = cli("run", bundle, photos, flag, 50, "--root", tmp_path)
    assert (done.code, done.out) == (1, "") and f"{flag} cannot be kept" in done.err


@pytest.fixture
def second(tmp_path):
    return write_video(tmp_path / "second.avi", [picture("red")] * 50, fps=50)


def test_realtime_keeps_the_videos_pace_and_skips_to_the_newest_frame(bundle, second, caplog):
    start, frames = time.monotonic(), []
    for result in Classifier(bundle, gear="r16-fp32", realtime=True).stream(second):
        assert time.monotonic() - start >= result.time
        frames.append(result.frame)
        time.sleep(0.4 * (len(frames) == 1))
    assert frames[1] >= frames[0] + 10 and frames[-1] == 49
    assert f"Dropped {50 - len(frames)} frames" in caplog.text


def test_fps_caps_live_sources_only(bundle, second):
    assert len(list(Classifier(bundle, fps=5).stream(second))) == 50
    start = time.monotonic()
    count = len(list(Classifier(bundle, fps=5, realtime=True).stream(second)))
    assert 2 <= count <= 3 + 5 * (time.monotonic() - start)


def test_a_limit_that_the_fastest_gear_breaks_lowers_the_frame_rate(bundle, second, tmp_path, caplog):
    with Classifier(bundle, max_watts=1, realtime=True, root=write_board(tmp_path)) as classifier:
        assert len(list(classifier.stream(second))) < 30
    assert "70% of their frame rate" in caplog.text


def test_no_thread_outlives_an_abandoned_stream(bundle, second, tmp_path):
    before = set(threading.enumerate())
    with Classifier(bundle, fps=50, realtime=True, root=write_board(tmp_path)) as classifier:
        for _ in classifier.stream(second):
            break
    wait_for(lambda: set(threading.enumerate()) <= before, 5)


def test_a_new_budget_does_not_forget_the_heat(bundle, tmp_path):
    write_board(write_board(tmp_path), {ZONE.format(0) + "temp": 90_000})
    with Classifier(bundle, max_temp=70, root=tmp_path) as classifier:
        run_until(classifier, "r16-fp32")
        classifier.set_budget(max_temp=60, deadline_ms=900)
        assert classifier.gear == "r16-fp32"
        classifier.set_budget(deadline_ms=900)
        assert classifier.gear == "r256-fp32"
