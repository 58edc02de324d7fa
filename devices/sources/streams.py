"""What sources give: frames that belong together, and news of when they stop."""

import os
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ...core import Box
from ..camera_config import CameraConfig
from ..vision import HeatMap, Picture, ViewChange
from .cameras import Camera


class Source(NamedTuple):
    """As the user gave it."""

    address: str | os.PathLike[str] | int
    config: CameraConfig = CameraConfig()
    name: str | None = None


class Stream(NamedTuple):
    name: str  # holds no secret
    origin: Camera | Path | list[Path]  # a camera, a video, or still images
    config: CameraConfig
    live: bool  # its frames do not wait
    is_named: bool = False  # by the user, and not after its files
    start: float | None = None  # the Unix time of a video's first frame, where the user gave it
    interval_s: float | None = None  # that is usual between its photos, where their times were read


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
    box: Box | None = None  # where another program cut this picture from its camera's frame
    epoch: float = 0  # the Unix time at which its video began
    heat_maps: dict[object, HeatMap] = field(default_factory=dict)  # that an inspector made of it, by place

    def full_shape(self, rotate: int) -> tuple[int, ...]:
        """What regions are drawn on. Its picture must be turned already."""
        if not self.full_size:
            return self.picture.shape
        return self.full_size if rotate % 180 else self.full_size[::-1]

    def in_full_size(self, box: Box) -> Box:
        """A box of its picture, in the camera's own pixels."""
        scale = max(self.full_size) / max(self.picture.shape[:2]) if self.full_size else 1
        return Box(*(round(scale * number) for number in box))

    @property
    def unix_time(self) -> float:
        return self.epoch + self.time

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
