"""`classify`: a detector's boxes and tracks, in batches, with their state in one pool."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import LABELS, picture, write_video
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gearshift.devices import vision
from gearshift.runtime import Classifier, GearshiftError, build

RELEASED = Path(__file__).parent.parent / "released/a1145cc"
JUST_RED, JUST_GREEN = ["red"] * 5 + ["green"] * 4, ["red"] * 4 + ["green"] * 5
THIRDS = np.hstack([picture(colour) for colour in LABELS])  # 240 x 60


def shelf(count, step):
    """Doubtful pictures side by side, whose answers depend on their pasts."""
    colours = ([LABELS[at % 3]] * 3 + [LABELS[(at + step) % 3]] * 2 for at in range(count))
    return np.hstack([picture(each, 50 * at + step, (32, 32)) for at, each in enumerate(colours)])


def slots(places):
    return [(32 * at, 0, 32, 32) for at in places]


def assert_same(result, other):
    assert (result.raw_label, result.ood) == (other.raw_label, other.ood)
    assert dict(result.top) == pytest.approx(dict(other.top), abs=1e-4)


@pytest.fixture
def classifier(bundle):
    with Classifier(bundle, gear="r16-fp32") as classifier:
        yield classifier


def test_each_box_gets_its_answer_in_order(classifier):
    boxes = [(160, 0, 80, 60), (-10.2, -5, 80, 99), (1 / 3, 0, 1 / 3, 1)]
    results = classifier.classify(THIRDS, boxes, camera="yard", tracks=[7, "cat", None], time=12.5)
    assert [(result.label, result.box, result.track) for result in results] == [
        ("blue", (160, 0, 80, 60), 7),
        ("red", (0, 0, 70, 60), "cat"),
        ("green", (80, 0, 80, 60), None),
    ]
    line = json.loads(results[0].to_json())
    assert (line["source"], line["time"], line["box"], line["track"]) == ("yard", 12.5, [160, 0, 80, 60], 7)
    assert classifier.classify(THIRDS, []) == []


def test_without_boxes_it_takes_the_regions_or_the_frame(bundle, classifier):
    regions = {"left": (0, 0, 80, 60), "right": (160, 0, 80, 60)}
    results = Classifier(bundle, regions=regions).classify(THIRDS)
    assert [(result.region, result.label) for result in results] == [("left", "red"), ("right", "blue")]
    assert [result.top for result in classifier.classify(THIRDS)] == [classifier(THIRDS).top]


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
@pytest.mark.parametrize("kind", ["plain", "int8 with a detector", "tact", "released"])
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(0, 39), min_size=1, max_size=40, unique=True), min_size=2, max_size=4))
def test_a_batch_in_any_order_answers_as_single_calls_do(bundle, guarded, gpu, backend, kind, orders):
    folder, options = {
        "plain": (bundle, {"gear": "r16-fp32"}),
        "int8 with a detector": (guarded, {"gear": "r16-int8"}),
        "tact": (bundle, {"gear": "r16-fp32", "adapt": "tact", "views": 2}),
        "released": (RELEASED / "colours", {"gear": "r16-fp32"}),
    }[kind]
    options["backend"] = backend
    with Classifier(folder, **options) as batched, Classifier(folder, **options) as single:
        for step, order in enumerate([*orders, range(39, -1, -1)]):
            frame = shelf(40, step)
            for at, result in zip(
                order, batched.classify(frame, slots(order), camera="a", tracks=order), strict=True
            ):
                assert_same(result, *single.classify(frame, slots([at]), camera=str(at)))


def last_label(classifier, colours, **options):
    return [classifier.classify(picture(each), [(0, 0, 80, 60)], **options) for each in colours][-1][0].label


@pytest.mark.parametrize("wrap", [list, np.array, torch.tensor])
def test_state_follows_a_track_as_it_moves(classifier, wrap):
    boxes = wrap([[0.0, 0, 80, 60], [80, 0, 80, 60]])
    for _ in range(6):
        frame = np.hstack([picture(JUST_RED), picture("green")])
        classifier.classify(frame, boxes, camera="a", tracks=wrap([1, 2]))
    results = classifier.classify(
        np.hstack([picture(JUST_GREEN)] * 2), boxes, camera="a", tracks=wrap([2, 1])
    )
    assert [(result.track, result.label) for result in results] == [(2, "green"), (1, "red")]


@pytest.mark.parametrize(
    ("before", "after", "remembered"),
    [
        ({"camera": "a"}, {"camera": "a"}, True),
        ({"camera": "a", "tracks": [5], "time": 0}, {"camera": "a", "tracks": [5], "time": 3}, True),
        ({"camera": "a", "tracks": [5], "time": 0}, {"camera": "a", "tracks": [5], "time": 61}, False),
        ({"camera": "a", "tracks": [5]}, {"camera": "b", "tracks": [5]}, False),
        ({"camera": "a", "tracks": [0]}, {"camera": "a"}, False),
        ({"camera": "a", "tracks": [None]}, {"camera": "a", "tracks": [None]}, False),
        ({"tracks": [5]}, {"tracks": [5]}, False),
    ],
)
def test_whose_past_a_box_has(classifier, before, after, remembered):
    last_label(classifier, [JUST_RED] * 6, **before)
    assert last_label(classifier, [JUST_GREEN], **after) == ("red" if remembered else "green")


def test_endless_new_tracks_push_out_the_oldest(classifier):
    frame, boxes = picture(JUST_RED), [(0, 0, 8, 8)] * 1024
    last_label(classifier, [JUST_RED] * 6, camera="a", tracks=["gone"])
    for step in range(5):
        last_label(classifier, [JUST_RED] * 2, camera="a", tracks=["stays"])
        classifier.classify(frame, boxes, camera="a", tracks=[(step, at) for at in range(1024)])
    assert last_label(classifier, [JUST_GREEN], camera="a", tracks=["stays"]) == "red"
    assert last_label(classifier, [JUST_GREEN], camera="a", tracks=["gone"]) == "green"


def test_reset_reaches_tracks_and_streams(classifier, tmp_path):
    last_label(classifier, [JUST_RED] * 6, camera="a", tracks=[1])
    classifier.reset("a")
    assert last_label(classifier, [JUST_GREEN], camera="a", tracks=[1]) == "green"

    video = write_video(tmp_path / "a.avi", [picture(JUST_RED)] * 6 + [picture(JUST_GREEN)])
    for name, label in (("another", "red"), (video, "green"), (str(video), "green"), (None, "green")):
        results = classifier.stream(video)
        assert [next(results).label for _ in range(6)] == ["red"] * 6
        classifier.reset(name)
        assert [result.label for result in results] == [label]


@pytest.mark.parametrize(
    ("boxes", "options", "message"),
    [
        ([(0, 0, 5)], {}, "Box 0 is"),
        ((0, 0, 5, 5), {}, "Each box is"),
        ([(0, 0, 5, 5), (0, 0, float("nan"), 5)], {}, "Box 1 is"),
        ([(300, 0, 5, 5)], {}, "outside the frame, which is 240x60"),
        ([(0, 0, 5, 5)], {"tracks": [1, 2]}, "1 boxes and 2 tracks"),
        ([(0, 0, 5, 5)] * 2, {"tracks": [1, 1]}, "the same track"),
        ([(0, 0, 5, 5)], {"tracks": [[1]]}, "A track is"),
        ([(0, 0, 5, 5)], {"time": "noon"}, "number of seconds"),
        ([(0, 0, 5, 5)] * 4097, {}, "at most 4,096 boxes"),
        (None, {"tracks": [1]}, "Give the boxes too"),
    ],
)
def test_bad_boxes_are_refused(classifier, boxes, options, message):
    with pytest.raises(GearshiftError, match=message):
        classifier.classify(THIRDS, boxes, camera="a", **options)


def test_a_gpus_programs_do_not_multiply_with_tracks(bundle, gpu):
    with Classifier(bundle, backend="tensorrt", gear="r16-fp32") as classifier:
        classifier.classify(THIRDS, [(0, 0, 9, 9)] * 2, camera="a")
        programs = len(gpu.handles)
        for count in (3, 17, 32, 100):
            classifier.classify(THIRDS, [(0, 0, 9, 9)] * count, camera=str(count))
        assert len(gpu.handles) == programs
        gpu.calls.clear()
        classifier.classify(THIRDS, [(0, 0, 9, 9)] * 32, camera="32")
        assert (gpu.calls.count("replay"), gpu.calls.count("upload")) == (1, 2)  # the crops, and their times


def test_a_released_bundle_runs_boxes_beside_its_outdated_engines(gpu, cache):
    shutil.copytree(RELEASED / "standin-engines", cache)
    with Classifier(RELEASED / "colours", backend="tensorrt") as classifier:
        results = classifier.classify(THIRDS, [(80 * at, 0, 80, 60) for at in range(3)], camera="a")
    assert [result.raw_label for result in results] == LABELS


def test_a_read_only_cache_without_engines_for_batches_names_the_remedy(bundle, gpu, read_only):
    build(bundle, max_gears=1, batch=1)
    read_only()
    with Classifier(bundle) as classifier:
        assert classifier(picture("red")).label == "red"
        with pytest.raises(GearshiftError, match=r"read-only and lacks an engine .* Run `gearshift build`"):
            classifier.classify(THIRDS, [(80 * at, 0, 80, 60) for at in range(3)])
        assert classifier(picture("red")).label == "red"


def test_a_gpus_next_batch_is_resized_while_this_one_runs(bundle, gpu, monkeypatch):
    resize_into, threads = vision.resize_into, []
    frame = np.hstack([picture(LABELS[at % 3], at) for at in range(20)])
    boxes = [(80 * at, 0, 80, 60) for at in range(20)]
    with Classifier(bundle, gear="r256-fp32", adapt="off") as classifier:
        monkeypatch.setattr(
            vision,
            "resize_into",
            lambda *all: threads.append(threading.current_thread()) or resize_into(*all),
        )
        results = classifier.classify(frame, boxes)
        assert [each is threading.main_thread() for each in threads] == [True, False, False]
        alone = [classifier.classify(frame, [box])[0].score for box in boxes]
    assert [each.label for each in results] == (LABELS * 7)[:20]
    assert [each.score for each in results] == pytest.approx(alone, abs=1e-5)
