"""Heat and power limits: how far down the ladder, and then the frame rate, must go to keep them."""

import copy
from collections.abc import Callable, Sequence

from ...devices.telemetry import Reading
from .budget import Budget

COOL_BY_C = 3.0
SPARE_POWER = 0.9
HEAT_SETTLES_S, POWER_SETTLES_S = 5.0, 2.0  # before a step's effect is judged
FIRST_HOLD_S, LONGEST_HOLD_S = 10.0, 300.0
RATE_STEP, RATE_STEPS = 0.7, 10


class Limiter:
    """`level` is the highest rung allowed. Each step below zero lowers the frame rate instead."""

    def __init__(self, budget: Budget, ladder_ms: Sequence[float], clock: Callable[[], float]) -> None:
        self._budget = budget
        self._ladder_ms = ladder_ms
        self._clock = clock
        self.level = self._top = len(ladder_ms) - 1
        self._lowered = self._raised = -LONGEST_HOLD_S + clock()
        self._tight = clock()  # when there last was no room to spare
        self._lowered_at_c = 0.0
        self._hold_s = FIRST_HOLD_S

    @property
    def rate(self) -> float:
        """The share of a live source's frames to run."""
        return RATE_STEP ** max(0, -self.level)

    def under(self, budget: Budget, ladder_ms: Sequence[float]) -> "Limiter":
        """This limiter with other limits and perhaps other rungs. Its ceiling and its waits run on."""
        limiter = copy.copy(self)
        limiter._budget = budget
        limiter._ladder_ms = ladder_ms
        limiter._top = len(ladder_ms) - 1
        if self.level == self._top:
            limiter.level = limiter._top
        elif self.level > 0:
            limiter.level = max(0, sum(ms <= self._ladder_ms[self.level] for ms in ladder_ms) - 1)
        return limiter

    def sense(self, reading: Reading, rung: int) -> str | None:
        """Returns the reason when the level changes. `rung` is the gear that runs now."""
        now = self._clock()
        budget = self._budget
        celsius, watts = reading.hottest_c, reading.watts
        too_hot_c = celsius - budget.max_temp if budget.max_temp and celsius is not None else -COOL_BY_C
        power = watts / budget.max_watts if budget.max_watts and watts is not None else 0
        blind = (budget.max_temp and celsius is None) or (budget.max_watts and watts is None)
        if blind or too_hot_c > -COOL_BY_C or power > SPARE_POWER:
            self._tight = now

        since = now - self._lowered
        if power > 1 and since >= POWER_SETTLES_S:
            return self._lower(now, rung, f"{watts:.1f} W is over the limit of {budget.max_watts:g}")
        # Heat lags, so a temperature that is already falling is left to fall.
        if too_hot_c > 0 and since >= HEAT_SETTLES_S:
            falling = too_hot_c < self._lowered_at_c - 0.2
            self._lowered_at_c = too_hot_c
            if not falling:
                return self._lower(now, rung, f"{celsius:.1f} C is over the limit of {budget.max_temp:g}")
            self._lowered = now
        if self.level < self._top and now - self._tight >= self._hold_s:
            if self._raised > self._lowered:  # the last step up held
                self._hold_s = FIRST_HOLD_S
            self.level += 1
            self._raised = self._tight = now
            self._lowered_at_c = 0
            return "there is room under the limit"
        return None

    def _lower(self, now: float, rung: int, reason: str) -> str | None:
        if self._raised > self._lowered:  # the last step up was one too many
            self._hold_s = min(3 * self._hold_s, LONGEST_HOLD_S)
        self._lowered = now
        if self.level <= -RATE_STEPS:
            return None
        self.level = min(self.level, rung) - 1
        return reason
