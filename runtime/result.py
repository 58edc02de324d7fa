"""One crop's answer."""

from typing import Any

import msgspec

from ..bundle.manifest import Manifest

UNKNOWN = "unknown"  # the label of an unknown frame's events and snapshots
NONE = "none"  # where no label holds
BACKGROUND = "background"  # the class that some models have for nothing in particular
BEST = 5  # labels in `top`
PRESENT_FROM = 0.5  # the score from which a multi-label model's label holds


def labels_of(manifest: Manifest) -> list[str]:
    """Those that a result can have, by index."""
    return [*manifest.labels, UNKNOWN] if manifest.is_one_class else manifest.labels


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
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
    ood: bool | None = None  # whether the frame is unknown, where the bundle has a detector
    ood_score: float | None = None  # larger is stranger
    box: tuple[float, float, float, float] | None = None  # a caller's, in whole pixels inside the frame
    track: Any = None
    model: str | None = None  # where a config names its models
    view_change: str | None = None  # of a camera: "moved", "covered", "blurred" or "frozen"
    labels: list[str] | None = None  # of a multi-label model: all that hold, the likeliest first

    def to_json(self) -> str:
        return msgspec.json.encode(self, enc_hook=str).decode()  # a track may be anything
