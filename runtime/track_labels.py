"""A classifier's answer for a track: steadied over its looks, until it is sure."""

import math
from collections import Counter, deque

from msgspec import structs

from ..core import Box
from .types import BEST, Result

LOOKS = 16  # that are remembered
SURE_LOOKS, SURE_SCORE = 4, 0.8
LOOK_EVERY_S = 0.15  # since frames that are closer show the same
DOUBTFUL_EVERY_S = 1.0  # once all those looks have not made it sure
CLOSER = 4  # times the area, from which an object deserves new looks
PART_SEEN = 0.25  # the weight of a look at an object that the frame cuts off


class TrackLabel:
    def __init__(self) -> None:
        self.answer: Result | None = None
        self._looks = deque[tuple[Result, float]](maxlen=LOOKS)  # with their weights
        self._asked = -math.inf
        self._sure_at: float | None = None  # the area that it had then

    def wants_a_look(self, box: Box, clock: float) -> bool:
        """Saying yes counts as asking."""
        if self._sure_at and box.width * box.height > CLOSER * self._sure_at:
            self._sure_at = None
            self._looks = deque([self._looks[-1]], LOOKS)
        wait_s = LOOK_EVERY_S if len(self._looks) < LOOKS else DOUBTFUL_EVERY_S
        if self._sure_at or abs(clock - self._asked) < wait_s:
            return False
        self._asked = clock
        return True

    def add(self, result: Result, box: Box, is_whole: bool) -> None:
        """The looks vote, and no mean decides, so that a threshold's answer counts as it is."""
        self._looks.append((result, 1 if is_whole else PART_SEEN))
        votes = Counter[object]()
        scores = Counter[str]()
        for look, weight in self._looks:
            votes[_verdict(look)] += weight * max(look.score, 0.5)  # pyright: ignore
            scores.update({label: weight * score for label, score in look.top})  # pyright: ignore
        [(verdict, _)] = votes.most_common(1)
        total = sum(weight for _, weight in self._looks)
        newest = next(look for look, _ in reversed(self._looks) if _verdict(look) == verdict)
        first = dict.fromkeys([newest.label, *(newest.labels or ())])
        others = [label for label, _ in scores.most_common(BEST) if label not in first]
        top = [(label, scores[label] / total) for label in [*first, *others][: max(BEST, len(first))]]
        self.answer = structs.replace(newest, score=top[0][1], top=top)

        last = [*self._looks][-SURE_LOOKS:]
        if (
            sum(weight == 1 and _verdict(look) == verdict and _is_sure(look) for look, weight in last)
            == SURE_LOOKS
        ):
            self._sure_at = box.width * box.height


def _verdict(look: Result) -> object:
    return bool(look.ood), look.label if look.labels is None else frozenset(look.labels)


def _is_sure(look: Result) -> bool:
    """By its own evidence: an adapter makes every repeated answer look sure."""
    if look.labels is not None:
        return not look.ood and all(max(score, 1 - score) >= SURE_SCORE for _, score in look.top)
    return not look.ood and look.raw_index == look.index and (look.raw_score or 0) >= SURE_SCORE
