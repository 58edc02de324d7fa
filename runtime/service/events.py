"""From thirty answers a second to one record when a label starts and one when it ends."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal, NamedTuple

import msgspec

from ...bundle.manifest import Manifest
from ...core.errors import GearshiftError
from ...devices.pixels import Picture, cropped
from ...devices.sources import Frame
from ..messages import CameraFrame, CropResult
from ..result import UNKNOWN, Result

DEBOUNCE_S = 0.5
MAJORITY = 0.7
RETAKE_S = 5.0  # between better pictures of an event that goes on
LINGER = 4  # a label must be gone this many times as long as it took to start


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    event: Literal["start", "end"]
    source: str
    region: str | None = None
    track: str | None = None  # Frigate's id for the object
    label: str
    score: float  # the best so far; for an unknown, the highest ood_score
    frame: int  # where the label first showed or, at the end, last showed
    time: float
    duration_s: float | None = None


class Snapshot(NamedTuple):
    """An event's best picture so far. It replaces any earlier one of that event."""

    start: Event
    began: datetime
    picture: Picture
    model: str | None = None  # of a track, since its camera does not say


@dataclass(frozen=True)
class Rules:
    min_score: float
    debounce_s: float | None
    ignored: frozenset[str]
    watched: frozenset[tuple[str | None, int]] = (
        frozenset()
    )  # classes with a threshold of their own, by model

    @classmethod
    def of(
        cls,
        min_score: float,
        debounce_s: float | None,
        ignore: Sequence[str],
        models: Mapping[str | None, Manifest],
    ) -> "Rules":
        labels = (label for manifest in models.values() for label in manifest.labels)
        if not 0 <= min_score <= 1:
            raise GearshiftError(f"--min-score is from 0 to 1, not {min_score:g}.")
        if debounce_s is not None and not 0 <= debounce_s <= 3600:
            raise GearshiftError(f"--debounce is from 0 to 3600 seconds, not {debounce_s:g}.")
        ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
        if strange := ignored - {*labels, UNKNOWN}:
            raise GearshiftError(f"Cannot ignore '{min(strange)}': `inspect --json` lists no such label.")
        watched = frozenset((name, each.recall.index) for name, each in models.items() if each.recall)
        return cls(min_score, debounce_s, ignored, watched)

    def debounce_for(self, frame: Frame) -> float:
        """Unless told otherwise, a single photo is enough for an event."""
        return self.debounce_s if self.debounce_s is not None else 0 if frame.still else DEBOUNCE_S

    def counting(self, result: Result) -> dict[str, float]:
        """The labels that count towards events, with their scores."""
        if result.ood:
            sure = {UNKNOWN: result.ood_score or 0}
        elif result.labels is not None:
            sure = {label: score for label, score in result.top if score >= self.min_score}
        else:
            is_sure = result.score >= self.min_score or (result.model, result.index) in self.watched
            sure = {result.label: result.score} if is_sure else {}
        return {label: score for label, score in sure.items() if label not in self.ignored}


class _Mark(NamedTuple):
    label: str | None
    score: float
    frame: int
    time: float
    clock: float


class Tracker:
    """The events of one region of one camera."""

    def __init__(self, rules: Rules, camera: str, region: str | None) -> None:
        self.rules, self._camera, self._region = rules, camera, region
        self._lanes: dict[str | None, _Lane] = {}  # a multi-label model has one for each label in sight
        self._last: Result | None = None

    @property
    def started(self) -> list[Event]:
        """And not yet ended."""
        return [lane.started for lane in self._lanes.values() if lane.started]

    def see(self, crop: CropResult) -> Iterator[Event | Snapshot]:
        self._last = crop.result
        return self._follow(crop.result, crop.frame, crop.picture)

    def see_again(self, still: CameraFrame) -> Iterator[Event | Snapshot]:
        """Nothing moved in this frame, so the last answer holds."""
        if self._last:
            picture = cropped(still.frame.picture, still.regions.get(self._region or ""))
            yield from self._follow(self._last, still.frame, picture)

    def stop(self) -> Iterator[Event | Snapshot]:
        """The camera has gone."""
        lanes, self._lanes = self._lanes, {}
        return (message for lane in lanes.values() for message in lane.end())

    def _follow(self, result: Result, frame: Frame, picture: Picture) -> Iterator[Event | Snapshot]:
        if frame.is_in_doubt or result.view_change:
            yield from self.stop() if result.view_change else ()
            self._last = None
            return
        scores, debounce_s = self.rules.counting(result), self.rules.debounce_for(frame)
        shown: dict[str | None, str | None] = (
            {None: next(iter(scores), None)} if result.labels is None else {label: label for label in scores}
        )
        for key in shown:
            if key not in self._lanes:
                self._lanes[key] = _Lane(self._camera, self._region)
        for key, lane in list(self._lanes.items()):
            label = shown.get(key)
            mark = _Mark(label, scores.get(label or "", 0), frame.number, frame.time, frame.clock)
            yield from lane.follow(mark, debounce_s, picture)
            if key not in shown and lane.is_idle():
                del self._lanes[key]


class _Lane:
    """In which one label holds at a time."""

    def __init__(self, camera: str, region: str | None) -> None:
        self._camera, self._region = camera, region
        self.started: Event | None = None  # and not yet ended
        self._recent: deque[_Mark] = deque()
        self._counts = Counter[str | None]()
        self._span: tuple[_Mark, _Mark] | None = None  # the first and last frames of the label that holds
        self._best = -math.inf  # its score
        self._unsent: Snapshot | None = None  # better than the last that went out
        self._began, self._sent = datetime.now(timezone.utc), -math.inf
        self._misses = 0

    def is_idle(self) -> bool:
        return not self.started and self._counts[None] == len(self._recent)

    def follow(self, mark: _Mark, debounce_s: float, picture: Picture) -> Iterator[Event | Snapshot]:
        self._remember(mark, debounce_s)
        if not self._span or mark.label != self._span[0].label:
            self._misses += 1
            if self._takes_over(mark, debounce_s):
                yield from self.end()
                first = next(each for each in self._recent if each.label == mark.label)
                self._span, self.started = (first, mark), self._event("start", first, mark.score)
                self._began = datetime.now(timezone.utc)
                yield self.started
            # One stray frame ends nothing, however far apart frames are.
            elif self._span and self._misses > 1 and mark.clock - self._span[1].clock >= LINGER * debounce_s:
                yield from self.end()
        if self._span and self.started and mark.label == self.started.label:
            self._span, self._misses = (self._span[0], mark), 0
            if self._best == -math.inf or mark.score > self._best:
                # A region is a view of its frame, and would keep all of it in memory.
                kept = picture.copy() if self._region else picture
                self._best, self._unsent = mark.score, Snapshot(self.started, self._began, kept)
        if self._unsent and mark.clock - self._sent >= RETAKE_S:
            yield self._unsent
            self._unsent, self._sent = None, mark.clock

    def _remember(self, mark: _Mark, debounce_s: float) -> None:
        self._recent.append(mark)
        self._counts[mark.label] += 1
        while len(self._recent) > 1 and mark.clock - self._recent[1].clock >= debounce_s:
            self._counts[self._recent.popleft().label] -= 1

    def _takes_over(self, mark: _Mark, debounce_s: float) -> bool:
        long_enough = mark.clock - self._recent[0].clock >= debounce_s
        return (
            mark.label is not None
            and long_enough
            and self._counts[mark.label] >= MAJORITY * len(self._recent)
        )

    def end(self) -> Iterator[Event | Snapshot]:
        span, best, unsent = self._span, self._best, self._unsent
        self._span = self._unsent = self.started = None
        self._best = self._sent = -math.inf
        if span:
            yield self._event("end", span[1], best, round(span[1].clock - span[0].clock, 3))
        if unsent:
            yield unsent

    def _event(
        self, kind: Literal["start", "end"], at: _Mark, score: float, duration_s: float | None = None
    ) -> Event:
        return Event(
            event=kind,
            source=self._camera,
            region=self._region,
            label=at.label or "",
            score=score,
            frame=at.frame,
            time=at.time,
            duration_s=duration_s,
        )
