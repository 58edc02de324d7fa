"""Which pictures look alike, by their features, so that hundreds can be labelled at once."""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from ..calibration.neighbours import unit_rows

ALIKE_FROM = 0.3  # a cosine, about the middle of all the pictures


def in_order_of_likeness(features: np.ndarray) -> list[int]:
    if len(features) < 3:
        return [*range(len(features))]
    return leaves_list(linkage(_about_their_middle(features), "ward")).tolist()


def most_alike_first(features: np.ndarray, like: list[int]) -> tuple[list[int], int]:
    """Also gives how many look like those rows, themselves included."""
    rows = _about_their_middle(features)
    likeness = (rows @ rows[like].T).max(1)
    likeness[like] = np.inf
    return np.argsort(-likeness, kind="stable").tolist(), int((likeness >= ALIKE_FROM).sum())


def _about_their_middle(features: np.ndarray) -> np.ndarray:
    """What all of a camera's pictures share says nothing of their classes."""
    return unit_rows(features - features.mean(0))
