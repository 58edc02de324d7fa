"""How long a rule's condition has held, and so when its alerts start and end. It reads no clock."""

import math
from collections import deque
from collections.abc import Container, Iterator
from typing import NamedTuple

from .rule import Rule, Subject, Verdicts
from .schedule import Schedule

STEP_S = 60.0  # through a gap in a recording, where nothing else marks the time
ROUNDING_S = 1e-3
LATE_S = 3.0  # by which an event may seem to lie ahead, before the clock is taken to have been set back


class _Evidence(NamedTuple):
    seconds: float
    last: float  # when the condition was last seen to hold


class RuleTimer:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.active = set[Subject]()
        self.last: float | None = None  # when it last saw verdicts
        self._evidence: dict[Subject, _Evidence] = {}
        # When its latest events began. Any more than its count asks about would change nothing.
        bounds = (int(each) for each in rule.counts or () if each < math.inf)
        self._began = deque[float](maxlen=max(bounds, default=0) + 1)

    def note(self, moment: float) -> None:
        """An event has begun that a rule with a window counts."""
        self._began.append(moment)

    def lately(self, moment: float) -> dict[Subject, list[str]]:
        """Those in its window, as if each held for that long."""
        while self._began and not -LATE_S < moment - self._began[0] < (self.rule.window_s or 0):
            self._began.popleft()
        return {at: [self.rule.label] for at in range(len(self._began))}

    @property
    def follows_the_clock(self) -> bool:
        """Whether it can change while nothing else does."""
        return self.rule.is_about_outage or self.rule.schedule != Schedule()

    def interrupt(self) -> None:
        """The time up to the next verdict is no evidence."""
        self.last = None

    def see(
        self, moment: float, verdicts: Verdicts, patience_s: float, doubted: Container[Subject] = ()
    ) -> list[tuple[Subject, bool]]:
        """The alerts that start, with True, and those that end. None starts now for what is `doubted`.

        Only time between two true verdicts in a row counts. A pause beyond `patience_s` starts afresh.
        """
        if not self.rule.schedule.applies(moment):
            verdicts = {}
        changes = []
        for subject in {**verdicts, **self._evidence, **dict.fromkeys(self.active)}:
            verdict = verdicts.get(subject, False)
            if verdict:
                seconds = self._seconds(subject, moment, patience_s)
                self._evidence[subject] = _Evidence(seconds, moment)
                has_lasted = seconds + ROUNDING_S / 2 >= self.rule.lasts_s
                if has_lasted and subject not in self.active and subject not in doubted:
                    self.active.add(subject)
                    changes.append((subject, True))
            elif verdict is False:
                self._evidence.pop(subject, None)
                if subject in self.active:
                    self.active.remove(subject)
                    changes.append((subject, False))
        self.last = moment
        return changes

    def _seconds(self, subject: Subject, moment: float, patience_s: float) -> float:
        if not (earlier := self._evidence.get(subject)):
            return 0
        if earlier.last == self.last:
            return earlier.seconds + max(moment - earlier.last, 0)
        return earlier.seconds if 0 <= moment - earlier.last <= patience_s else 0


def steps_between(start: float, end: float) -> Iterator[float]:
    """From `start` to just before `end`."""
    while start < end - ROUNDING_S:
        yield start
        start += STEP_S
    yield end - ROUNDING_S
