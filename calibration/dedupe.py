"""Near duplicates are found by their pixels, so that the verdict holds for every model."""

import cv2
import numpy as np

from ..devices.vision import Picture, in_cells, lacks_colour

CELLS = 12  # along each side
LEVELS = 20  # near copies differ by no more in any cell
DETAIL_LEVELS = 20  # a small change is greater than this
BEYOND_NOISE = 12  # and than so many times the mean change
PREFILTER = slice(None, None, 23)  # a few cells, which rule most pictures out

Signature = np.ndarray


def signature_of(picture: Picture) -> Signature:
    cells = in_cells(picture, CELLS, samples=8)
    return np.append(cells, np.uint8(255 * lacks_colour(picture)))  # night differs from day


def small_changes(picture: Picture, other: Picture) -> np.ndarray:
    """For each cell, whether something in it changed by more than noise does, such as a lamp."""
    changed = np.zeros((CELLS, CELLS), bool)
    if picture.shape != other.shape:
        return changed
    change = cv2.absdiff(cv2.blur(picture, (2, 2)), cv2.blur(other, (2, 2)))
    least = max(DETAIL_LEVELS, BEYOND_NOISE * max(cv2.mean(change)))
    rows, columns = np.divmod(np.flatnonzero(change > least) // 3, picture.shape[1])
    changed[rows * CELLS // picture.shape[0], columns * CELLS // picture.shape[1]] = True
    return changed


def difference(signatures: np.ndarray, signature: Signature) -> np.ndarray:
    return (np.maximum(signatures, signature) - np.minimum(signatures, signature)).max(-1)


class NearDuplicateIndex:
    """The signatures of up to `most` pictures, no two of them near duplicates."""

    def __init__(self, most: int) -> None:
        self._rows = np.empty((most, 3 * CELLS**2 + 1), np.uint8)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, signature: Signature) -> int:
        """Returns the number of its duplicate group, which is new if no earlier signature is near."""
        rows = self._rows[: self._count]
        near = np.flatnonzero(difference(rows[:, PREFILTER], signature[PREFILTER]) <= LEVELS)
        copies = near[difference(rows[near], signature) <= LEVELS]
        if len(copies):
            return int(copies[0])
        self._rows[self._count] = signature
        self._count += 1
        return len(rows)
