"""One budget for the whole load, on engines that are made to take known times."""

import time
from collections import Counter

import numpy as np
import pytest
from helpers import picture, write_video

from gearshift.devices.backends.ort import OrtBackend
from gearshift.runtime import Classifier
from gearshift.runtime.governor.latency import Latencies, Timing

CROP_MS = {"r256-fp32": 100, "r64-fp32": 20, "r16-fp32": 2}
FRAME = picture("red")


@pytest.fixture(autouse=True)
def batches(monkeypatch, caplog):
    """The rows of each batch that has run. A gear's sleeps for as long as CROP_MS says."""
    bind, ran = OrtBackend.bind, []

    def slow_bind(backend, steps, upload, download):
        program, (engine, _, rows) = bind(backend, steps, upload, download), steps[0]
        if len(steps) == 1:  # a probe
            return program
        seconds = rows * CROP_MS[f"r{engine.inputs['image'].shape[1]}-fp32"] / 1000
        return lambda: (ran.append(rows), time.sleep(seconds), program())

    monkeypatch.setattr(OrtBackend, "bind", slow_bind)
    monkeypatch.setattr(Latencies, "cached", lambda self, gear: Timing(CROP_MS[gear.name]))
    caplog.set_level("INFO", "gearshift")
    return ran


def regions(count):
    return {f"bay {at}": (at % 70, 0, 10, 60) for at in range(count)}


def test_the_gear_follows_the_number_of_boxes_at_once(bundle, caplog):
    with Classifier(bundle, deadline_ms=400) as classifier:
        gears = [{r.gear for r in classifier.classify(FRAME, [(0, 0, 9, 9)] * n)} for n in (1, 40, 8, 1)]
    assert gears == [{"r256-fp32"}, {"r16-fp32"}, {"r64-fp32"}, {"r256-fp32"}]
    assert "the load went from 1 crops to 40" in caplog.text


def test_a_call_beside_a_stream_is_planned_for_with_it(bundle, tmp_path):
    video = write_video(tmp_path / "a.avi", [FRAME] * 4)
    with Classifier(bundle, deadline_ms=400, regions=regions(40)) as classifier:
        next(results := classifier.stream(video))
        assert classifier.classify(FRAME, [(0, 0, 9, 9)])[0].gear == "r16-fp32"
        results.close()
        assert classifier.classify(FRAME, [(0, 0, 9, 9)])[0].gear == "r256-fp32"


def test_late_is_for_the_whole_frame_and_latency_for_each_crop(bundle, tmp_path, caplog):
    video = write_video(tmp_path / "a.avi", [FRAME] * 4)
    results = list(Classifier(bundle, deadline_ms=60, regions=regions(40)).stream(video))
    assert {(result.gear, result.late) for result in results} == {("r16-fp32", True)}
    assert 2 <= min(result.latency_ms for result in results) < 20
    assert "the 40 crops of all cameras" in caplog.text and "frames a second are possible" in caplog.text


def test_macs_are_for_each_crop(bundle):
    results = Classifier(bundle, macs=6e6, regions=regions(5)).classify(FRAME)
    assert {result.gear for result in results} == {"r64-fp32"}


def test_regions_run_together_and_a_lone_crop_waits_for_none(bundle, tmp_path, batches):
    video = write_video(tmp_path / "a.avi", [FRAME] * 3)
    list(Classifier(bundle, gear="r16-fp32", regions=regions(12)).stream(video))
    list(Classifier(bundle, gear="r16-fp32").stream(video))
    assert batches == [12] * 3 + [1] * 3


def test_lame_still_joins_each_regions_own_frames(bundle, tmp_path, batches):
    video = write_video(tmp_path / "a.avi", [FRAME] * 6)
    list(Classifier(bundle, gear="r16-fp32", adapt="lame", batch=4, regions=regions(3)).stream(video))
    assert batches == [4] * 3 + [2] * 3


def test_motion_that_wakes_many_regions_shifts_in_that_frame(bundle, tmp_path):
    still, moving = [FRAME] * 3, [np.roll(FRAME, 9 * step, 0) + np.uint8(40 * step) for step in (1, 2)]
    video = write_video(tmp_path / "a.avi", still + moving, fps=0.8)
    results = Classifier(bundle, deadline_ms=300, motion=True, regions=regions(30)).stream(video)
    assert Counter((result.frame, result.gear) for result in results) == {
        (frame, "r16-fp32"): 30 for frame in (0, 3, 4)
    }


def test_cameras_share_batches_and_an_overload_fairly(bundle, tmp_path, batches):
    videos = [write_video(tmp_path / f"{at}.avi", [FRAME] * 60) for at in range(6)]
    with Classifier(bundle, gear="r64-fp32", fps=30, realtime=True) as classifier:
        results = list(classifier.stream(*videos))
    shares = Counter(result.source for result in results).values()
    assert len(shares) == 6 and max(shares) - min(shares) <= 3 and max(shares) < 30
    assert max(batches) == 6 and sum(result.late for result in results) > 0.9 * len(results)


@pytest.mark.slow
def test_the_gear_is_for_all_cameras_and_rises_when_they_go(bundle, tmp_path):
    videos = [write_video(tmp_path / f"{at}.avi", [FRAME] * (6 if at else 20), fps=4) for at in range(5)]
    with Classifier(bundle, fps=4, realtime=True) as classifier:
        results = list(classifier.stream(*videos))
    assert "r256-fp32" not in {result.gear for result in results if 1 < result.frame < 5}
    assert "r256-fp32" in {result.gear for result in results if result.frame > 6}
