"""Telling the user when even the fastest gear cannot keep up, and what rate it can do."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ...core import log
from .budget import Budget
from .governor import Governor

LATE_FRAMES, WITHIN_FRAMES = 3, 10
UPDATE_S = 0.5
FIRST_QUIET_S, LONGEST_QUIET_S = 5.0, 600.0  # between lines of the log
NEWSWORTHY = 1.25  # a change of the possible rate


class Pace(NamedTuple):
    overloaded: bool = False
    possible_fps: float | None = None  # for every camera at once, on the fastest gear


class Overload:
    def __init__(self, budget: Budget, governor: Governor, fastest: str, clock: Callable[[], float]) -> None:
        self._budget = budget
        self._governor = governor
        self._fastest = fastest
        self._clock = clock
        self._late: deque[bool] = deque(maxlen=WITHIN_FRAMES)  # on the fastest gear
        self._updated = self._quiet_until = 0.0
        self._quiet_s = FIRST_QUIET_S
        self._told_fps = None
        self._on_time = clock()
        self.pace = Pace()

    def note(self, late: bool, crops: int) -> None:
        """After each frame."""
        now = self._clock()
        if self._governor.rung:
            self._late.clear()
        else:
            self._late.append(late)
        if not any(self._late):
            self._on_time = now
        if self.pace.overloaded == any(self._late) and now - self._updated < UPDATE_S:
            return
        round_ms = self._governor.round_ms(0)
        if not round_ms:  # no network runs, as for motion alone
            return
        frame_ms = self._budget.frame_ms or 0
        hopeless = any(self._late) and (self.pace.overloaded or round_ms > frame_ms)
        # One hitch makes a frame of every camera late, so a count alone would not do.
        lasting = sum(self._late) >= LATE_FRAMES and now - self._on_time > LATE_FRAMES * frame_ms / 1000
        self._updated = now
        self.pace = Pace(hopeless or lasting, float(f"{1000 / round_ms:.3g}"))
        if now >= self._quiet_until:
            self._tell(now, round_ms, crops)

    def _tell(self, now: float, round_ms: float, crops: int) -> None:
        told = self._told_fps
        fps = 1000 / round_ms
        if self.pace.overloaded and not (told and 1 / NEWSWORTHY < fps / told < NEWSWORTHY):
            budget = self._budget
            work = f"the {crops} crops of all cameras" if crops > 1 else "a frame"
            asked = f"{budget.fps:g} frames a second" if budget.fps else f"{budget.frame_ms:g} ms"
            if round_ms > (budget.frame_ms or 0):
                message = (
                    "No gear fits %s here. The fastest in use, %s, takes %.2f ms for %s, "
                    "so %g frames a second are possible."
                )
                log.warning(message, asked, self._fastest, round_ms, work, self.pace.possible_fps)
            else:
                message = (
                    "Frames miss %s, though %s takes only %.2f ms for %s. Other programs are holding them up."
                )
                log.warning(message, asked, self._fastest, round_ms, work)
            self._told_fps = fps
        elif told and not self.pace.overloaded:
            log.info("Frames are on time again.")
            self._told_fps = None
        else:
            return
        self._quiet_until = now + self._quiet_s
        self._quiet_s = min(2 * self._quiet_s, LONGEST_QUIET_S)
