"""Times and lengths of time as people type them, and the site's own hours and days.

A zone of None is this machine's.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from ..core import GearshiftError

HOUR_S, DAY_S = 3600, 86400
UNITS = {"d": DAY_S, "h": HOUR_S, "m": 60, "s": 1}
PART = r"(\d{1,9}(?:[.,]\d{1,2})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
LATEST = 1e10  # in the year 2286

Zone = tzinfo | None


class Period(NamedTuple):
    name: str
    start: float
    end: float


def duration_of(text: str) -> float | None:
    """The seconds in a text such as 10m, 1h30m or 2 days."""
    text = " ".join(text.lower().split())
    if not re.fullmatch(rf"(?:{PART} ?){{1,4}}", text):
        return None
    return sum(float(number.replace(",", ".")) * UNITS[unit[0]] for number, unit in re.findall(PART, text))


def weekday_of(text: str) -> int | None:
    """Monday is 0."""
    return next((at for at, name in enumerate(WEEKDAYS) if text[2:] and name.startswith(text)), None)


def moment_of(given: str | float | date, flag: str, zone: Zone = None) -> float:
    """Unix time. A day means the midnight that begins it."""
    text = str(given).strip()
    with suppress(ValueError, OverflowError):
        moment = _parsed(text.lower(), zone)
        if 0 <= moment < LATEST:
            return moment
    raise GearshiftError(
        f"{flag} takes a time such as 2025-03-12, '2025-03-12 08:30', today, yesterday, tuesday, or 7d for "
        f"a week ago; not '{text[:80]}'."
    )


def local(moment: float, zone: Zone = None) -> datetime:
    return datetime.fromtimestamp(moment, zone).astimezone(zone)


def midnight(day: date, zone: Zone = None) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def periods(start: float, end: float, by: str, zone: Zone) -> Iterator[Period]:
    """The whole days or hours that touch a span of time. A day may have 23 or 25 hours."""
    day = local(start, zone).date()
    while (first := midnight(day, zone)) < end:
        last = midnight(day + timedelta(1), zone)
        if by == "day":
            yield Period(day.isoformat(), first, last)
        for hour in range(int(first), int(min(last, end + 1)), HOUR_S) if by == "hour" else ():
            if start < hour + HOUR_S and hour < end:
                yield Period(local(hour, zone).isoformat(timespec="minutes"), hour, min(hour + HOUR_S, last))
        day += timedelta(1)


def zone_name() -> str:
    """This machine's, such as Europe/London."""
    return (os.environ.get("TZ") or os.path.realpath("/etc/localtime")).rpartition("zoneinfo/")[2].lstrip(":")


def _parsed(text: str, zone: Zone) -> float:
    now = datetime.now(zone)
    days_ago = {"today": 0, "yesterday": 1}.get(text)
    if (weekday := weekday_of(text)) is not None:
        days_ago = (now.weekday() - weekday - 1) % 7 + 1
    if days_ago is not None:
        return midnight(now.date() - timedelta(days_ago), zone)
    if (ago := duration_of(text.removesuffix(" ago").replace("now", "0s"))) is not None:
        return now.timestamp() - ago
    if re.fullmatch(r"(0|\d{9,})(\.\d*)?", text):
        return float(text)
    found = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
    return (found if found.tzinfo else found.replace(tzinfo=zone)).timestamp()
