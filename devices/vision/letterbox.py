"""A frame as a detector wants it, and the detector's boxes back in the frame."""

from typing import NamedTuple

import cv2
import numpy as np

from ...bundle import Framing, Letterbox, Size
from ...core import Box
from .images import Picture
from .resize import resize

GREY = 114


class Placement(NamedTuple):
    """Where a frame lies in a detector's input."""

    size: Size  # of the input
    frame: Size
    left: int
    top: int
    across: float  # the input's pixels for one of the frame's
    down: float

    def box(self, left: float, top: float, right: float, bottom: float) -> Box | None:
        """From corners in fractions of the input. None if hardly any of it is in the frame."""
        rows, columns = self.frame
        x, x_end = (
            min(max((at * self.size[1] - self.left) / self.across, 0), columns) for at in (left, right)
        )
        y, y_end = (min(max((at * self.size[0] - self.top) / self.down, 0), rows) for at in (top, bottom))
        if not (x_end - x > 2 < y_end - y):  # NaN fails too
            return None
        return Box(round(x), round(y), round(x_end) - round(x), round(y_end) - round(y))


def letterbox_into(target: memoryview, picture: Picture, size: Size, kind: Letterbox) -> Placement:
    """YOLO's families train on OpenCV's plain resize, so they get that, and not our antialiased one."""
    image = np.frombuffer(target, np.uint8).reshape(*size, 3)
    rows, columns = frame = picture.shape[:2]
    if kind == "squash":
        image[...] = resize(picture, size, Framing("squash"))
        return Placement(size, frame, 0, 0, size[1] / columns, size[0] / rows)
    scale = min(size[0] / rows, size[1] / columns)
    whole = int if kind == "corner" else round
    height, width = (max(whole(side * scale), 1) for side in frame)
    top, left = (0, 0) if kind == "corner" else ((size[0] - height) // 2, (size[1] - width) // 2)
    image[...] = GREY
    image[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
    return Placement(size, frame, left, top, scale, scale)
