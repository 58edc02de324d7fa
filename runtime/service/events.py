"""From thirty answers a second to one record when a label starts and one when it ends."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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
LINGER = 4  # a label must be gone this many times as long as it took to start


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    event: Literal["start", "end"]
    source: str
    region: str | None = None
    label: str
    score: float  # the best so far; for an unknown, the highest ood_score
    frame: int  # where the label first showed or, at the end, last showed
    time: float
    duration_s: float | None = None


class Snapshot(NamedTuple):
    event: Event
    picture: Picture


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

    def mark(self, result: Result, frame: Frame) -> "_Mark":
        label, score = (UNKNOWN, result.ood_score or 0) if result.ood else (result.label, result.score)
        is_sure = result.ood or score >= self.min_score or (result.model, result.index) in self.watched
        counts = is_sure and label not in self.ignored
        return _Mark(label if counts else None, score, frame.number, frame.time, frame.clock)


class _Mark(NamedTuple):
    label: str | None
    score: float
    frame: int
    time: float
    clock: float


class Tracker:
    """Follows one region of one camera, in which one label holds at a time."""

    def __init__(self, rules: Rules, camera: str, region: str | None) -> None:
        self.rules, self._camera, self._region = rules, camera, region
        self.started: Event | None = None  # and not yet ended
        self._recent: deque[_Mark] = deque()
        self._counts = Counter[str | None]()
        self._span: tuple[_Mark, _Mark] | None = None  # the first and last frames of the label that holds
        self._best: tuple[float, Picture] | None = None
        self._last: Result | None = None
        self._misses = 0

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
        self._recent.clear()
        self._counts.clear()
        return self._end()

    def _follow(self, result: Result, frame: Frame, picture: Picture) -> Iterator[Event | Snapshot]:
        mark, debounce_s = self.rules.mark(result, frame), self.rules.debounce_for(frame)
        self._remember(mark, debounce_s)
        if not self._span or mark.label != self._span[0].label:
            self._misses += 1
            if self._takes_over(mark, debounce_s):
                yield from self._end()
                first = next(each for each in self._recent if each.label == mark.label)
                self._span, self.started = (first, mark), self._event("start", first, mark.score)
                yield self.started
            # One stray frame ends nothing, however far apart frames are.
            elif self._span and self._misses > 1 and mark.clock - self._span[1].clock >= LINGER * debounce_s:
                yield from self._end()
        if self._span and mark.label == self._span[0].label:
            self._span, self._misses = (self._span[0], mark), 0
            if not self._best or mark.score > self._best[0]:
                # A region is a view of its frame, and would keep all of it in memory.
                self._best = mark.score, picture.copy() if self._region else picture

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

    def _end(self) -> Iterator[Event | Snapshot]:
        span, best = self._span, self._best
        self._span = self._best = self.started = None
        if span and best:
            event = self._event("end", span[1], best[0], round(span[1].clock - span[0].clock, 3))
            yield event
            yield Snapshot(event, best[1])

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
