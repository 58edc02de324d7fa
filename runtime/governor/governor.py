"""The governor: from the work asked for and measured times to a gear. It reads no sensor and no real clock.

As in ALERT (arXiv 1911.00119), one slow-down factor and its spread predict every gear from whichever runs.
A round is one frame of every camera. A long round gives several samples, so a shift can still save it.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .slowdown import IDLE, USUAL_SPREAD, Sample, Samples, SlowdownEstimate, Work

LATE = 3  # samples or rounds, to shift down
SUDDEN_WITHIN = 5  # samples; late ones this close together mean that conditions have changed
OCCASIONAL_WITHIN = 90  # rounds
REVIEW_S = 0.2
# Spreads of margin. A gear is entered with more than it takes to stay, or the governor would dither.
ENTER = 2.8
STAY = 1.8
ERRATIC_SPREAD = 0.15
CHANGED = 1.15  # a slow-down that moves by this factor has really moved
# Before a shift up when nothing seems to have changed: after a slow spell, at first, and after a failure.
SHORTEST_WAIT_S = 1.0
FIRST_PATIENCE_S = 2.0
MARGINAL_PATIENCE_S = 20.0
LONGEST_WAIT_S = 120.0
RECOVERY_S = 2.0
FIRST_PROBE_S = 30.0
PROBE_LASTS_S = 0.6
PROBE_SAMPLES = 10


@dataclass(frozen=True)
class Settled:
    """The measurements chose this gear."""


@dataclass(frozen=True)
class Recovering:
    """A slow spell has just ended, and the samples that showed it may still have held some of it."""


@dataclass(frozen=True)
class Hopeful:
    """It shifted up because there seemed to be time, though nothing had changed."""

    left: int


@dataclass(frozen=True)
class Probing:
    """It is trying whether the clock rises for a larger gear."""

    before: SlowdownEstimate


State = Settled | Recovering | Hopeful | Probing


class Shift(NamedTuple):
    rung: int
    reason: str
    state: State = Settled()


class Governor:
    """Rungs run from the fastest gear to the best. Each public method that shifts returns its reason."""

    def __init__(self, work: Work, deadline_ms: float | None, clock: Callable[[], float]) -> None:
        self._work = work
        self._deadline_ms = deadline_ms or math.inf
        self._clock = clock
        self._ceiling = len(work.graphs_ms) - 1
        self._caution = 1.0
        self._samples = Samples()
        self._late_samples: deque[bool] = deque(maxlen=SUDDEN_WITHIN)
        self._late_rounds: deque[bool] = deque(maxlen=OCCASIONAL_WITHIN)
        self._round_share = self._round_ms = self._wait_ms = 0.0
        self._patience_s = FIRST_PATIENCE_S
        self._probe_after_s = FIRST_PROBE_S
        self._shifted = self._reviewed = clock()
        self.state: State = Settled()
        self.rung = self._best(IDLE, 0)

    def observe(self, slow_down: float, host_ms: float, share: float = 1) -> str | None:
        """In a `share` of a round, the graphs took `slow_down` times their usual, and a resize `host_ms`."""
        now = self._clock()
        sample = SlowdownEstimate(math.log(max(slow_down, 1e-6)), 0, host_ms)
        self._samples.add(Sample(now, sample.mean, host_ms))
        if self._count_late(self._work.round_ms(self.rung, sample), share) and self.rung:
            shift = self._suddenly_late() or self._often_late()
            if shift:
                return self._apply(shift)
        if now - self._reviewed < REVIEW_S or not self._samples.are_enough:
            return None
        self._reviewed = now
        if isinstance(self.state, Probing):
            return self._apply(self._judge_probe(self.state))
        whole = self._samples.whole()
        recent = self._samples.recent()
        return self._apply(
            self._too_little_margin(whole, recent)
            or self._faster_again(whole, recent)
            or self._time_to_spare(whole)
            or self._probe_the_clock(whole)
        )

    def plan(self, work: Work) -> str | None:
        """A change of load needs no evidence, so it is followed at once."""
        changed = work.graphs_ms != self._work.graphs_ms
        before = self._work.crops
        self._work = work
        if not changed:
            return None
        estimate = self._samples.recent()
        rung = min(max(self.rung, self._best(estimate, ENTER)), self._best(estimate, STAY))
        return self._apply(Shift(rung, f"the load went from {before} crops to {work.crops}"))

    def expect(self, slower: float, reason: str) -> str | None:
        """The graphs are about to take `slower` times as long."""
        estimate = self._samples.whole()
        estimate = estimate._replace(mean=estimate.mean + math.log(slower))
        self._samples.keep_last(0)
        return self._apply(Shift(min(self.rung, self._best(estimate, STAY)), reason))

    def restrain(self, ceiling: int, caution: float, reason: str) -> str | None:
        """Stay at or below a rung, and plan as if the graphs took `caution` times as long."""
        self._ceiling = ceiling
        self._caution = caution
        return self._apply(Shift(ceiling, reason)) if ceiling < self.rung else None

    def learn_from(self, earlier: "Governor") -> None:
        """Start from the slow-down that a governor with another deadline or ladder has seen."""
        self._samples = earlier._samples
        if self._samples.are_enough:
            self.rung = self._best(self._samples.whole(), STAY)

    def round_ms(self, rung: int) -> float:
        """What a round takes now."""
        return self._work.round_ms(rung, self._samples.recent())

    # The rules, in the order of the table in docs/methods.md.

    def _suddenly_late(self) -> Shift | None:
        if sum(self._late_samples) < LATE:
            return None
        span = len(self._late_samples) - self._late_samples.index(True)
        self._samples.keep_last(span)
        fitting = self._best(self._samples.second_slowest()._replace(spread=USUAL_SPREAD), STAY)
        rung = self.rung - 1 if isinstance(self.state, Probing) else min(self.rung - 1, fitting)
        return self._retreat(rung, f"{LATE} of the last {span} measurements were too slow")

    def _often_late(self) -> Shift | None:
        if sum(self._late_rounds) < LATE:
            return None
        if not isinstance(self.state, Probing):
            self._patience_s = max(self._patience_s, MARGINAL_PATIENCE_S)
        span = len(self._late_rounds) - self._late_rounds.index(True)
        return self._retreat(self.rung - 1, f"{LATE} of the last {span} frames were late")

    def _too_little_margin(self, whole: SlowdownEstimate, recent: SlowdownEstimate) -> Shift | None:
        """A window that spans the end of a slow spell looks erratic, so the recent samples must agree."""
        rung = max(self._best(whole, STAY), self._best(recent, STAY))
        if rung >= self.rung or not self._samples.are_full:
            return None
        return self._retreat(rung, f"frames take {whole.factor(0):.1f}x their usual time")

    def _faster_again(self, whole: SlowdownEstimate, recent: SlowdownEstimate) -> Shift | None:
        faster = recent.factor(1) * max(CHANGED, math.exp(whole.spread)) < whole.factor(1)
        recovering = isinstance(self.state, Recovering) and self._held_s < RECOVERY_S
        if not (faster or recovering) or (rung := self._best(recent, ENTER)) <= self.rung:
            return None
        self._samples.keep_recent()
        self._patience_s = SHORTEST_WAIT_S
        return Shift(rung, "frames are faster again", Recovering())

    def _time_to_spare(self, whole: SlowdownEstimate) -> Shift | None:
        """Erratic times mean a shared processor, which slows a long job more than a short one.

        A try is still cheap where its failure would show, and be undone, within one round.
        """
        rung = self._best(whole, ENTER)
        is_risky = whole.spread > ERRATIC_SPREAD and self._work.samples(rung) < LATE
        if rung <= self.rung or self._held_s < max(self._patience_s, MARGINAL_PATIENCE_S * is_risky):
            return None
        return Shift(rung, "there is time to spare", Hopeful(self.rung))

    def _probe_the_clock(self, whole: SlowdownEstimate) -> Shift | None:
        """A GPU with little to do lowers its clock, so a small gear can make every larger one look slow."""
        if self.rung >= self._ceiling or self._held_s < max(self._probe_after_s, SHORTEST_WAIT_S):
            return None
        if self._caution > 1 or sum(self._late_rounds) >= LATE or self._best(whole, ENTER) > self.rung:
            return None
        if self._work.round_ms(self.rung + 1, IDLE) > self._deadline_ms:  # at any clock
            return None
        self._samples.keep_last(0)
        return Shift(self.rung + 1, "trying whether the clock rises for it", Probing(whole))

    def _judge_probe(self, probe: Probing) -> Shift | None:
        if self._held_s < PROBE_LASTS_S:
            return None
        self._samples.keep_last(PROBE_SAMPLES)  # by these the clock has risen, if it will
        if self._samples.whole().factor(0) * CHANGED > probe.before.factor(0):
            return self._retreat(self.rung - 1, "the clock did not rise")
        self._probe_after_s = 0
        return Shift(self.rung, "")

    def _retreat(self, rung: int, reason: str) -> Shift:
        """Each shift up that comes to nothing makes the next of its kind wait longer."""
        if isinstance(self.state, Probing):
            self._probe_after_s = min(3 * max(self._probe_after_s, SHORTEST_WAIT_S), LONGEST_WAIT_S)
            self._samples.keep_last(0)
        elif isinstance(self.state, Hopeful):
            rung = min(rung, self.state.left)
            self._patience_s = min(max(2 * self._patience_s, MARGINAL_PATIENCE_S), LONGEST_WAIT_S)
        return Shift(rung, reason)

    @property
    def _held_s(self) -> float:
        return self._clock() - self._shifted

    def _count_late(self, round_ms: float, share: float) -> bool:
        """Whether the sample was too slow, or ended a round that was."""
        answer_ms = self._wait_ms + round_ms
        interval_ms = self._work.interval_ms
        # Frames wait ever longer while rounds outlast the time between them, until a newer one takes over.
        self._wait_ms = min(max(self._wait_ms + share * (round_ms - interval_ms), 0), interval_ms)
        self._late_samples.append(late := answer_ms > self._deadline_ms)
        self._round_share = self._round_share + share
        self._round_ms = self._round_ms + share * answer_ms
        if self._round_share > 0.999:
            self._late_rounds.append(self._round_ms / self._round_share > self._deadline_ms)
            self._round_share = self._round_ms = 0.0
            late |= self._late_rounds[-1]
        return late

    def _best(self, estimate: SlowdownEstimate, spreads: float) -> int:
        estimate = estimate._replace(mean=estimate.mean + math.log(self._caution))
        rungs: Sequence[int] = range(self._ceiling, 0, -1)
        return next(
            (at for at in rungs if self._work.answer_ms(at, estimate, spreads) <= self._deadline_ms), 0
        )

    def _apply(self, shift: Shift | None) -> str | None:
        if not shift:
            return None
        self.state = shift.state
        if shift.rung == self.rung:
            return None
        self.rung = shift.rung
        self._shifted = self._clock()
        self._late_samples.clear()
        self._late_rounds.clear()
        self._round_share = self._round_ms = self._wait_ms = 0.0
        return shift.reason
