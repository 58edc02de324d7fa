"""Turning a frame, finding its regions, and telling whether anything moved in them."""

import math

import cv2
import numpy as np

from ...core.errors import GearshiftError
from ..aim import Aim
from .images import Picture

Box = tuple[int, int, int, int]  # x, y, width, height

TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
CELLS = 48  # along each side
CHANGED_LEVELS, CHANGED_CELLS = 12, 4
SETTLE_S, RECHECK_S = 1.0, 5.0


def turned(picture: Picture, aim: Aim) -> Picture:
    return cv2.rotate(picture, TURNS[aim.rotate]) if aim.rotate else picture


def boxes(aim: Aim, source: str, drawn_on: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Box]:
    """The regions in a frame of `shape`. Pixels are those of the frame they were `drawn_on`."""
    found = {}
    for name, (x, y, width, height) in aim.regions.items():
        rows, columns = (1, 1) if max(x, y, width, height) <= 1 else drawn_on[:2]
        if x + width > columns + 1e-9 or y + height > rows + 1e-9:
            raise GearshiftError(
                f"The region '{name}' reaches outside {source}, which is {drawn_on[1]}x{drawn_on[0]}. "
                "Regions are X,Y,W,H from the top left, after --rotate."
            )
        (left, right), (top, bottom) = (
            (min(int(start * size / whole), size - 1), min(math.ceil((start + length) * size / whole), size))
            for start, length, size, whole in ((x, width, shape[1], columns), (y, height, shape[0], rows))
        )
        found[name] = left, top, right - left, bottom - top
    return found


def cropped(picture: Picture, box: Box) -> Picture:
    x, y, width, height = box
    return picture[y : y + height, x : x + width]


class Motion:
    """Compares with the picture at the last movement, so that slow changes add up."""

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._moved = self._looked = -math.inf

    def worth_a_look(self, picture: Picture, clock: float) -> bool:
        """True while things move, for a moment after so that events settle, and now and then anyway."""
        sampled = cv2.resize(picture, (4 * CELLS, 4 * CELLS), interpolation=cv2.INTER_NEAREST)
        cells = cv2.resize(sampled, (CELLS, CELLS), interpolation=cv2.INTER_AREA)  # averages the noise away
        if self._reference is None or _changed_cells(cells, self._reference) >= CHANGED_CELLS:
            self._reference, self._moved = cells, clock
        if clock - self._moved > SETTLE_S and clock - self._looked < RECHECK_S:
            return False
        self._looked = clock
        return True


def _changed_cells(cells: np.ndarray, reference: np.ndarray) -> int:
    calm = cv2.inRange(cv2.absdiff(cells, reference), np.zeros(3), np.full(3, float(CHANGED_LEVELS)))
    return CELLS**2 - cv2.countNonZero(calm)
