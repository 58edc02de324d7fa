"""Turning a frame, and cutting a crop from it."""

import cv2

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
