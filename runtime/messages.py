"""What watching cameras gives rise to. Outputs choose among these, `Pace`, results and events."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from ..bundle.manifest import Manifest
from ..core.box import Box
from ..devices.pixels import Picture, ViewChange
from ..devices.sources import Frame, Status, Stream
from .governing.overload import Pace
from .result import Result


class Cameras(NamedTuple):
    """Those that there are, at the start and after each change."""

    streams: Sequence[Stream]
    outdated: Set[tuple[str, str | None]] = frozenset()  # each camera's regions that have gone or changed
    models: Mapping[str | None, Manifest] = {}
    ignored: Set[str] = frozenset()  # labels
    are_all_known: bool = True  # not until Frigate has listed its own
    fallbacks: Mapping[str, str] = {}  # by bundle, why it runs on the CPU


class CameraStatus(NamedTuple):
    camera: str
    status: Status
    reason: str | None = None  # why it is offline
    view_change: ViewChange | None = None

    @classmethod
    def connecting(cls, camera: str) -> "CameraStatus":
        return cls(camera, "offline", "It is still connecting.")

    @classmethod
    def of_view(cls, camera: str, change: ViewChange | None, is_live: bool) -> "CameraStatus":
        """Of a camera that gives frames."""
        if not change:
            return cls(camera, "online")
        if change == "frozen":
            return cls(
                camera, "offline", "Its picture has frozen, so it makes no events. Restart it.", change
            )
        accept = (
            "If this view is right, accept it in the live view, or run `gearshift accept-view`. " * is_live
        )
        reason = f"It looks {change}, so it makes no events. {accept}For a camera that moves, set --moving."
        return cls(camera, "offline", reason, change)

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


class FrigateCameras(NamedTuple):
    names: Sequence[str] | None  # until it has listed them
    reason: str | None  # why they are offline


class TrackStatus(NamedTuple):
    """No newer picture of a tracked object has come for a while or, where it has `ended`, ever will."""

    camera: str
    track: str
    ended: bool


Message = Cameras | CameraStatus | CameraFrame | CropResult | FrigateCameras | TrackStatus | Pace
