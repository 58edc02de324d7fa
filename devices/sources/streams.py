"""What sources give: frames that belong together, and word of when they stop."""

import os
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ...core.box import Box
from ..pixels import Picture, TamperDetector, ViewChange
from ..view import View
from .cameras import Camera


class Source(NamedTuple):
    """As the user gave it."""

    address: str | os.PathLike[str] | int
    view: View = View()
    name: str | None = None


@dataclass(frozen=True)
class Stream:
    name: str  # holds no secret
    origin: Camera | Path | list[Path] | None  # a camera, a video, still images, or another program
    view: View
    live: bool  # its frames do not wait


@dataclass(frozen=True)
class Frame:
    picture: Picture
    source: str
    number: int  # its place among its stream's frames, dropped ones included
    time: float  # seconds into a video file; otherwise Unix time
    clock: float  # seconds that never jump, for intervals within one stream
    still: bool = False
    fps: float = 30  # of its source
    captured: float | None = None  # the monotonic time, if it is live
    due: float | None = None  # when this frame, or one that it replaced, began to wait
    dropped: int = 0  # by its stream, so far
    taken: float | None = None  # a photo's own time
    view_change: ViewChange | None = None
    is_in_doubt: bool = False  # its view is lost, or the next frame may show that it is
    full_size: tuple[int, int] | None = None  # the camera's width and height, where decoding may shrink them

    def checked_by(self, detector: TamperDetector, regions: Iterable[Box]) -> "Frame":
        change = detector.see(self.picture, self.scene_time, regions)
        return replace(self, view_change=change, is_in_doubt=True) if detector.is_in_doubt else self

    def full_shape(self, rotate: int) -> tuple[int, ...]:
        """What regions are drawn on. Its picture must be turned already."""
        if not self.full_size:
            return self.picture.shape
        return self.full_size if rotate % 180 else self.full_size[::-1]

    @property
    def scene_time(self) -> float:
        """Seconds in front of the camera, which for photos may be hours apart."""
        return self.clock if self.taken is None else self.taken


class Offline(NamedTuple):
    reason: str  # a sentence or two, with no secret


Status = Literal["online", "offline", "ended"]
Frames = Generator[Frame, None, None]
# Asked with a frame's clock and its source's rate, before the work of making it a picture.
Wanted = Callable[[float, float], bool]
