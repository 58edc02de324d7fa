"""Turning a frame, cutting a crop from it, and how boxes overlap."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...core import Box
from .images import Picture

TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def turned(picture: Picture, degrees: int) -> Picture:
    return cv2.rotate(picture, TURNS[degrees]) if degrees else picture


def cropped(picture: Picture, box: Box | None) -> Picture:
    """A view, which keeps the whole frame in memory."""
    if box is None:
        return picture
    x, y, width, height = box
    return picture[y : y + height, x : x + width]


def intersections(boxes: Sequence[Box], others: Sequence[Box]) -> np.ndarray:
    """The area that each pair shares."""
    own = np.array(boxes, float).reshape(-1, 1, 4)
    theirs = np.array(others, float).reshape(1, -1, 4)
    ends = np.minimum(own[..., :2] + own[..., 2:], theirs[..., :2] + theirs[..., 2:])
    return (ends - np.maximum(own[..., :2], theirs[..., :2])).clip(0).prod(2)


def overlaps(boxes: Sequence[Box], others: Sequence[Box]) -> np.ndarray:
    """Each pair's intersection over union."""
    both = intersections(boxes, others)
    own, theirs = ([box[2] * box[3] for box in each] for each in (boxes, others))
    return both / (np.add.outer(own, theirs) - both)
