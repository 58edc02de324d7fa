"""What people ask of a history: its events, its gaps, or totals by hour or day."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct, field

from ...core import GearshiftError
from ...runtime.types import NONE
from ..local_time import DAY_S, LATEST, Period, local, midnight, moment_of, periods
from .reader import Entry, History, Sum, Sums
from .schema import NOT_RUNNING, PARTS, PlaceRow, Span, in_ms

MOST_PERIODS = 100_000
EVENT_COLUMNS = (
    "start",
    "end",
    "duration_s",
    "camera",
    "region",
    "label",
    "score",
    "rule",
    "track",
    "model",
    "version",
    "id",
)
TOTAL_COLUMNS = ("period", "camera", "region", "label", "count", "seconds")
GAP_COLUMNS = ("start", "end", "duration_s", "camera", "reason")


class Query(Struct, kw_only=True, forbid_unknown_fields=True):
    start: str | None = field(default=None, name="from")
    end: str | None = field(default=None, name="to")
    camera: str | None = None
    region: str | None = None
    label: str | None = None
    rule: str | None = None
    by: str | None = None
    gaps: bool = False
    newest: int | None = None

    def __post_init__(self) -> None:
        if self.by not in (None, "hour", "day"):
            raise GearshiftError(f"--by takes hour or day, not '{self.by}'.")
        if sum((bool(self.by), self.gaps, self.rule is not None or self.newest is not None)) > 1:
            raise GearshiftError(
                "--by gives totals, --gaps gaps, and --rule and --newest events. Choose one."
            )
        if self.newest is not None and not 1 <= self.newest < 1 << 31:
            raise GearshiftError(f"--newest is a number of events, not {self.newest}.")

    def columns(self, history: History) -> Sequence[str]:
        columns = [*(TOTAL_COLUMNS if self.by else GAP_COLUMNS if self.gaps else EVENT_COLUMNS)]
        if not self.gaps and any(place.direction for place in history.places.values()):
            columns.insert(columns.index("label"), "direction")
        if self.by and any(place.kind == PARTS for place in history.places.values()):
            columns.insert(columns.index("seconds"), "share")
        return columns

    def entries(self, history: History) -> Iterator[Entry]:
        """A mistake is raised at once, and the entries are read as they are taken."""
        start, end = self.times(history)
        places = self.places(history)
        if self.by:
            return _totals(history, self._periods(history, start, end, places), places, self.label)
        if self.gaps:
            return _gaps(history, in_ms(start), in_ms(end), places)
        wanted = {
            key: value for key, value in (("label", self.label), ("rule", self.rule)) if value is not None
        }
        return history.events(in_ms(start), in_ms(end), places, wanted, self.newest)

    def times(self, history: History) -> tuple[float, float]:
        """The same day at both ends means that day."""
        zone = history.zone
        start = 0 if self.start is None else moment_of(self.start, "--from", zone)
        end = LATEST if self.end is None else moment_of(self.end, "--to", zone)
        if start == end == midnight(local(start, zone).date(), zone):
            end = midnight(local(start + 1.5 * DAY_S, zone).date(), zone)
        if start >= end:
            raise GearshiftError("--from must be before --to.")
        return start, end

    def places(self, history: History) -> list[int]:
        """In the order of their names. A name that the history has never had is a mistake."""
        places = sorted(
            history.places.values(),
            key=lambda place: (place.camera, place.region or "", place.direction or ""),
        )
        for what, wanted in (("camera", self.camera), ("region", self.region)):
            known = [*dict.fromkeys(filter(None, (getattr(place, what) for place in places)))]
            if wanted is not None and wanted not in known:
                listed = f" It has {', '.join(known[:12])}{' and more' * (len(known) > 12)}." * bool(known)
                raise GearshiftError(f"The history has no {what} '{wanted}'.{listed}")
            places = [place for place in places if wanted in (None, getattr(place, what))]
        return [place.id for place in places]

    def _periods(self, history: History, start: float, end: float, places: Sequence[int]) -> list[Period]:
        """From the first answer to the last or, for what is still watched, to now. None is in the future."""
        if not (answered := history.answered(places)):
            return []
        start = max(start, history.horizon)
        last = max(span.end for span in answered) / 1000
        latest = min(end, max(last, time.time()))
        goes_on = self.end is not None or any(history.places[place].is_watched for place in places)
        until = latest if goes_on else min(max(last, answered[0].start / 1000 + 1e-3), end)
        found = periods(max(start, answered[0].start / 1000), until, self.by or "", history.zone)
        whole = [*islice(found, MOST_PERIODS + 1)]
        if len(whole) > MOST_PERIODS:
            raise GearshiftError(f"That is over {MOST_PERIODS:,} {self.by}s. Give --from and --to.")
        return [Period(name, max(first, start), min(after, latest)) for name, first, after in whole]


def _totals(
    history: History, stretches: list[Period], places: list[int], label: str | None
) -> Iterator[Entry]:
    """A place is listed from its first answer to its last, or on from there if it is still watched."""
    if not stretches:
        return
    lives: dict[int, tuple[int, float]] = {}
    for span in history.answered(places):
        first, last = lives.get(span.place, (span.start, 0))
        lives[span.place] = first, math.inf if history.places[span.place].is_watched else max(last, span.end)
    edges = [in_ms(period.start) for period in stretches] + [in_ms(stretches[-1].end)]
    for period, sums in zip(stretches, history.sums(edges, places), strict=True):
        start, end = in_ms(period.start), in_ms(period.end)
        by_place = _by_place(sums)
        for place in (history.places[each] for each in places if each in lives):
            first, last = lives[place.id]
            if place.id in by_place or (first < end and last > start):
                shares = _shares(place, by_place.get(place.id, {}), end - start)
                parts = sum(count for _, (count, _) in shares) * (place.kind == PARTS)
                for name, (count, ms) in shares:
                    if label in (None, name):
                        entry = {"period": period.name, **place.fields(), "label": name, "count": count}
                        share = {"share": count / parts} if parts and count else {}
                        yield entry | share | {"seconds": ms / 1000}


def _by_place(sums: Sums) -> dict[int, dict[str | None, Sum]]:
    found = defaultdict[int, dict[str | None, Sum]](dict)
    for (place, label), total in sums.items():
        found[place][label] = total
    return found


def _shares(place: PlaceRow, sums: dict[str | None, Sum], length: int) -> list[tuple[str | None, Sum]]:
    """Each label's time, then the time with answers but no label, then the time without answers."""
    answered = sums.get(None, Sum()).ms
    labelled = {label: total for label, total in sums.items() if label is not None and any(total)}
    idle = answered - sum(total.ms for total in labelled.values())
    if idle > 0 and not place.has_overlaps:
        count, ms = labelled.get(NONE, Sum())
        labelled[NONE] = Sum(count, ms + idle)
    unanswered = [(None, Sum(0, length - answered))] if length > answered else []
    return [*sorted(labelled.items()), *unanswered]


def _gaps(history: History, start: int, end: int, places: Sequence[int]) -> Iterator[Entry]:
    """Between one run of a camera's answers and the next, and then those that still go on."""
    latest: dict[str, Span] = {}
    for span in history.answered(places):
        camera = history.places[span.place].camera
        last = latest.get(camera, span)
        if last.end < span.start and span.start > start and last.end < end:
            times = {
                "start": last.end / 1000,
                "end": span.start / 1000,
                "duration_s": (span.start - last.end) / 1000,
            }
            yield {"camera": camera, **times, "reason": last.reason}
        latest[camera] = max(last, span, key=lambda each: (each.end, bool(each.reason)))
    now = in_ms(time.time())
    for camera, last in latest.items():
        if history.is_away(last) and last.end < end and start < now:
            times = {"start": last.end / 1000, "end": None, "duration_s": max(now - last.end, 0) / 1000}
            yield {"camera": camera, **times, "reason": last.reason or NOT_RUNNING}
