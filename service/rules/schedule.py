"""The hours and days on which a rule applies, in the site's local time."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ...core import GearshiftError
from ..local_time import weekday_of

DAY = 24 * 60  # minutes
WEEK = frozenset(range(7))
TO = r"\s*(?:[-\u2010-\u2015]|\bto\b)\s*"
CLOCK = re.compile(r"(\d\d?)(?:[:.]([0-5]\d)(?::00)?)? ?([ap]m)?")
GROUPS = {"weekdays": "mon-fri", "weekend": "sat-sun", "weekends": "sat-sun"}


@dataclass(frozen=True)
class Schedule:
    start: int = 0  # minutes after midnight
    end: int = DAY
    days: frozenset[int] = WEEK

    @classmethod
    def parse(cls, between: str | None, days: str | Sequence[str] | None) -> "Schedule":
        start, end = (0, DAY) if between is None else _hours(between)
        return cls(start, end, WEEK if days is None else _days(days))

    @property
    def longest_s(self) -> float:
        return 60 * ((self.end - self.start) % DAY or math.inf)

    def applies(self, moment: float) -> bool:
        """A night belongs to the day on which it begins."""
        now = datetime.fromtimestamp(moment)
        minute = 60 * now.hour + now.minute
        if self.start < self.end:
            return self.start <= minute < self.end and now.weekday() in self.days
        if minute < self.end:
            return (now.weekday() - 1) % 7 in self.days
        return minute >= self.start and now.weekday() in self.days


def _hours(text: str) -> tuple[int, int]:
    parts = re.split(TO, text.strip().lower())
    ends = [_minutes(part) for part in parts]
    # 9-5 and 8-11pm could each mean two things.
    is_vague = len({part.endswith("m") for part in parts}) > 1 or all(
        p.isdecimal() and int(p) <= 12 for p in parts
    )
    if is_vague or len(ends) != 2 or ends[0] is None or ends[1] is None or ends[0] == ends[1]:
        raise GearshiftError(f"`between` takes two different times, such as \"22:00-06:00\", not '{text}'.")
    return ends[0] % DAY, ends[1]


def _minutes(text: str) -> int | None:
    if not (found := CLOCK.fullmatch(text)):
        return None
    hour = int(found[1])
    if found[3]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found[3] == "pm")
    minutes = 60 * hour + int(found[2] or 0)
    return minutes if minutes <= DAY else None


def _days(given: str | Sequence[str]) -> frozenset[int]:
    text = given if isinstance(given, str) else ",".join(given)
    days = set[int]()
    for part in re.split(r"[,;\s]+", re.sub(TO, "-", text.lower().strip(", "))):
        ends = [weekday_of(name) for name in GROUPS.get(part, part).split("-", 1)]
        first, last = ends[0], ends[-1]
        if first is None or last is None:
            raise GearshiftError(f'`days` takes days such as "mon-fri" or "sat,sun", not \'{text}\'.')
        days.update((first + more) % 7 for more in range((last - first) % 7 + 1))
    return frozenset(days)
