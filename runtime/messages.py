"""What watching cameras gives rise to. Outputs choose among these, `Pace`, results and events."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.box import Box
from ..devices.pixels import Picture, ViewChange
from ..devices.sources import Frame, Status, Stream
from .governing.overload import Pace
from .result import Result


class Cameras(NamedTuple):
    """Those that there are, after a reload."""

    streams: Sequence[Stream]
    outdated: set[tuple[str, str | None]]  # each camera's regions that have gone or changed


class CameraStatus(NamedTuple):
    camera: str
    status: Status
    reason: str | None = None  # why it is offline
    view_change: ViewChange | None = None

    @classmethod
    def connecting(cls, camera: str) -> "CameraStatus":
        return cls(camera, "offline", "It is still connecting.")

    def fields(self) -> dict[str, str | None]:
        return {"status": self.status, "reason": self.reason, "view_change": self.view_change}


class CameraFrame(NamedTuple):
    """A whole frame, turned. It follows the results of its crops."""

    camera: str
    frame: Frame
    regions: dict[str, Box]
    skipped: list[str | None]  # the regions, or None for the frame, in which nothing moved


class CropResult(NamedTuple):
    camera: str
    frame: Frame
    picture: Picture
    result: Result


Message = Cameras | CameraStatus | CameraFrame | CropResult | Pace
