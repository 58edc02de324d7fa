"""A bounded bank of known features, for scoring a frame by its distance to the nearest of them."""

from typing import NamedTuple

import numpy as np

ROWS = 1024  # every frame reads the whole bank
NEIGHBOURS = 3
# Removing all of the mean tells similar classes apart best, but lets textures pass for known.
CENTRING = 0.7


class Bank(NamedTuple):
    """A row is unit(unit(features) - centre)."""

    centre: np.ndarray
    rows: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        """These match the scores of `knn_graph`."""
        cosines = unit_rows(unit_rows(features) - self.centre) @ self.rows.T
        return 1 - np.sort(cosines, axis=1)[:, -NEIGHBOURS:].mean(1)


def fill_bank(features: np.ndarray) -> Bank:
    unit = unit_rows(features)
    centre = CENTRING * unit.mean(0)
    rows = unit_rows(unit - centre)
    return Bank(centre, rows if len(rows) <= ROWS else rows[_spread_out(rows)])


def _spread_out(rows: np.ndarray) -> list[int]:
    """Each next row is the furthest from those chosen, so near copies go and rare scenes stay."""
    chosen = [0]
    likeness = np.full(len(rows), -np.inf)
    while len(chosen) < ROWS:
        likeness = np.maximum(likeness, rows @ rows[chosen[-1]])
        chosen.append(int(likeness.argmin()))
    return chosen


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
