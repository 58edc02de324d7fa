"""What an event is, and which labels count towards one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from ...bundle import ANOMALY, Bundle
from ...core import GearshiftError
from ...devices.camera_config import CameraConfig
from ...devices.tracking import MOTION
from ..types import MIN_SCORE, UNJUDGED, UNKNOWN, Result

if TYPE_CHECKING:
    from ...devices.vision import HeatMap, Picture

DEBOUNCE_S = 0.5


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    event: Literal["start", "end", "cross", "verdict"]
    id: str  # the same for a start and its end
    rule: str | None = None  # of an alert
    source: str
    region: str | None = None
    zone: str | None = None  # of a stay
    line: str | None = None  # of a crossing
    direction: Literal["in", "out"] | None = None
    track: Any = None
    label: str
    object: str | None = None  # the detector's label, where a classifier follows it
    score: float  # the best so far; for an unknown, the highest ood_score
    frame: int  # where the label first showed or, at the end, last showed
    time: float
    unix_time: float | None = None  # where `time` counts from the start of a video
    duration_s: float | None = None
    count: int | None = None  # of the regions or tracks with the label, where a rule counts them
    box: tuple[float, float, float, float] | None = None
    trigger: str | None = None  # of a verdict: its sender's name for the part
    ood_score: float | None = None  # of a verdict: above 1 is a reject
    spot: tuple[float, float, float, float] | None = None
    model: str
    version: str

    @property
    def part(self) -> str | None:
        """The region, zone or line that it happened in."""
        return self.region or self.zone or self.line

    @property
    def moment(self) -> float:
        """Unix time."""
        return self.time if self.unix_time is None else self.unix_time


class Snapshot(NamedTuple):
    """An event's best picture so far. It replaces any earlier one of that event."""

    start: Event
    began: float  # Unix time
    picture: "Picture"
    heat: "HeatMap | None" = None  # of a part that was rejected

    def for_people(self) -> "Picture":
        """With its heat map, which nothing may learn from."""
        return self.heat.painted_on(self.picture) if self.heat else self.picture


class Sighting(NamedTuple):
    """Where and when a label showed. It holds no picture, so many can be kept."""

    frame: int
    time: float
    unix_time: float | None
    clock: float
    scene_time: float
    box: tuple[float, float, float, float] | None


@dataclass(frozen=True)
class EventSettings:
    bundles: Mapping[str | None, Bundle]  # by model
    min_score: float = MIN_SCORE
    debounce_s: float | None = None
    ignored: frozenset[str] = frozenset()
    untaught: frozenset[str | None] = frozenset()  # models whose labels mean nothing yet

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise GearshiftError(f"--min-score is from 0 to 1, not {self.min_score:g}.")
        if self.debounce_s is not None and not 0 <= self.debounce_s <= 3600:
            raise GearshiftError(f"--debounce is from 0 to 3600 seconds, not {self.debounce_s:g}.")
        labels = (label for bundle in self.bundles.values() for label in bundle.manifest.labels)
        if any(bundle.manifest.inspector for bundle in self.bundles.values()) and ANOMALY in self.ignored:
            raise GearshiftError(f"Cannot ignore '{ANOMALY}': every part gets its verdict.")
        if strange := self.ignored - {*labels, UNKNOWN, MOTION}:
            raise GearshiftError(f"Cannot ignore '{min(strange)}': `inspect --json` lists no such label.")

    def labels(self, model: str | None) -> list[str]:
        """Those that can make events."""
        manifest = self.bundles[model].manifest
        if manifest.inspector:
            return [*manifest.labels, UNJUDGED]
        labels = [*manifest.labels, UNKNOWN] if manifest.ood_scorer else manifest.labels
        return [label for label in dict.fromkeys(labels) if label not in self.ignored]

    def inspects(self, model: str | None) -> bool:
        """So its events are verdicts, one for each part, and nothing starts or ends."""
        return model in self.bundles and bool(self.bundles[model].manifest.inspector)

    def inspected(self, config: CameraConfig) -> list[str | None]:
        """A camera's regions that get verdicts. None stands for its whole frame, or its tracks."""
        return [part for part in config.parts if self.inspects(config.labelled_by(part))]

    def labels_in(self, config: CameraConfig, part: str | None) -> list[str]:
        """The same for a camera's region, or for its tracks."""
        model = config.labelled_by(part)
        tracking = config.tracking
        if tracking and not tracking.classifies and (tracking.labels or model == MOTION):
            return [label for label in tracking.labels or [MOTION] if label not in self.ignored]
        return self.labels(model) if model in self.bundles else []

    def identity(self, model: str | None) -> tuple[str, str] | None:
        """Its name and version, unless a reload has just removed it."""
        if bundle := self.bundles.get(model):
            return model or bundle.short_name, bundle.version
        return (MOTION, "") if model == MOTION else None

    def debounce_for(self, is_photo: bool) -> float:
        """Unless told otherwise, a single photo is enough for an event."""
        if self.debounce_s is not None:
            return self.debounce_s
        return 0 if is_photo else DEBOUNCE_S

    def counting(self, result: Result) -> dict[str, float]:
        """The labels that count towards events, with their scores."""
        if result.model in self.untaught:
            return {}
        if result.ood:
            sure = {UNKNOWN: result.ood_score or 0}
        elif result.labels is not None:
            sure = {label: score for label, score in result.top if score >= self.min_score}
        else:
            is_sure = result.score >= self.min_score or self._has_its_own_threshold(result)
            sure = {result.label: result.score} if is_sure else {}
        return {label: score for label, score in sure.items() if label not in self.ignored}

    def _has_its_own_threshold(self, result: Result) -> bool:
        """As a detector's boxes and an operating point's class do."""
        if result.model not in self.bundles:  # motion
            return True
        manifest = self.bundles[result.model].manifest
        return manifest.is_detector or bool(manifest.recall and manifest.recall.index == result.index)
