"""A rectangle in a frame, as users write it and as pixels."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple


class Box(NamedTuple):
    """From the top left. Pixels or, where no number reaches 2, fractions of the frame.

    Fractions may overhang the frame, as a detector's do, and no box of a single pixel is meant.
    """

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def of(cls, numbers: Iterable[Any]) -> "Box | None":
        """None unless there are four finite numbers, with a width and a height above zero."""
        try:
            box = cls(*(math.nan if isinstance(each, str) else float(each) for each in numbers))
        except (TypeError, ValueError, OverflowError):
            return None
        return box if math.isfinite(sum(box)) and box.width > 0 and box.height > 0 else None

    @property
    def is_in_fractions(self) -> bool:
        return max(map(abs, self)) < 2

    def lies_within(self, shape: tuple[int, ...]) -> bool:
        rows, columns = self._whole(shape)
        return self.x + self.width <= columns + 1e-9 and self.y + self.height <= rows + 1e-9

    def in_pixels(self, shape: tuple[int, ...], drawn_on: tuple[int, ...]) -> "Box":
        """The whole pixels that it touches in a frame of `shape`; perhaps none."""
        rows, columns = self._whole(drawn_on)
        left, right = _span(self.x, self.width, columns, shape[1])
        top, bottom = _span(self.y, self.height, rows, shape[0])
        return Box(left, top, right - left, bottom - top)

    def _whole(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (1, 1) if self.is_in_fractions else shape[:2]


def _span(start: float, length: float, whole: int, pixels: int) -> tuple[int, int]:
    first, last = (min(max(edge * pixels / whole, 0), pixels) for edge in (start, start + length))
    return int(first), math.ceil(last)
