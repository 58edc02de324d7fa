"""Following objects: ids, motion, a classifier on each track, and what they cost."""

import time

import cv2
import numpy as np
import pytest
from helpers import picture, write_video
from scipy.optimize import linear_sum_assignment
from squares import FLOOR, FPS, FRAME, film_of, scene, walk

from gearshift.devices.vision import best_pairs
from gearshift.runtime import Classifier, GearshiftError
from gearshift.runtime.inference.chain import Chain
from gearshift.runtime.inference.detector_chain import DetectorChain


def followed(classifier, frames, fps=FPS):
    """None stands for a frame that was dropped."""
    timed = ((frame, at / fps) for at, frame in enumerate(frames) if frame is not None)
    return [classifier.classify(frame, camera="a", time=seconds) for frame, seconds in timed]


def ids_of(results):
    return {(result.track, result.label) for frame in results for result in frame}


@pytest.fixture
def searches(monkeypatch):
    """The gear of each run of a detector. `delays` slows gears down, by name."""

    class Searches(list):
        delays = None

    gears = Searches()
    find = DetectorChain.find

    def counted(chain, gear, *arguments):
        gears.append(gear.name)
        found, batch = find(chain, gear, *arguments)
        time.sleep(delay := (gears.delays or {}).get(gear.name, 0))
        return found, batch._replace(graphs_ms=batch.graphs_ms + 1000 * delay)

    monkeypatch.setattr(DetectorChain, "find", counted)
    return gears


def test_pairs_are_as_good_as_scipys():
    random = np.random.default_rng(0)
    for _ in range(300):
        gains = (random.integers(-6, 9, random.integers(0, 9, 2)) / 4).clip(0)
        pairs = best_pairs(gains)
        assert all(len({*each}) == len(pairs) for each in zip(*pairs, strict=True))
        assert sum(gains[pair] for pair in pairs) == gains[linear_sum_assignment(gains, True)].sum()


def test_one_that_leaves_the_frame_passes_its_id_to_no_other(detector):
    path = [*walk("red", (200, 120), (380, 120), seconds=2), *walk("red", (380, 120), (200, 120), seconds=2)]
    assert len(ids_of(followed(Classifier(detector), map(scene, path)))) == 2


def test_two_that_pass_each_other_keep_their_ids(detector):
    walks = walk("red", (30, 120), (290, 120), seconds=4), walk("blue", (290, 130), (30, 130), seconds=4)
    results = followed(Classifier(detector), [scene(*pair) for pair in zip(*walks, strict=True)])
    assert sorted(label for _, label in ids_of(results)) == ["blue", "red"]


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize(("hidden_s", "ids"), [(1.5, 1), (3.5, 2)])
def test_patience_is_in_seconds(detector, fps, hidden_s, ids):
    seconds = np.arange(5.5 * fps) / fps
    frames = [scene() if 1 < at < 1 + hidden_s else scene(("red", 40 + 40 * at, 120)) for at in seconds]
    assert len(ids_of(followed(Classifier(detector), frames, fps))) == ids


def test_dropped_frames_cost_no_id(detector):
    frames = [scene(each) for each in walk("red", (30, 120), (290, 120), seconds=3)]
    frames[10:22] = [None] * 12
    assert ids_of(followed(Classifier(detector), frames)) == {(1, "red")}


def test_what_darts_off_and_stops_dead_keeps_its_id(detector):
    path = walk("red", (30, 120), (30, 120), (290, 120), (290, 120), (30, 120), (30, 120), seconds=1.2)
    assert ids_of(followed(Classifier(detector), map(scene, path))) == {(1, "red")}


def test_a_flash_of_one_frame_is_no_object(detector):
    assert not ids_of(followed(Classifier(detector), [scene(), scene(("red", 99, 99)), scene(), scene()]))


def test_a_still_scene_rests_the_detector_and_keeps_its_objects(detector, searches):
    frames = [scene(each) for each in walk("red", (30, 120), (130, 120))]
    results = followed(Classifier(detector), frames + frames[-1:] * 20 * FPS)
    assert len(searches) < len(frames) + 2 * FPS
    assert {(each.track, each.box) for [each] in results[len(frames) :]} == {(1, (106, 72, 48, 48))}


def test_between_runs_of_the_detector_boxes_move_on(detector, searches, tmp_path):
    video = film_of(tmp_path / "a.avi", path := walk("red", (30, 120), (290, 120), seconds=4))
    results = list(Classifier(detector, detect_fps=2.5).stream(video))
    assert len(searches) == 11 and len(results) == len(path)
    np.testing.assert_allclose(
        [each.box[0] for each in results[12:]], [x - 24 for _, x, _ in path[12:]], atol=4
    )


def test_under_a_frame_rate_a_slow_detector_runs_less_often_and_keeps_up(detector, searches, tmp_path):
    path = walk("red", (30, 120), (290, 120), seconds=9)
    video = tmp_path / "a.avi"
    write_video(video, [scene(each) for each in path], 30)
    searches.delays = {"r160-fp32": 0.05}
    results = list(Classifier(detector, fps=30, realtime=True).stream(video))
    assert {each.track for each in results} == {1}
    assert len(searches) < 0.7 * len(results)  # without that, every frame that is taken would be searched


def test_a_classifier_labels_each_track_and_stops_once_it_is_sure(bundle, detector, monkeypatch):
    crops = []
    run = Chain.run
    monkeypatch.setattr(Chain, "run", lambda *given: crops.extend(given[3]) or run(*given))
    walks = walk("red", (30, 80), (290, 80), seconds=5), walk("blue", (290, 200), (30, 200), seconds=5)
    results = followed(
        Classifier(bundle, detect=detector, gear="r16-fp32"),
        [scene(*pair) for pair in zip(*walks, strict=True)],
    )
    assert all(
        sorted((each.label, each.object, each.gear) for each in frame)
        == [(c, c, "r16-fp32") for c in ("blue", "red")]
        for frame in results
    )
    assert len(crops) == 8 and {crop.shape for crop in crops} == {(48, 48, 3)}


def test_a_stray_look_does_not_change_a_tracks_label(bundle):
    """Motion follows it whatever its colour."""
    path = walk("red", (-30, 120), (290, 120), seconds=4)
    classifier = Classifier(bundle, detect="motion", gear="r16-fp32", adapt="off")
    results = []
    for at, (_, x, y) in enumerate(path):
        is_stray = sum(map(len, results)) in (4, 5)
        results.append(
            classifier.classify(scene(("green" if is_stray else "red", x, y)), camera="a", time=at / FPS)
        )
    assert ids_of(results) == {(1, "red")}


def by_motion(bundle, frames):
    noise = np.random.default_rng(0).normal(0, 2, (5, *FRAME, 3))
    noisy = [(frame + noise[at % 5]).clip(0, 255).astype(np.uint8) for at, frame in enumerate(frames)]
    results = followed(Classifier(bundle, detect="motion", gear="r16-fp32"), noisy)
    return {result.track for frame in results for result in frame}


def patch(x, softness):
    mask = np.zeros(FRAME, np.float32)
    cv2.ellipse(mask, (int(x), 130), (40, 55), 0, 0, 360, 1, -1)
    return cv2.GaussianBlur(mask, (0, 0), softness)[..., None]


def leaves(at):
    frame = FLOOR.copy()
    for x, y, phase, speed in np.random.default_rng(0).random((60, 4)):
        sway = 7 * np.sin(at * (0.4 + 0.3 * speed) + 2 * phase)
        cv2.circle(
            frame, (int(180 + 120 * x + sway), int(20 + 100 * y)), 7, (30, 90 + int(80 * phase), 40), -1
        )
    return frame


PLAIN = np.full((*FRAME, 3), 150, np.uint8)
NO_OBJECTS = {
    "a light goes on": lambda at: FLOOR * (1 + 0.6 * (at > 20)),
    "a cloud's edge passes": lambda at: (
        FLOOR * (1 - 0.45 / (1 + np.exp((np.arange(320) - 9 * at + 50) / 15)))[:, None]
    ),
    "a hard shadow passes": lambda at: FLOOR * (1 - 0.45 * patch(8 * at - 60, 0.7)),
    "a soft shadow passes a plain floor": lambda at: PLAIN * (1 - 0.4 * patch(8 * at - 60, 8)),
    "a beam passes": lambda at: FLOOR * (1 + 0.5 * patch(8 * at - 60, 4)),
    "leaves sway": leaves,
}


@pytest.mark.parametrize("what", NO_OBJECTS)
def test_motion_makes_no_object_of(what, bundle):
    assert not by_motion(bundle, map(NO_OBJECTS[what], range(60)))


@pytest.mark.parametrize(
    "part",
    [picture("red", 0, (40, 40)), np.full((40, 40, 3), 90), np.full((40, 40, 3), 220)],
    ids=["red", "dark", "light"],
)
@pytest.mark.parametrize("belt", [PLAIN, FLOOR + 30], ids=["plain", "patterned"])
def test_motion_counts_the_parts_on_a_belt_that_starts_full(part, belt, bundle):
    def frame(at):
        wide = np.pad(belt, [(0, 0), (200, 200), (0, 0)])
        for x in (x for x in range(12 * at - 720, 12 * at + 400, 150) if 0 <= x < 680):
            wide[100:140, x : x + 40] = part
        return wide[:, 200:-200]

    assert len(by_motion(bundle, map(frame, range(110)))) in (7, 8)


def test_motion_sees_what_passes_beside_leaves(bundle):
    frames = [leaves(at) for at in range(60)]
    for at, frame in enumerate(frames[20:]):
        frame[170:220, 6 * at : 6 * at + 30] = picture("blue", 0, (50, 30))
    assert len(by_motion(bundle, frames)) == 1


def test_mistakes_are_named(bundle, detector):
    for model, options, words in (
        (detector, {"detect_labels": "red,purple"}, "no label 'purple'. It has red, blue"),
        (detector, {"detect": "motion"}, "is a detector itself"),
        (bundle, {"detect": bundle}, "is a classifier"),
        (bundle, {"detect": "nowhere"}, "nowhere is not a bundle"),
        (detector, {"regions": {"a": (0, 0, 9, 9)}}, "regions or a detector"),
        (detector, {"detect_fps": 0}, "--detect-fps"),
        (detector, {"detect_score": 50}, "--detect-score"),
    ):
        with pytest.raises(GearshiftError, match=words):
            Classifier(model, **options)
