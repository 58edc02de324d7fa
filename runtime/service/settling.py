"""The events of one tracked object, whose few pictures come seconds apart."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple

from msgspec import structs

from ...bundle.manifest import UNTAUGHT
from ..messages import CropResult
from ..result import BACKGROUND, BEST, NONE, UNKNOWN, Result
from .events import Event, Rules, Snapshot

CLEAR_SCORE, CLEAR_LEAD = 0.8, 4  # or this many times the runner-up's score
FADING = 0.8  # of the earlier pictures' weight, with each new one
QUICK_LABELS = 2  # after which only a clear mean starts another, so that two objects cannot take turns
SAY_NOTHING = {BACKGROUND, NONE, UNTAUGHT}


class _Vote(NamedTuple):
    label: str
    score: float
    crop: CropResult


class _Mean:
    """Of an object's scores. `stream` must first learn how long labels last, which takes more pictures."""

    def __init__(self) -> None:
        self._sums, self._weight = Counter[str](), 0.0
        self._clear: str | None = None  # the label of the last picture, if it was
        self.has_jumped = False  # two clear pictures show that the track has passed to another object

    def add(self, result: Result, may_jump: bool) -> Result:
        self.has_jumped = False
        if result.ood or result.label != max(result.top, key=lambda each: each[1])[0]:  # an operating point's
            return result
        before, self._clear = self._clear, result.label if _is_clear(result) else None
        if may_jump and before and before == self._clear:
            self.has_jumped = before != self._sums.most_common(1)[0][0]
        kept = 0 if self.has_jumped else FADING
        earlier = Counter({label: kept * each for label, each in self._sums.most_common(4 * BEST)})
        self._sums, self._weight = earlier + Counter(dict(result.top)), kept * self._weight + 1
        top = [(label, each / self._weight) for label, each in self._sums.most_common(BEST)] or result.top
        index = result.index if top[0][0] == result.label else -1
        return structs.replace(result, label=top[0][0], index=index, score=top[0][1], top=top)


class Settler:
    """A label starts once it is clear, repeated or left standing. One stray picture ends no clear one."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._mean = _Mean()
        self._previous: _Vote | None = None
        self._holding: Snapshot | None = None
        self._end: Event | None = None  # of the event that holds, if it came now
        self._was_clear, self._labels = False, 0  # known ones, so far

    @property
    def started(self) -> list[Event]:
        """And not yet ended."""
        return [self._holding.start] if self._holding else []

    def see(self, crop: CropResult) -> Iterator[Event | Snapshot]:
        if crop.result.label.lower() in SAY_NOTHING and not crop.result.ood:
            return
        is_quick = self._labels < QUICK_LABELS
        crop = crop._replace(result=self._mean.add(crop.result, is_quick))
        previous, sure = self._previous, self.rules.counting(crop.result)
        self._previous = vote = _Vote(*next(iter(sure.items())), crop) if sure else None
        if not vote:
            return
        is_repeated = self._mean.has_jumped or (previous and previous.label == vote.label)
        if self._end and vote.label == self._end.label:
            yield from self._go_on(vote)
        elif (is_repeated and is_quick) or (_is_clear(crop.result) and (is_repeated or not self._was_clear)):
            yield from self._start(vote)

    def let_stand(self) -> Iterator[Event | Snapshot]:
        """No better picture has come."""
        vote, held = self._previous, self._end and self._end.label
        if vote and held in (None, UNKNOWN) and vote.label != held:
            yield from self._start(vote)

    def stop(self) -> Iterator[Event]:
        end, self._holding, self._end = self._end, None, None
        yield from filter(None, [end])

    def _start(self, vote: _Vote) -> Iterator[Event | Snapshot]:
        yield from self.stop()
        (camera, frame, picture, result), self._was_clear = vote.crop, _is_clear(vote.crop.result)
        self._labels += vote.label != UNKNOWN
        start = Event(
            event="start",
            source=camera,
            track=result.track,
            label=vote.label,
            score=vote.score,
            frame=frame.number,
            time=frame.time,
        )
        self._end = structs.replace(start, event="end", duration_s=0.0)
        self._holding = Snapshot(start, datetime.now(timezone.utc), picture, result.model)
        yield start
        yield self._holding

    def _go_on(self, vote: _Vote) -> Iterator[Snapshot]:
        assert self._holding and self._end
        frame, best = vote.crop.frame, self._end.score
        duration_s = round(max(frame.time - self._holding.start.time, 0), 3)
        self._end = structs.replace(
            self._end, score=max(best, vote.score), frame=frame.number, time=frame.time, duration_s=duration_s
        )
        self._was_clear |= _is_clear(vote.crop.result)
        if vote.score > best:
            yield self._holding._replace(picture=vote.crop.picture)


def _is_clear(result: Result) -> bool:
    runner_up = max((score for _, score in result.top[1:]), default=0)
    return not result.ood and result.score >= min(CLEAR_SCORE, CLEAR_LEAD * runner_up)
