"""Comparing boxes: two gears' for the same pictures, or a run's with the truth."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..bundle import Letterbox, Size
from ..devices.tracking import SURE_SCORE
from ..devices.vision import Detection, Picture, letterbox_into, overlaps

SAME_BOX = 0.5  # intersection over union
LENIENT_SCORE = 0.3  # a box that a near tie took below the sure score is still there


def letterboxed(picture: Picture, size: Size, kind: Letterbox) -> np.ndarray:
    """A gear's input, [1, H, W, 3]."""
    image = np.empty((1, *size, 3), np.uint8)
    letterbox_into(image.data, picture, size, kind)
    return image


def box_agreement(pairs: Iterable[tuple[Sequence[Detection], Sequence[Detection]]]) -> tuple[float, int]:
    """Of the sure boxes of both, the share that the other has too; and how many there are."""
    shared = []
    for pair in pairs:
        for own, theirs in (pair, pair[::-1]):
            for sure in (each for each in own if each.score >= SURE_SCORE):
                alike = [
                    each.box
                    for each in theirs
                    if each.class_id == sure.class_id and each.score >= LENIENT_SCORE
                ]
                shared.append(overlaps([sure.box], alike).max(initial=0) >= SAME_BOX)
    return round(float(np.mean(shared or [1])), 6), len(shared)
