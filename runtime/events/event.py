"""What an event is, and which labels count towards one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec

from ...bundle import Bundle
from ...core import GearshiftError
from ...devices.vision import Picture
from ..types import MIN_SCORE, UNKNOWN, Result

DEBOUNCE_S = 0.5


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    event: Literal["start", "end"]
    id: str  # the same for a start and its end
    rule: str | None = None  # of an alert
    source: str
    region: str | None = None
    track: Any = None
    label: str
    score: float  # the best so far; for an unknown, the highest ood_score
    frame: int  # where the label first showed or, at the end, last showed
    time: float
    unix_time: float | None = None  # where `time` counts from the start of a video
    duration_s: float | None = None
    count: int | None = None  # of the regions or tracks with the label, where a rule counts them
    box: tuple[float, float, float, float] | None = None
    model: str
    version: str

    @property
    def moment(self) -> float:
        """Unix time."""
        return self.time if self.unix_time is None else self.unix_time


class Snapshot(NamedTuple):
    """An event's best picture so far. It replaces any earlier one of that event."""

    start: Event
    began: float  # Unix time
    picture: Picture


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

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise GearshiftError(f"--min-score is from 0 to 1, not {self.min_score:g}.")
        if self.debounce_s is not None and not 0 <= self.debounce_s <= 3600:
            raise GearshiftError(f"--debounce is from 0 to 3600 seconds, not {self.debounce_s:g}.")
        labels = (label for bundle in self.bundles.values() for label in bundle.manifest.labels)
        if strange := self.ignored - {*labels, UNKNOWN}:
            raise GearshiftError(f"Cannot ignore '{min(strange)}': `inspect --json` lists no such label.")

    def labels(self, model: str | None) -> list[str]:
        """Those that can make events."""
        manifest = self.bundles[model].manifest
        labels = [*manifest.labels, UNKNOWN] if manifest.ood_scorer else manifest.labels
        return [label for label in dict.fromkeys(labels) if label not in self.ignored]

    def debounce_for(self, is_photo: bool) -> float:
        """Unless told otherwise, a single photo is enough for an event."""
        if self.debounce_s is not None:
            return self.debounce_s
        return 0 if is_photo else DEBOUNCE_S

    def counting(self, result: Result) -> dict[str, float]:
        """The labels that count towards events, with their scores."""
        if result.ood:
            sure = {UNKNOWN: result.ood_score or 0}
        elif result.labels is not None:
            sure = {label: score for label, score in result.top if score >= self.min_score}
        else:
            recall = self.bundles[result.model].manifest.recall  # its class has a threshold of its own
            is_sure = result.score >= self.min_score or (recall and recall.index == result.index)
            sure = {result.label: result.score} if is_sure else {}
        return {label: score for label, score in sure.items() if label not in self.ignored}
