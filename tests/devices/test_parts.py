"""Finding a part in its picture, and the moment to judge it."""

import cv2
import numpy as np
import pytest
from helpers import picture, strange
from keys import FPS, TABLE, key, table

from gearshift.bundle import Inspector
from gearshift.calibration.patch_bank import PARTS, distinct_parts, fit_bank
from gearshift.core import Box
from gearshift.devices.vision import HeatMap, MovingObjects, Station, detail_of, view_of
from gearshift.devices.vision.pose import pose_of

GOOD = [key(seed)[0] for seed in range(20)]
SIZE = (56, 136)


def inspector_of(pictures):
    return Inspector(pose_of(pictures, True), 1.0, 160, 1)


def test_parts_at_any_angle_are_seen_alike_unless_their_size_differs():
    inspector = inspector_of(GOOD)
    first, *others = (
        view_of(key(50, angle=angle)[0], inspector, SIZE, False)[0] for angle in range(0, 360, 50)
    )
    assert max(cv2.absdiff(first, each).mean() for each in others) < 5
    small = key(50, scale=0.8)[0]
    assert cv2.absdiff(first, view_of(small, inspector, SIZE, False)[0]).mean() > 12
    assert cv2.absdiff(first, view_of(small, inspector, SIZE, True)[0]).mean() < 5


def test_parts_that_never_turn_are_not_turned_back():
    assert pose_of(GOOD, True).signature
    assert pose_of([key(seed, angle=0)[0] for seed in range(20)], True).signature is None


def test_nothing_is_cut_from_pictures_that_show_more_than_one_part():
    assert pose_of([strange(seed, (160, 160)) for seed in range(20)], True) is None
    marked = [
        cv2.rectangle(key(seed, angle=0)[0], (20, 15), (140, 25), (TABLE - 45,) * 3, -1) for seed in range(20)
    ]
    assert pose_of(marked, True) is None


@pytest.mark.parametrize("is_posed", [True, False])
def test_a_place_in_the_view_leads_back_to_the_picture(is_posed):
    faulty, stain = key(7, is_faulty=True)
    faulty = np.vstack([faulty, table()])
    view, to_picture = view_of(faulty, inspector_of(GOOD if is_posed else [table()]), SIZE, True)
    redness = cv2.resize(
        view[..., 2].astype(np.float32) - view[..., 0], (34, 14), interpolation=cv2.INTER_AREA
    )
    heat = HeatMap.of(memoryview((redness / 50).tobytes()), redness.shape, to_picture).over(faulty.shape)
    assert np.abs(np.argwhere(heat > 0.5).mean(0)[::-1] - stain).max() < 4


def looks(station, frames):
    """What it gives, where only a table or a fixture is nothing like a part."""
    seen = []
    for number, frame in enumerate(frames):
        if (look := station.look(frame, number / FPS)) is not None and station.was_a_new_part(
            np.median(look) < TABLE - 20
        ):
            seen.append(look)
    return seen


NUDGED = np.roll(GOOD[0], 9, 1)
FIXTURE = picture("blue", size=(160, 160)) // 2 + strange(0, (160, 160)) // 2


@pytest.mark.parametrize("empty", [table(), FIXTURE], ids=["plain", "patterned"])
def test_each_part_that_is_laid_down_is_looked_at_once(empty):
    frames = [empty] * 20 + [GOOD[0]] * 20 + [NUDGED] * 20 + [empty] * 5 + [GOOD[1]] * 20 + [empty] * 30
    dimmed = [(empty * 0.85).astype(np.uint8)] * 30
    assert [*map(id, looks(Station(detail_of(GOOD[0]), True), frames + dimmed))] == [id(GOOD[0]), id(GOOD[1])]


DIM, WRONG, SLEEVE = FIXTURE // 2, strange(3, (160, 160)) // 2, table() - 70


@pytest.mark.parametrize(
    ("views", "judged"),
    [
        ([GOOD[0], FIXTURE, GOOD[1], FIXTURE, GOOD[2]], GOOD[:3]),
        ([FIXTURE, DIM, GOOD[0], DIM, GOOD[1], FIXTURE, GOOD[2]], [DIM, *GOOD[:3]]),
        ([FIXTURE, WRONG, FIXTURE, GOOD[0], FIXTURE, WRONG], [WRONG, GOOD[0], WRONG]),
    ],
    ids=["it starts full", "the light falls", "a wrong object"],
)
def test_a_station_never_stops_judging(views, judged):
    frames = [view for view in views for _ in range(12)]
    assert [*map(id, looks(Station(detail_of(GOOD[0]), True), frames))] == [*map(id, judged)]


def test_a_wrong_first_part_is_judged_and_a_covered_one_only_once():
    frames = [WRONG] * 12 + [table()] * 12 + [GOOD[0]] * 12 + [SLEEVE] * 6 + [GOOD[0]] * 12
    assert [*map(id, looks(Station(detail_of(GOOD[0]), False), frames))] == [id(WRONG), id(GOOD[0])]


def test_a_second_part_is_not_cut_away():
    inspector = inspector_of(GOOD)
    alone, pair = (
        view_of(np.hstack([GOOD[0], each]), inspector, SIZE, True)[0] for each in (table(), GOOD[1])
    )
    assert cv2.absdiff(alone, pair).mean() > 15


def test_a_part_that_never_stops_is_looked_at_where_it_showed_best():
    strip = np.hstack([table(240), key(1, angle=0)[0], table(240)])
    frames = [strip[:, start : start + 160] for start in range(0, 480, 10)]
    [seen] = looks(Station(detail_of(GOOD[0]), True), frames)
    assert abs(np.argwhere(seen[..., 0] < 120)[:, 1].mean() - 80) < 12


def test_a_crowded_belt_does_not_stain_the_background():
    motion = MovingObjects()
    strip = np.hstack(
        [np.full((160, 480, 3), 70, np.uint8), *[table(), np.full((160, 60, 3), 70, np.uint8)] * 30]
    )
    for number, start in enumerate(range(0, 220 * 28, 20)):
        found = motion.find(np.ascontiguousarray(strip[:, start : start + 480]), number / FPS, [])
    assert 160 in [pytest.approx(Box(*each.box).width, abs=4) for each in found]


def test_the_bank_is_bounded_and_scores_a_fresh_part_as_it_did_those_held_back():
    draw = np.random.default_rng(0)
    parts = (3 * draw.normal(size=(50, 24)) + draw.normal(size=(240, 50, 24))).astype(np.float32)
    bank, held_back = fit_bank(parts[:40])
    assert len(bank.rows) == PARTS * 50
    assert np.median(bank.scores(parts[40:])) == pytest.approx(np.median(held_back), rel=0.15)
    assert distinct_parts(np.concatenate([parts[:10], parts[:5] + 0.01])) == [*range(10)]
