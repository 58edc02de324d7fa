"""Boxes, lines, zones and their captions on a picture."""

import functools
import math
import zlib
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...core import Box
from ..shapes import Point
from .images import Picture

Colour = tuple[int, int, int]  # BGR

COLOURS: list[Colour] = [
    (255, 194, 76),
    (84, 180, 255),
    (139, 221, 111),
    (255, 138, 233),
    (128, 128, 255),
    (210, 227, 94),
]
YELLOW: Colour = (106, 234, 242)
LONGEST_CAPTION = 60


def colour_of(name: object) -> Colour:
    return COLOURS[(name if isinstance(name, int) else zlib.crc32(ascii(name).encode())) % len(COLOURS)]


class Drawing:
    def __init__(self, picture: Picture, scale: float) -> None:
        """It draws on `picture` itself. What it is given is in pixels that are `scale` of the picture's."""
        self._picture = picture
        self._scale = scale
        self._text_size = max(12, round(max(picture.shape) / 55))
        self._thickness = max(1, self._text_size // 7)

    def box(self, box: Box, caption: str, colour: Colour) -> None:
        x, y = self._at(box[:2])
        cv2.rectangle(
            self._picture, (x, y), self._at((box.x + box.width, box.y + box.height)), colour, self._thickness
        )
        self.caption(caption, (x, y - self._text_size - 4), colour)

    def line(self, points: Sequence[Point], caption: str) -> None:
        """With an arrow that points the way in."""
        start, end = map(self._at, points)
        middle = (start[0] + end[0]) // 2, (start[1] + end[1]) // 2
        reach = 2 * self._text_size / max(math.dist(start, end), 1)
        tip = round(middle[0] - reach * (end[1] - start[1])), round(middle[1] + reach * (end[0] - start[0]))
        cv2.line(self._picture, start, end, YELLOW, self._thickness, cv2.LINE_AA)
        cv2.arrowedLine(self._picture, middle, tip, YELLOW, self._thickness, cv2.LINE_AA, tipLength=0.4)
        self.caption(caption, (middle[0] + 4, middle[1] - 2 * self._text_size), YELLOW)

    def zone(self, points: Sequence[Point], caption: str) -> None:
        corners = [*map(self._at, points)]
        cv2.polylines(self._picture, [np.array(corners)], True, YELLOW, self._thickness, cv2.LINE_AA)
        self.caption(caption, min(corners, key=sum), YELLOW)

    def listing(self, lines: Sequence[str]) -> None:
        """In the top left corner."""
        for at, text in enumerate(lines):
            self.caption(text, (0, at * (self._text_size + 4)), (255, 255, 255))

    def caption(self, text: str, corner: tuple[int, int], colour: Colour) -> None:
        rows, columns = self._picture.shape[:2]
        tag = _tag(text[:LONGEST_CAPTION], self._text_size, colour)[:rows, :columns]
        x = min(max(corner[0], 0), columns - tag.shape[1])
        y = min(max(corner[1], 0), rows - tag.shape[0])
        self._picture[y : y + tag.shape[0], x : x + tag.shape[1]] = tag

    def _at(self, point: Sequence[float]) -> tuple[int, int]:
        return round(point[0] * self._scale), round(point[1] * self._scale)


@functools.lru_cache(512)
def _tag(text: str, size: int, colour: Colour) -> Picture:
    font = ImageFont.load_default(size)
    text = " ".join(text.split())
    image = Image.new("RGB", (math.ceil(font.getlength(text)) + 6, size + 4), colour)
    ImageDraw.Draw(image).text((3, 0), text, (0, 0, 0), font)
    return np.asarray(image)
