"""How a source's frames are turned and cut, and what a run needs of them. It needs no OpenCV."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core import Box, GearshiftError
from .tracking import MOTION, Tracking

MAX_REGIONS = 256
JUDGE = ("parts", "triggers", "frames")
TRACKS_AT_FIRST = 2  # to be ready for; any more than one run in batches
LEAST_FRAME = 640  # pixels along a shrunk frame, for the preview
WORTH_SHRINKING = 0.8


class Region(NamedTuple):
    box: Box  # in the turned frame
    model: str | None = None  # where it differs from its camera's


@dataclass(frozen=True)
class CameraConfig:
    regions: Mapping[str, Region] = field(default_factory=dict)
    rotate: int = 0  # clockwise
    capture_size: str | None = None
    motion: bool = False
    model: str | None = None
    moving: bool = False  # so it has no usual view to lose
    tracking: Tracking | None = None
    judge: str = JUDGE[0]  # what an inspector gives a verdict on
    formerly: tuple[str, ...] = ()  # names of the camera, whose history is its own

    def __post_init__(self) -> None:
        if self.judge not in JUDGE:
            raise GearshiftError(f"--judge takes {', '.join(JUDGE)}, not {self.judge!r}.")
        if self.rotate not in (0, 90, 180, 270):
            raise GearshiftError(f"--rotate takes 0, 90, 180 or 270 degrees clockwise, not {self.rotate!r}.")
        if self.capture_size is not None and not self.capture:
            raise GearshiftError(
                f"--capture-size is WIDTHxHEIGHT, such as 1280x720, not {self.capture_size!r}."
            )
        if len(self.regions) > MAX_REGIONS:
            raise GearshiftError(
                f"A camera takes up to {MAX_REGIONS} regions, not {len(self.regions)}. "
                "Share them out between two cameras with the same source."
            )

    @property
    def capture(self) -> tuple[int, int] | None:
        """The width and height to ask a camera for."""
        found = re.fullmatch(r"([1-9]\d{1,3}) ?[xX] ?([1-9]\d{1,3})", str(self.capture_size))
        return found and (int(found[1]), int(found[2]))

    @property
    def parts(self) -> list[str | None]:
        """What gets an answer: each region by its name, or None for the whole frame."""
        return [*self.regions] or [None]

    def model_of(self, part: str | None) -> str | None:
        return (part and self.regions[part].model) or self.model

    def crops_by_model(self) -> Counter[str | None]:
        if not (tracking := self.tracking):
            return Counter(map(self.model_of, self.parts))
        crops = Counter({self.model: TRACKS_AT_FIRST} if tracking.classifies else {})
        return crops + Counter([] if tracking.detector == MOTION else [tracking.detector])

    def labelled_by(self, part: str | None) -> str | None:
        """The model whose labels its results have."""
        tracking = self.tracking
        return tracking.detector if tracking and not tracking.classifies else self.model_of(part)

    def boxes(self, source: str, shape: tuple[int, ...], drawn_on: tuple[int, ...]) -> dict[str, Box]:
        """The regions in a turned frame of `shape`. Pixels are those of the frame they were `drawn_on`."""
        found = {name: region.box.in_pixels(shape, drawn_on) for name, region in self.regions.items()}
        for name, region in self.regions.items():
            if not (region.box.lies_within(drawn_on) and found[name].width and found[name].height):
                raise GearshiftError(
                    f"The region '{name}' reaches outside {source}, which is {drawn_on[1]}x{drawn_on[0]}. "
                    "Regions are X,Y,W,H from the top left, after --rotate."
                )
        return found


class Demand(NamedTuple):
    """What a run needs of a camera's frames."""

    config: CameraConfig = CameraConfig()
    side: int = 0  # pixels across a crop, for the largest gear
    fps: float | None = None
    share: float = 1  # of the frames, that a limit on heat or power allows
    busy_s: float = 0  # the time that one frame of every camera takes, under such a limit
    unbroken: frozenset[str] = frozenset()  # the streams whose frames queue, since a gap would hide a part

    def interval_s(self, source_fps: float) -> float:
        """The least time between the frames that are taken."""
        capped_s = 1 / self.fps if self.fps else 0
        return capped_s if self.share == 1 else max(capped_s, 1 / source_fps, self.busy_s) / self.share

    def least_size(self, full: tuple[int, int]) -> tuple[int, int]:
        """The width and height, before turning, at which every crop still has those pixels."""
        shape = full if self.config.rotate % 180 else full[::-1]
        boxes = [region.box.in_pixels(shape, shape) for region in self.config.regions.values()]
        narrowest = min((min(box.width, box.height) for box in boxes), default=min(full))
        scale = max(self.side / max(narrowest, 1), LEAST_FRAME / max(full))
        tracking = self.config.tracking
        if scale > WORTH_SHRINKING or (tracking and tracking.detector != self.config.model):  # small crops
            return full
        return 4 * math.ceil(scale * full[0] / 4), 2 * math.ceil(scale * full[1] / 2)
