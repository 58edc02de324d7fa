"""A fixed place that fills with a part and empties again, and the one moment to judge each part."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from .images import Picture, in_cells

CELLS = 48  # along each side
CHANGED_LEVELS = 12
MOVED_CELLS = 4
FILLED = 0.02  # of the cells, that differ from the empty view
PLAIN = 0.25  # of a good part's detail, below which a view shows none
STEADY_S = 0.4
EMPTY_S = 0.05  # so that one odd frame makes no second part
EMPTY_VIEWS = 4  # that are remembered, as under several lights
LIGHT_S = 5.0  # in which the empty view follows the light


class _Sight(NamedTuple):
    picture: Picture
    worth: float


def detail_of(picture: Picture) -> float:
    """How far it is from a plain surface, however that is lit."""
    return _detail(_cells(picture))


class Station:
    """A foreign view is nothing like a part: a wrong object, or the empty place in a new light."""

    def __init__(self, detail: float, may_be_patterned: bool) -> None:
        """With the `detail` of a good part. If it `may_be_patterned`, a foreign first view is empty."""
        self._plain = PLAIN * detail
        self._expects_a_fixture = may_be_patterned
        self._empties = deque[np.ndarray](maxlen=EMPTY_VIEWS)  # the latest last
        self._steady = np.zeros((CELLS, CELLS, 3), np.float32)  # the view since the last movement
        self._moved = self._filled = self._clock = -math.inf
        self._best: _Sight | None = None  # of the part that is there, until it is judged
        self._judged: np.ndarray | None = None  # the last view that was looked at, until the place empties
        self._before: np.ndarray | None = None  # the one before it
        self._was_foreign = False

    def look(self, picture: Picture, clock: float) -> Picture | None:
        """The picture to judge: a view that has come to rest, or the best of a part that never did."""
        cells = _cells(picture)
        if _changed(cells, self._steady).sum() >= MOVED_CELLS or self._moved == -math.inf:
            self._steady = cells
            self._moved = clock
        seconds = abs(clock - self._clock)
        self._clock = clock
        is_at_rest = clock - self._moved >= STEADY_S
        if self._is_empty(cells, seconds, is_at_rest):
            return self.empty() if clock - self._filled >= EMPTY_S else None
        self._filled = clock
        if is_at_rest and (self._judged is None or _differing(cells, self._judged).mean() >= FILLED):
            self._best = None
            self._before = self._judged
            self._judged = cells
            return picture
        if self._judged is None:
            worth = _worth(cells, self._empties[-1] if self._empties else np.median(cells, (0, 1)))
            if not self._best or worth > self._best.worth:
                self._best = _Sight(picture, worth)
        return None

    def empty(self) -> Picture | None:
        """The part has gone. Gives its best picture, if it was not judged."""
        best = self._best
        self._best = self._judged = self._before = None
        return best.picture if best else None

    def was_a_new_part(self, is_foreign: bool) -> bool:
        """After a look. Parts and an empty place take turns, which shows what a foreign view is."""
        was_foreign = self._was_foreign
        self._was_foreign = is_foreign
        if self._judged is None:
            return True
        is_first = self._before is None
        if is_foreign and (not is_first or (self._expects_a_fixture and not self._empties)):
            self._empties.append(self._judged)
            self.empty()
            return False
        if self._before is not None and was_foreign:
            self._empties.append(self._before)
        return is_first or was_foreign  # or else the same part was only moved

    def _is_empty(self, cells: np.ndarray, seconds: float, is_at_rest: bool) -> bool:
        for at, known in enumerate(self._empties):
            if _differing(cells, known).mean() < FILLED:
                del self._empties[at]
                self._empties.append(known + (1 - math.exp(-seconds / LIGHT_S)) * (cells - known))
                return True
        # A sleeve that passes over a part is plain too.
        is_empty = _detail(cells) < self._plain and (self._judged is None or is_at_rest)
        if is_empty and (is_at_rest or not self._empties):
            self._empties.append(cells)
        return is_empty


def _worth(cells: np.ndarray, background: np.ndarray) -> float:
    """How much of a part shows, and how near the middle."""
    differs = _differing(cells, background)
    middle = np.argwhere(differs).mean(0) / (CELLS - 1) - 0.5 if differs.any() else np.zeros(2)
    return float(differs.mean() * (1 - np.linalg.norm(middle)))


def _differing(cells: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Other than by a little more or less light."""
    light = np.clip(np.median(cells / other), 0.8, 1.25)
    return min(_changed(cells, other), _changed(cells / light, other), key=np.sum)


def _cells(picture: Picture) -> np.ndarray:
    return in_cells(picture, CELLS).astype(np.float32) + 1


def _changed(cells: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.abs(cells - other).max(2) > CHANGED_LEVELS


def _detail(cells: np.ndarray) -> float:
    return float((cells - cv2.blur(cells, (9, 9))).std())
