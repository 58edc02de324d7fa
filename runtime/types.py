"""The records on the way from a frame to its results."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ..bundle import Manifest
from ..core import Box
from ..devices.shapes import Shapes

if TYPE_CHECKING:
    from ..devices.sources import Frame, Status
    from ..devices.vision import Picture, ViewChange
    from .triggers import Trigger

UNKNOWN = "unknown"  # the label of an unknown frame's events and snapshots
UNJUDGED = "unjudged"  # the verdict for a part that was not seen whole, or not in time
NONE = "none"  # where no label holds
BACKGROUND = "background"  # the class that some models have for nothing in particular
MIN_SCORE = 0.5  # for a label to count in events, by default
BEST = 5  # labels in `top`
PRESENT_FROM = 0.5  # the score from which a multi-label model's label holds


def labels_of(manifest: Manifest) -> list[str]:
    """Those that a result can have, by index."""
    return [*manifest.labels, UNKNOWN] if manifest.is_one_class else manifest.labels


class Found(NamedTuple):
    """What is known of a track before any classifier has seen it. Boxes are in the camera's pixels."""

    label: str
    class_id: int
    score: float
    box: Box  # where it was last found, which may be some frames ago
    first: Box
    gear: str  # the detector's


class Place(NamedTuple):
    """A part of a frame that a proposer wants classified. By default it is the whole frame."""

    region: str | None = None
    track: Hashable = None
    position: int | None = None  # in a caller's list of boxes that have no tracks
    box: Box | None = None  # in the picture's pixels
    model: str | None = None
    is_still: bool = False  # nothing moved there, so its last answer holds
    found: Found | None = None
    picture: "Picture | None" = None  # of it, where an earlier frame showed it better

    @property
    def is_box(self) -> bool:
        """So it is as large as what is in it."""
        return self.box is not None and self.region is None

    @property
    def key(self) -> "PlaceKey":
        return PlaceKey(self.region, self.track, self.position)

    @property
    def is_whole_frame(self) -> bool:
        return self.box is None and self.track is None


class PlaceKey(NamedTuple):
    """What is the same about a place from frame to frame."""

    region: str | None = None
    track: Hashable = None
    position: int | None = None


class StateKey(NamedTuple):
    """Whose adapter state a crop has."""

    owner: object  # the pipeline, since two may read one source; None for a Classifier's calls
    camera: str | None
    place: PlaceKey


class Crop(NamedTuple):
    """The unit of work."""

    frame: "Frame"
    place: Place
    picture: "Picture"
    state: StateKey | None


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One crop's answer."""

    source: str
    frame: int
    time: float  # seconds into a video file; otherwise Unix time
    label: str
    index: int
    score: float
    raw_label: str  # before adaptation
    raw_index: int
    raw_score: float | None = None
    gear: str
    latency_ms: float  # from the crop to its answer; in a batch, its share
    top: list[tuple[str, float]]  # the best few labels with their scores
    region: str | None = None
    age_ms: float | None = None  # since a live frame was captured
    late: bool | None = None  # whether its whole frame missed the deadline; None for a file without one
    ood: bool | None = None  # whether the frame is unknown, where the bundle has an OOD scorer
    ood_score: float | None = None  # larger is stranger
    box: tuple[float, float, float, float] | None = None  # a caller's or a track's, in whole pixels
    track: Any = None
    model: str | None = None  # where a config names its models
    view_change: str | None = None  # of a camera: "moved", "covered", "blurred" or "frozen"
    labels: list[str] | None = None  # of a multi-label model: all that hold, the likeliest first
    object: str | None = None  # the detector's label, where a classifier follows it
    spot: tuple[float, float, float, float] | None = None  # an inspector's strangest place, in the frame

    @property
    def shown_label(self) -> str:
        """An unknown frame's own label is only the nearest class."""
        return UNKNOWN if self.ood and self.spot is None else self.label

    def to_json(self) -> str:
        return msgspec.json.encode(self, enc_hook=str).decode()  # a track may be anything


class FrameResult(NamedTuple):
    camera: str
    frame: "Frame"  # turned
    crops: list[Crop]
    results: list[Result]  # one for each crop
    skipped: list[Crop]  # in which nothing moved
    shapes: Shapes | None = None  # of a camera that tracks, in its pixels
    detector_gear: str | None = None
    detector_ms: float = 0  # which its results share

    @property
    def busy_ms(self) -> float:
        return sum(result.latency_ms for result in self.results) or self.detector_ms


class Proposal(NamedTuple):
    """A frame that is cut into the crops that were proposed, and waits for their results."""

    camera: str
    frame: "Frame"
    crops: list[Crop]
    skipped: list[Crop]

    def answered(self, results: list[Result]) -> FrameResult:
        return FrameResult(self.camera, self.frame, self.crops, results, self.skipped)


class CameraStatus(NamedTuple):
    camera: str
    status: "Status"
    reason: str | None = None  # why it is offline
    view_change: "ViewChange | None" = None

    @classmethod
    def connecting(cls, camera: str) -> "CameraStatus":
        return cls(camera, "offline", "It is still connecting.")

    def fields(self) -> dict[str, str | None]:
        return {"status": self.status, "reason": self.reason, "view_change": self.view_change}


class TrackEnd(NamedTuple):
    camera: str
    track: Hashable


class Verdict(NamedTuple):
    """On one part. Without a result, it could not be judged."""

    camera: str
    place: Place
    frame: "Frame | None"  # in which it was decided
    picture: "Picture | None" = None
    result: Result | None = None
    is_late: bool = False  # for a deadline
    trigger: "Trigger | None" = None
