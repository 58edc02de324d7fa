"""Telling whether anything moved in a picture."""

import math

import cv2
import numpy as np

from .images import Picture

CELLS = 48  # along each side
CHANGED_LEVELS, CHANGED_CELLS = 12, 4
SETTLE_S = 1.0
RECHECK_S = 5.0


class MotionDetector:
    """Compares with the picture at the last movement, so that slow changes add up."""

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._moved = self._checked = -math.inf

    def is_moving(self, picture: Picture, clock: float) -> bool:
        """True while things move, for a moment after so that events settle, and now and then anyway."""
        sampled = cv2.resize(picture, (4 * CELLS, 4 * CELLS), interpolation=cv2.INTER_NEAREST)
        cells = cv2.resize(sampled, (CELLS, CELLS), interpolation=cv2.INTER_AREA)  # averages the noise away
        if self._reference is None or _changed_cells(cells, self._reference) >= CHANGED_CELLS:
            self._reference = cells
            self._moved = clock
        if clock - self._moved > SETTLE_S and clock - self._checked < RECHECK_S:
            return False
        self._checked = clock
        return True


def _changed_cells(cells: np.ndarray, reference: np.ndarray) -> int:
    calm = cv2.inRange(cv2.absdiff(cells, reference), np.zeros(3), np.full(3, float(CHANGED_LEVELS)))
    return CELLS**2 - cv2.countNonZero(calm)
