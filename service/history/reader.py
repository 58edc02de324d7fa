"""A history that is open for reading, while a service may be writing it."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from ...core import GearshiftError, StrPath, first_line
from ..local_time import Zone
from .schema import (
    HORIZON,
    OPEN,
    ZONE,
    EventRow,
    PlaceRow,
    Span,
    holds_a_history,
    is_being_written,
    overlapping,
)

LOCKED_S = 5.0

Entry = dict[str, Any]  # a line of what `history` gives


class Sum(NamedTuple):
    events: int = 0  # that started
    ms: int = 0


Sums = dict[tuple[int, str | None], Sum]  # by place and label. The label None is all the time with answers


@contextmanager
def open_history(file: StrPath) -> Iterator["History"]:
    path = Path(file)
    if not path.is_file():
        raise GearshiftError(f"There is no history at {path}. `run --history` and the console keep one.")
    try:
        address = f"{path.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, LOCKED_S, uri=True, check_same_thread=False)) as connection:
            connection.execute("BEGIN")  # one view of it for all the queries
            if not holds_a_history(connection, path):
                raise GearshiftError(f"{path} holds no history yet.")
            yield History(connection, is_being_written(path))
    except sqlite3.Error as error:
        raise GearshiftError(f"Cannot read the history {path}: {first_line(error)}.") from error


class History:
    def __init__(self, connection: sqlite3.Connection, is_running: bool) -> None:
        self._connection = connection
        self._is_running = is_running
        self.places = {row[0]: PlaceRow._make(row) for row in connection.execute("SELECT * FROM places")}
        self._settings = dict(connection.execute("SELECT name, value FROM settings"))
        beats = connection.execute("SELECT run, camera, heard, is_live FROM heartbeats")
        self._heartbeats = {(run, camera): (heard, is_live) for run, camera, heard, is_live in beats}

    @property
    def zone(self) -> Zone:
        """The site's, unless TZ names another."""
        if "TZ" not in os.environ:
            with suppress(ZoneInfoNotFoundError, ValueError, OSError):
                return ZoneInfo(self._settings.get(ZONE, ""))
        return None

    @property
    def horizon(self) -> float:
        """Totals from before this time are gone."""
        return int(self._settings.get(HORIZON, 0)) / 1000

    def events(
        self, start: int, end: int, places: Sequence[int], wanted: dict[str, str], newest: int | None = None
    ) -> Iterator[Entry]:
        """Those that overlap that time, in the order of their starts; or only the `newest` few, backwards."""
        condition = " AND ".join([_among(places), *(f"{column} = :{column}" for column in wanted)])
        earlier = overlapping("events", "*", condition)
        within = f"SELECT * FROM events WHERE start >= :start AND start < :end AND {condition}"
        given = {"start": start, "end": end, **wanted}
        order = "ORDER BY start DESC, id DESC" if newest else "ORDER BY start, id"
        queries = (f"{each} {order}" for each in ((within, earlier) if newest else (earlier, within)))
        rows = (row for query in queries for row in self._connection.execute(query, given))
        return map(self._entry, map(EventRow._make, islice(rows, newest)))

    def event(self, event_id: str) -> Entry | None:
        row = self._connection.execute("SELECT * FROM events WHERE id = ?", [event_id]).fetchone()
        return row and self._entry(EventRow._make(row))

    def picture(self, event_id: str) -> bytes | None:
        original = event_id.partition("-")[0]  # of one that a recording cut in two
        row = self._connection.execute("SELECT jpeg FROM pictures WHERE id = ?", [original]).fetchone()
        return row and row[0]

    def answered(self, places: Sequence[int]) -> list[Span]:
        """Every run of answers, in order."""
        query = f"SELECT * FROM spans INDEXED BY answered WHERE label IS NULL AND {_among(places)}"
        return sorted(map(self._closed, self._connection.execute(query)))

    def is_away(self, span: Span) -> bool:
        """Whether that run of answers has stopped, though its place is still to be watched."""
        place = self.places[span.place]
        is_open = self._is_running and span.end == self._heartbeats.get((span.run, place.camera), (0,))[0]
        return place.is_watched and bool(span.reason or not is_open)

    def spans(self, start: int, end: int, places: Sequence[int]) -> list[Span]:
        """Those that overlap that time."""
        within = f"SELECT * FROM spans WHERE start >= :start AND start < :end AND {_among(places)}"
        query = f"{within} UNION ALL {overlapping('spans', '*', _among(places))}"
        return [*map(self._closed, self._connection.execute(query, {"start": start, "end": end}))]

    def sums(self, edges: Sequence[int], places: Sequence[int]) -> Iterator[Sums]:
        """For the time between each edge and the next. SQLite adds up the spans that lie wholly in it."""
        run = self._connection.execute
        within = f"FROM spans WHERE start >= :start AND start < :end AND {_among(places)}"
        carried = self.spans(edges[0], edges[0], places)
        for start, end in pairwise(edges):
            given = {"start": start, "end": end}
            query = (
                f"SELECT place, label, sum(is_first), sum(end - start) {within} AND end <= :end GROUP BY 1, 2"
            )
            sums = defaultdict(Sum, {(row[0], row[1]): Sum(*row[2:]) for row in run(query, given)})
            carried += map(self._closed, run(f"SELECT * {within} AND end > :end", given))
            for span in carried:
                events, ms = sums[span.place, span.label]
                events += span.is_first and span.start >= start
                sums[span.place, span.label] = Sum(events, ms + min(span.end, end) - max(span.start, start))
            carried = [span for span in carried if span.end > end]
            yield sums

    def _closed(self, row: tuple[Any, ...]) -> Span:
        span = Span._make(row)
        return span._replace(end=self._heard(span)[0]) if span.end == OPEN else span

    def _heard(self, row: EventRow | Span) -> tuple[int, bool]:
        """Of an open row: its last answer, and whether it may still grow."""
        heard, is_live = self._heartbeats.get((row.run, self.places[row.place].camera), (0, False))
        return max(heard, row.start), is_live

    def _entry(self, row: EventRow) -> Entry:
        place = self.places[row.place]
        end = row.end
        goes_on = False
        if end == OPEN:
            end, is_live = self._heard(row)
            goes_on = is_live and (self._is_running or bool(row.rule))
        return {
            "id": row.id,
            **place.fields(),
            "label": row.label,
            "score": row.score,
            "start": row.start / 1000,
            "end": None if goes_on else end / 1000,
            "duration_s": (end - row.start) / 1000,
            "rule": row.rule,
            "model": row.model,
            "version": row.version,
            **msgspec.json.decode(row.details),
        }


def _among(places: Sequence[int]) -> str:
    return f"+place IN ({', '.join(map(str, places)) or 'NULL'})"
