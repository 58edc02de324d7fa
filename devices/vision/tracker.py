"""Following boxes from frame to frame, as ByteTrack does (Zhang et al., 2022), but by the clock.

Each track has a Kalman filter that steps by the seconds since the last frame, so dropped frames cost no id.
Sure boxes start tracks, and doubtful ones keep them alive. Our changes: both kinds are matched at once, and
by the filter's own spread and by colours, not by overlap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from ...core import Box
from .assignment import best_pairs
from .geometry import cropped, intersections, overlaps
from .images import Picture

PATIENCE_S = 2.5  # for a track that is not found
SURE_FRAMES = 3  # before a track gets an id
# Lengths are in sizes of the object: the root of its area.
JITTER = 0.17  # of a box's middle
FIRST_SPEED = 2.5  # a second, that a new object may have
SWERVE = 0.35  # by which the speed changes in a second
SAME_OBJECT = 0.8  # the overlap from which two boxes are one thing, whatever their classes
SUDDEN = 3.0  # spreads from where a track was expected
TRAVEL, TRAVEL_OF_FRAME = 0.4, 0.07  # where a track must travel
MOSTLY = 0.6  # of its path, that it must have gained; and of its frames, that must be sure
# A match's cost.
GROWTH = 0.3  # the spread of the logarithm of a box's side, beside the track's
COLOUR_LEVELS = 3.0  # of difference, that add 1
DEAREST_COLOURS = 9.0  # for a track in sight, which may step into the shade
OTHER_CLASS = 3.0
DEAREST, DEAREST_IF_DOUBTFUL = 15.0, 9.0  # beyond which there is no match
DOUBTFUL_WAITS, NEW_WAITS = 4.0, 3.0  # behind a sure box; behind a track with an id
# How long a track remembers.
SIZE_S, COLOUR_S = 1.0, 3.0
COVERED = 0.15  # of a box, by other tracks, beyond which its colours are not its own


class Detection(NamedTuple):
    box: Box  # in whole pixels
    score: float
    class_id: int


@dataclass(eq=False)
class Track:
    first: Box
    found: Detection  # the last one
    seen: float
    middle: np.ndarray  # as filtered
    log_sides: np.ndarray
    colours: np.ndarray
    speed: np.ndarray = field(default_factory=lambda: np.zeros(2))
    # The filter's variances: of place, of both, and of speed. The two axes share them.
    spread: tuple[float, float, float] = (JITTER**2, 0, FIRST_SPEED**2)
    id: int = 0  # until it is confirmed
    is_lost: bool = False
    frames: int = 0
    sure_frames: int = 0
    clear_views: int = 0
    path: float = 0  # its length
    votes: dict[int, float] = field(default_factory=dict)  # by class

    @property
    def class_id(self) -> int:
        """The class that it has had most."""
        return max(self.votes, key=self.votes.__getitem__)

    def box_at(self, clock: float) -> Box:
        """The last box that was found, moved on at its speed."""
        x, y, width, height = self.found.box
        across, down = (self.speed * (clock - self.seen)).tolist()
        return Box(round(x + across), round(y + down), width, height)

    def is_gone(self, shape: tuple[int, ...], clock: float) -> bool:
        """One that has walked out of the frame must not pass its id to the next that comes in there."""
        if not self.is_lost:
            return False
        x, y = _middle(self.box_at(clock))
        return clock - self.seen > PATIENCE_S or not (0 < x < shape[1] and 0 < y < shape[0])

    def has_travelled(self, frame_side: int) -> bool:
        """Further than leaves sway, and with both of its ends, as a blob that only grows does not."""
        first, last = self.first, self.found.box
        near = np.subtract(last[:2], first[:2])
        far = near + np.subtract(last[2:], first[2:])
        gained = np.hypot(*np.minimum(abs(near), abs(far)) * (near * far > 0))
        least = max(TRAVEL * math.sqrt(last.width * last.height), TRAVEL_OF_FRAME * frame_side)
        is_straight = math.dist(_middle(first), _middle(last)) >= MOSTLY * self.path
        return gained >= least and is_straight and self.sure_frames >= MOSTLY * self.frames

    def spread_at(self, clock: float) -> tuple[float, float, float]:
        seconds = clock - self.seen
        place, both, speed = self.spread
        swerve = SWERVE**2 * seconds
        return (
            place + seconds * (2 * both + seconds * speed) + swerve * seconds**2 / 3,
            both + seconds * speed + swerve * seconds / 2,
            speed + swerve,
        )

    def correct(self, found: Detection, measured: np.ndarray, clock: float, is_alone: bool) -> None:
        seconds = clock - self.seen
        place, both, speed = self.spread_at(clock)
        expected = self.middle + self.speed * seconds
        surprise = measured[:2] - expected
        sizes = math.hypot(*surprise) / math.exp(self.log_sides.mean())
        if sizes > SUDDEN * math.sqrt(place + JITTER**2):  # it has started or stopped, so its speed is open
            place += sizes**2
            both += sizes * FIRST_SPEED / 2
            speed += FIRST_SPEED**2
        total = place + JITTER**2
        self.middle = expected + surprise * (place / total)
        self.speed = self.speed + surprise * (both / total)
        self.spread = place - place**2 / total, both - place * both / total, speed - both**2 / total
        self.log_sides = self.log_sides + _weight(seconds, SIZE_S) * (measured[2:4] - self.log_sides)
        if is_alone:  # or it would take on the colours of whoever passes in front
            self.clear_views += 1
            weight = max(_weight(seconds, COLOUR_S), 1 / self.clear_views)
            self.colours = self.colours + weight * (measured[4:] - self.colours)
        self.path += math.dist(_middle(self.found.box), _middle(found.box))
        self.found = found
        self.seen = clock


class Tracker:
    def __init__(self, sure_score: float, must_travel: bool = False) -> None:
        """A track starts from a box with the `sure_score`. It may have to travel before it gets an id."""
        self.tracks: list[Track] = []
        self._sure_score = sure_score
        self._must_travel = must_travel
        self._ids = count(1)
        self._is_fresh = True

    @property
    def is_settled(self) -> bool:
        """Whether every track was found last time, and none waits to be confirmed."""
        return all(track.id and not track.is_lost for track in self.tracks)

    def in_sight(self) -> list[Track]:
        return [track for track in self.tracks if track.id and not track.is_lost]

    def update(self, detections: Sequence[Detection], picture: Picture, clock: float) -> list[int]:
        """Returns the ids of the tracks that have ended."""
        ended = self._drop([track for track in self.tracks if track.is_gone(picture.shape, clock)])
        measured = np.array([_measured(each.box, picture) for each in detections])
        matches = self._matches(detections, measured, clock) if detections and self.tracks else {}
        is_alone = self._alone(detections, matches, clock) if matches else {}
        for track in self.tracks:
            track.is_lost = True
        for at, found in enumerate(detections):
            track = matches.get(at)
            if track:
                track.correct(found, measured[at], clock, is_alone[at])
            elif found.score >= self._sure_score:
                row = measured[at]
                track = Track(found.box, found, clock, row[:2], row[2:4], row[4:])
                self.tracks.append(track)
            else:
                continue
            self._count(track, max(picture.shape))
        self._is_fresh = False
        return ended + self._drop([track for track in self.tracks if track.is_lost and not track.id])

    def hold(self, clock: float) -> None:
        """Nothing has moved since the last boxes."""
        for track in self.tracks:
            if not track.is_lost:
                track.seen = clock
                track.speed = np.zeros(2)

    def restart(self) -> list[int]:
        """Every track ends, and what the next frame shows counts at once."""
        self._is_fresh = True
        return self._drop(self.tracks)

    def _alone(
        self, detections: Sequence[Detection], matches: dict[int, Track], clock: float
    ) -> dict[int, bool]:
        """For each matched box: whether no other track is, or should be, in it."""
        found = {track: detections[at].box for at, track in matches.items()}
        boxes = [found.get(track) or track.box_at(clock) for track in self.tracks]
        shared = intersections([*found.values()], boxes).sum(1)
        covered = shared / [box.width * box.height for box in found.values()] - 1
        return dict(zip(matches, (covered < COVERED).tolist(), strict=True))

    def _count(self, track: Track, frame_side: int) -> None:
        _, score, index = track.found
        track.is_lost = False
        track.frames += 1
        track.sure_frames += score >= self._sure_score
        track.votes[index] = track.votes.get(index, 0) + score
        is_sure = self._is_fresh or track.sure_frames >= SURE_FRAMES
        if not track.id and is_sure and (not self._must_travel or track.has_travelled(frame_side)):
            track.id = next(self._ids)

    def _drop(self, tracks: Sequence[Track]) -> list[int]:
        self.tracks = [track for track in self.tracks if track not in tracks]
        return [track.id for track in tracks if track.id]

    def _matches(
        self, detections: Sequence[Detection], measured: np.ndarray, clock: float
    ) -> dict[int, Track]:
        """Each box's track."""
        tracks = self.tracks
        costs = _costs(tracks, detections, measured, clock)
        is_doubtful = np.array([each.score < self._sure_score for each in detections])
        is_new = np.array([[not track.id] for track in tracks])
        is_possible = costs < np.where(is_doubtful, DEAREST_IF_DOUBTFUL, DEAREST)
        gains = DEAREST + DOUBTFUL_WAITS * ~is_doubtful - NEW_WAITS * is_new - costs
        return {column: tracks[row] for row, column in best_pairs(np.where(is_possible, gains, 0))}


def distinct(detections: Sequence[Detection]) -> list[Detection]:
    """Of those that are sorted by score. A detector may give a van twice, as a car and as a truck."""
    if len({each.class_id for each in detections}) < 2:
        return list(detections)
    boxes = [each.box for each in detections]
    is_double = np.triu(overlaps(boxes, boxes) > SAME_OBJECT, 1).any(0)
    return [each for each, double in zip(detections, np.ravel(is_double), strict=True) if not double]


def _middle(box: Box) -> tuple[float, float]:
    return box.x + box.width / 2, box.y + box.height / 2


def _measured(box: Box, picture: Picture) -> np.ndarray:
    """Its middle, the logarithms of its sides, and the quartiles of its colours in three bands."""
    x, y, width, height = box
    inner = cropped(picture, Box(x + width // 4, y, width - 2 * (width // 4), height))
    samples = cv2.cvtColor(cv2.resize(inner, (8, 24)), cv2.COLOR_BGR2YCrCb)
    quartiles = np.sort(samples.reshape(3, 64, 3), 1).reshape(3, 4, 16, 3).mean(2)
    colours = quartiles * (1, 2.5, 2.5)  # brightness varies more than hue
    return np.concatenate([(*_middle(box), math.log(width), math.log(height)), colours.ravel()])


def _costs(
    tracks: Sequence[Track], detections: Sequence[Detection], measured: np.ndarray, clock: float
) -> np.ndarray:
    """[tracks, boxes]: how unlikely each pair is, as a negative logarithm."""
    expected = np.array([track.middle + track.speed * (clock - track.seen) for track in tracks])
    log_sides = np.array([track.log_sides for track in tracks])
    variance = np.array([[track.spread_at(clock)[0] + JITTER**2] for track in tracks])
    area = np.exp(log_sides.sum(1, keepdims=True))
    apart = np.square(expected[:, None] - measured[:, :2]).sum(2) / area
    place = apart / (2 * variance) + np.log(variance / JITTER**2)
    growth = np.square(log_sides[:, None] - measured[:, 2:4]).sum(2) / (2 * GROWTH**2)
    colours = np.abs(np.array([track.colours for track in tracks])[:, None] - measured[:, 4:]).mean(2)
    dearest = np.array([[math.inf if track.is_lost else DEAREST_COLOURS] for track in tracks])
    differs = np.not_equal.outer([track.class_id for track in tracks], [each.class_id for each in detections])
    return place + growth + np.minimum(colours / COLOUR_LEVELS, dearest) + OTHER_CLASS * differs


def _weight(seconds: float, memory_s: float) -> float:
    return 1 - math.exp(-seconds / memory_s)
