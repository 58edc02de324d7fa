"""How slow the machine has lately been, and what that means for the time of a round."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

SAMPLE_MS = 25  # of work, unless a round is shorter: less would show the system's time slices, not its speed
WINDOW = 90  # samples
# The evidence for a shift up: a second of samples, at least ten. Where they are rare, three will do.
RECENT_S, RECENT_SAMPLES = 1.0, 10
RARE_S, RARE_SAMPLES = 1.8, 3
USUAL_SPREAD = 0.08  # assumed until there are samples enough to show another
AVERAGED_UP_TO = 6  # samples of one round; a slow spell lasts through more than that
KEEPS_UP_TO = 0.9  # of the time between a camera's frames


class SlowdownEstimate(NamedTuple):
    mean: float  # of the slow-down's logarithm
    spread: float
    host_ms: float  # for each crop

    def factor(self, spreads: float) -> float:
        return math.exp(self.mean + spreads * self.spread)


IDLE = SlowdownEstimate(0, 0, 0)


class Work(NamedTuple):
    """A round: one frame of every camera."""

    graphs_ms: Sequence[float]  # on each rung, as it was timed
    crops: int = 1
    other_ms: float = 0  # that no gear changes, such as looking for motion
    interval_ms: float = 0  # between a live camera's frames, where every one is wanted

    def round_ms(self, rung: int, estimate: SlowdownEstimate, spreads: float = 0) -> float:
        return self.graphs_ms[rung] * estimate.factor(spreads) + self.crops * estimate.host_ms + self.other_ms

    def answer_ms(self, rung: int, estimate: SlowdownEstimate, spreads: float) -> float:
        """Where a round outlasts the time between frames, the newest one has waited up to that long."""
        waits = self.round_ms(rung, estimate) > KEEPS_UP_TO * self.interval_ms
        # A round varies less than its samples do, but not as little as if they were unrelated.
        spreads /= min(self.samples(rung), AVERAGED_UP_TO) ** 0.25
        return self.round_ms(rung, estimate, spreads) + waits * self.interval_ms

    def samples(self, rung: int) -> float:
        return max(min(self.crops, self.graphs_ms[rung] / SAMPLE_MS), 1)


class Sample(NamedTuple):
    time: float
    log_factor: float
    host_ms: float


class Samples:
    def __init__(self) -> None:
        self._all: deque[Sample] = deque(maxlen=WINDOW)

    @property
    def are_full(self) -> bool:
        return len(self._all) == WINDOW

    @property
    def are_enough(self) -> bool:
        count = len(self._all)
        return count >= RECENT_SAMPLES or (count >= RARE_SAMPLES and self._within(RARE_S) < count)

    def add(self, sample: Sample) -> None:
        self._all.append(sample)

    def whole(self) -> SlowdownEstimate:
        return _estimate_of(self._all)

    def recent(self) -> SlowdownEstimate:
        return _estimate_of(list(islice(reversed(self._all), self._recent_count())))

    def second_slowest(self) -> SlowdownEstimate:
        *_, sample = sorted(self._all, key=lambda sample: -sample.log_factor)[:2]
        return SlowdownEstimate(sample.log_factor, 0, sample.host_ms)

    def keep_last(self, count: int) -> None:
        while len(self._all) > count:
            self._all.popleft()

    def keep_recent(self) -> None:
        self.keep_last(self._recent_count())

    def _recent_count(self) -> int:
        return max(self._within(RECENT_S), min(self._within(RARE_S), RECENT_SAMPLES), RARE_SAMPLES)

    def _within(self, seconds: float) -> int:
        since = self._all[-1].time - seconds if self._all else 0
        return sum(sample.time >= since for sample in self._all)


def _estimate_of(samples: Sequence[Sample]) -> SlowdownEstimate:
    """From medians and quantiles, so that stray samples count for nothing."""
    factors = sorted(sample.log_factor for sample in samples)
    count = len(samples)
    if count < 2:
        return IDLE
    spread = (factors[min(int(0.84 * count), count - 2)] - factors[int(0.16 * count)]) / 2
    spread = spread if count >= RECENT_SAMPLES else max(spread, USUAL_SPREAD)
    return SlowdownEstimate(
        factors[count // 2], spread, sorted(sample.host_ms for sample in samples)[count // 2]
    )
