"""A fixed place that fills with a part and empties again, and the one moment to judge each part."""

import math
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
LEFT_LYING_S = 60.0  # after which a view that is nothing like a part is the empty one
LIGHT_S = 5.0  # in which the empty view follows the light


class _Sight(NamedTuple):
    picture: Picture
    worth: float


def detail_of(picture: Picture) -> float:
    """How far it is from a plain surface, however that is lit."""
    return _detail(_cells(picture))


class Station:
    def __init__(self, detail: float) -> None:
        """With the `detail` of a good part."""
        self._plain = PLAIN * detail
        self._empty: np.ndarray | None = None
        self._steady = np.zeros((CELLS, CELLS, 3), np.float32)  # the view since the last movement
        self._moved = self._filled = self._clock = -math.inf
        self._best: _Sight | None = None  # of the part that is there, until it is judged
        self._is_judged = False
        self._is_foreign = False  # what was judged last is nothing like a part

    def look(self, picture: Picture, clock: float) -> Picture | None:
        """A part's picture, once: when it has come to rest, or else its best when it has gone."""
        cells = _cells(picture)
        if _changed(cells, self._steady).sum() >= MOVED_CELLS or self._moved == -math.inf:
            self._steady = cells
            self._moved = clock
        if self._is_foreign and clock - self._moved > LEFT_LYING_S:
            self._empty = cells
        seconds = abs(clock - self._clock)
        self._clock = clock
        worth = self._worth(cells)
        if worth is None:
            known = cells if self._empty is None else self._empty
            self._empty = known + (1 - math.exp(-seconds / LIGHT_S)) * (cells - known)
            return self.empty() if clock - self._filled >= EMPTY_S else None
        self._filled = clock
        if self._is_judged:
            return None
        if clock - self._moved >= STEADY_S:
            self._best = None
            self._is_judged = True
            return picture
        if not self._best or worth > self._best.worth:
            self._best = _Sight(picture, worth)
        return None

    def empty(self) -> Picture | None:
        """The part has gone. Gives its best picture, if it was not judged."""
        best = self._best
        self._best = None
        self._is_judged = self._is_foreign = False
        return best.picture if best else None

    def was_a_part(self, is_foreign: bool) -> bool:
        """After a look. Until the place has been seen empty, a view that is nothing like a part is that."""
        self._is_foreign = is_foreign and self._is_judged
        if self._is_foreign and self._empty is None:
            self._empty = self._steady
            self.empty()
            return False
        return True

    def _worth(self, cells: np.ndarray) -> float | None:
        """How much of a part shows, and how near the middle. None where there is none."""
        if _detail(cells) < self._plain:
            return None
        background = np.median(cells, (0, 1)) if self._empty is None else self._empty
        light = np.clip(np.median(cells / background), 0.8, 1.25)
        differs = min(_changed(cells, background), _changed(cells / light, background), key=np.sum)
        if self._empty is not None and differs.mean() < FILLED:
            return None
        middle = np.argwhere(differs).mean(0) / (CELLS - 1) - 0.5 if differs.any() else np.zeros(2)
        return float(differs.mean() * (1 - np.hypot(*middle)))


def _cells(picture: Picture) -> np.ndarray:
    return in_cells(picture, CELLS).astype(np.float32) + 1


def _changed(cells: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.abs(cells - other).max(2) > CHANGED_LEVELS


def _detail(cells: np.ndarray) -> float:
    return float((cells - cv2.blur(cells, (9, 9))).std())
