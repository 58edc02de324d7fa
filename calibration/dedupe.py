"""Telling near copies by their pixels, so that the verdict holds for every model."""

import cv2
import numpy as np

from ..devices.vision import Picture, in_cells, lacks_colour

CELLS = 12  # along each side
LEVELS = 20  # near copies differ by no more in any cell
DETAIL_LEVELS, BEYOND_NOISE = 20, 12  # the second in mean changes
GLANCE = slice(None, None, 23)  # a few cells, which rule most pictures out

Look = np.ndarray


def look_of(picture: Picture) -> Look:
    cells = in_cells(picture, CELLS, samples=8)
    return np.append(cells, np.uint8(255 * lacks_colour(picture)))  # the night is no copy of the day


def small_changes(picture: Picture, other: Picture) -> np.ndarray:
    """For each cell, whether something in it changed by more than noise does, such as a lamp."""
    if picture.shape != other.shape:
        return np.zeros((CELLS, CELLS), bool)
    change = cv2.absdiff(cv2.blur(picture, (2, 2)), cv2.blur(other, (2, 2)))
    least = max(DETAIL_LEVELS, BEYOND_NOISE * max(cv2.mean(change)))
    rows, columns = np.divmod(np.flatnonzero(change > least) // 3, picture.shape[1])
    changed = np.zeros((CELLS, CELLS), bool)
    changed[rows * CELLS // picture.shape[0], columns * CELLS // picture.shape[1]] = True
    return changed


def difference(looks: np.ndarray, look: Look) -> np.ndarray:
    return (np.maximum(looks, look) - np.minimum(looks, look)).max(-1)


class Looks:
    """Up to `most` pictures, no two of them near copies."""

    def __init__(self, most: int) -> None:
        self._rows = np.empty((most, 3 * CELLS**2 + 1), np.uint8)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, look: Look) -> int:
        """Its place, or that of the earlier one that it copies."""
        rows = self._rows[: self._count]
        near = np.flatnonzero(difference(rows[:, GLANCE], look[GLANCE]) <= LEVELS)
        if len(copies := near[difference(rows[near], look) <= LEVELS]):
            return int(copies[0])
        self._rows[self._count] = look
        self._count = self._count + 1
        return self._count - 1
