"""Which label holds for a tracked object, whose few pictures come seconds apart."""

from collections import Counter
from typing import NamedTuple

from msgspec import structs

from ...bundle import UNTAUGHT
from ..types import BACKGROUND, BEST, NONE, UNKNOWN, Result
from .event import EventSettings, Sighting

CLEAR_SCORE = 0.8
CLEAR_LEAD = 4  # a score that is this many times the runner-up's is clear too
FADING = 0.8  # of the earlier pictures' weight, with each new one
QUICK_LABELS = 2  # after which only a clear mean starts another, so that two objects cannot take turns
SAY_NOTHING = {BACKGROUND, NONE, UNTAUGHT}


class _Vote(NamedTuple):
    label: str
    sighting: Sighting
    is_clear: bool


class _Mean:
    """The fading mean of an object's scores. The `stream` adapter needs more pictures than a track has."""

    def __init__(self) -> None:
        self._sums = Counter[str]()
        self._weight = 0.0
        self._clear: str | None = None  # the label of the last picture, if it was
        self.has_jumped = False  # two clear pictures show that the track has passed to another object

    def add(self, result: Result, may_jump: bool) -> Result:
        self.has_jumped = False
        likeliest, _ = max(result.top, key=lambda each: each[1])
        if result.ood or result.label != likeliest:  # a threshold decided, which a mean must not undo
            return result
        before = self._clear
        self._clear = result.label if _is_clear(result) else None
        if may_jump and before and before == self._clear:
            self.has_jumped = before != self._sums.most_common(1)[0][0]
        kept = 0 if self.has_jumped else FADING
        earlier = Counter({label: kept * each for label, each in self._sums.most_common(4 * BEST)})
        self._sums = earlier + Counter(dict(result.top))
        self._weight = kept * self._weight + 1
        top = [(label, each / self._weight) for label, each in self._sums.most_common(BEST)] or result.top
        index = result.index if top[0][0] == result.label else -1
        return structs.replace(result, label=top[0][0], index=index, score=top[0][1], top=top)


class TrackVoter:
    """A label holds once it is clear, once it is repeated, or once no better picture comes.

    A single stray picture does not replace a label that was clear.
    """

    patience_s = 6.0  # Frigate itself waits up to 5 s for a better picture

    def __init__(self) -> None:
        self.holding: dict[str, Sighting] = {}
        self._mean = _Mean()
        self._vote: _Vote | None = None  # of the last picture
        self._was_clear = False  # the label that holds
        self._labels = 0  # known ones, so far

    def see(self, result: Result, sighting: Sighting, settings: EventSettings) -> dict[str, float] | None:
        if result.label.lower() in SAY_NOTHING and not result.ood:
            return None
        is_quick = self._labels < QUICK_LABELS
        mean = self._mean.add(result, is_quick)
        scores = settings.counting(mean)
        previous = self._vote
        self._vote = None
        if not scores:
            return {}
        label = next(iter(scores))
        self._vote = vote = _Vote(label, sighting, _is_clear(mean))
        is_repeated = self._mean.has_jumped or (previous and previous.label == label)
        if label in self.holding:
            self._was_clear |= vote.is_clear
        elif (is_repeated and is_quick) or (vote.is_clear and (is_repeated or not self._was_clear)):
            self._hold(vote)
        return {label: scores[label]}

    def settle(self) -> None:
        """No better picture has come, so a doubtful vote stands, unless a known label holds."""
        if self._vote and self._vote.label not in self.holding and self.holding.keys() <= {UNKNOWN}:
            self._hold(self._vote)

    def _hold(self, vote: _Vote) -> None:
        self.holding = {vote.label: vote.sighting}
        self._was_clear = vote.is_clear
        self._labels += vote.label != UNKNOWN


def _is_clear(result: Result) -> bool:
    runner_up = max((score for _, score in result.top[1:]), default=0)
    return not result.ood and result.score >= min(CLEAR_SCORE, CLEAR_LEAD * runner_up)
