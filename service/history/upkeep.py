"""Changes to a history's earlier rows: after a kill or a new name, under a repeated recording, with age."""

import sqlite3
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ...core import GearshiftError
from .schema import (
    HORIZON,
    LONG_MS,
    NOT_RUNNING,
    OPEN,
    TABLES,
    EventRow,
    PlaceRow,
    Row,
    Setting,
    Span,
    overlapping,
    place_id,
)

DAY_MS = 86_400_000
PICTURE_DAYS = 30
TOTALS_DAYS = 3660
SHED_PICTURES = "DELETE FROM pictures WHERE rowid IN (SELECT rowid FROM pictures ORDER BY written LIMIT 16)"
SHED_EVENTS = (
    f"DELETE FROM events WHERE id IN (SELECT id FROM events WHERE end < {OPEN} ORDER BY start LIMIT 256)"
)
SPANS_AT_A_TIME = 1024


class Stretch(NamedTuple):
    """Time that a recording covers."""

    camera: str
    origin: str | None
    start: int
    end: int


def put_rows(connection: sqlite3.Connection, rows: Iterable[Row]) -> None:
    for row in rows:
        table, _ = TABLES[type(row)]
        connection.execute(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def close_what_was_left_open(connection: sqlite3.Connection, run: int, live_too: bool) -> None:
    """Other runs' rows end at their camera's last answer."""
    query = "SELECT run, camera, heard FROM heartbeats WHERE run != ? AND is_live <= ?"
    for other, camera, heard in connection.execute(query, (run, live_too)).fetchall():
        own = f"end = {OPEN} AND run = :run AND place IN (SELECT id FROM places WHERE camera = :camera)"
        left = {"run": other, "camera": camera, "heard": heard, "reason": NOT_RUNNING}
        connection.execute(f"UPDATE events SET end = max(start, :heard) WHERE {_long(own)}", left)
        ending = "end = max(start, :heard), reason = CASE WHEN label IS NULL THEN :reason END"
        connection.execute(f"UPDATE spans SET {ending} WHERE {_long(own)}", left)
        connection.execute("DELETE FROM heartbeats WHERE run = :run AND camera = :camera", left)


def make_way(connection: sqlite3.Connection, run: int, stretch: Stretch) -> None:
    """What other runs said of that camera in that time gives way, so that nothing counts twice."""
    given = stretch._asdict() | {"run": run}
    own_places = "place IN (SELECT id FROM places WHERE camera = :camera OR origin = :origin)"
    running = f"SELECT 1 FROM spans WHERE {_long(f'end = {OPEN}')} AND start < :end AND run != :run"
    if connection.execute(f"{running} AND {own_places}", given).fetchone():
        raise GearshiftError(
            f"a service is recording '{stretch.camera}' for that time. Name another --camera."
        )

    def cut(table: str) -> list[Any]:
        others = f"run != :run AND end < {OPEN} AND {own_places}"
        within = f"SELECT * FROM {table} WHERE start >= :start AND start < :end AND {others}"
        return connection.execute(f"{within} UNION ALL {overlapping(table, '*', others)}", given).fetchall()

    parts: list[EventRow | Span] = []
    for event in map(EventRow._make, cut("events")):
        connection.execute("DELETE FROM events WHERE id = ?", [event.id])
        rest = f"{event.id.partition('-')[0]}-{run}"
        parts.append(event._replace(id=rest, start=stretch.end))
        if event.id != rest:  # or that part lies in one of this recording's own gaps
            parts.append(event._replace(end=stretch.start))
    for span in map(Span._make, cut("spans")):
        connection.execute("DELETE FROM spans WHERE (start, place, serial) = (?, ?, ?)", span[:3])
        parts += (
            span._replace(end=stretch.start, reason=None),
            span._replace(start=stretch.end, is_first=False),
        )
    put_rows(connection, [part for part in parts if part.start < part.end])


def rename_camera(connection: sqlite3.Connection, old: str, new: str) -> None:
    places = [*map(PlaceRow._make, connection.execute("SELECT * FROM places WHERE camera = ?", [old]))]
    moved = {place.id: place_id(new, place.region, place.direction) for place in places}
    connection.create_function("moved", 1, moved.get)
    for table in ("events", "spans") if moved else ():
        connection.execute(f"UPDATE OR IGNORE {table} SET place = moved(place) WHERE moved(place) NOTNULL")
    connection.execute("UPDATE OR IGNORE places SET id = moved(id), camera = ? WHERE camera = ?", [new, old])
    connection.execute("DELETE FROM places WHERE camera = ?", [old])
    connection.execute("UPDATE OR IGNORE heartbeats SET camera = ? WHERE camera = ?", [new, old])


def with_the_sites_own(connection: sqlite3.Connection, rows: Iterable[Row]) -> Iterator[Row]:
    """A recording changes neither the site's zone nor what its live service watches."""
    for row in rows:
        if isinstance(row, PlaceRow):
            known = connection.execute("SELECT is_watched FROM places WHERE id = ?", [row.id]).fetchone()
            yield row._replace(is_watched=bool(known and known[0]))
        elif not (
            isinstance(row, Setting)
            and connection.execute("SELECT 1 FROM settings WHERE name = ?", [row.name]).fetchone()
        ):
            yield row


def drop_the_old(connection: sqlite3.Connection, now: int, days: float) -> None:
    """Age counts from when a row was written, so that last year's photos stay as long as today's."""
    connection.execute("DELETE FROM pictures WHERE written < ?", [now - DAY_MS * min(days, PICTURE_DAYS)])
    for table, kept in (("events", days), ("spans", max(days, TOTALS_DAYS))):
        query = f"DELETE FROM {table} WHERE start < :oldest AND end < :oldest AND run < :oldest"
        connection.execute(query, {"oldest": now - DAY_MS * kept})


def shed_beyond(connection: sqlite3.Connection, most_bytes: float) -> None:
    """Pictures go first, and the spans that totals need go last."""
    query = (
        "SELECT page_size * (page_count - freelist_count), page_size * page_count "
        "FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
    )
    for shed in (_deleting(SHED_PICTURES), _deleting(SHED_EVENTS), _shed_spans):
        while connection.execute(query).fetchone()[0] > most_bytes and shed(connection):
            pass
    if connection.execute(query).fetchone()[1] > most_bytes:
        [[free]] = connection.execute("PRAGMA freelist_count")
        for _ in range(free):  # Python takes one step of it, which frees one page
            connection.execute("PRAGMA incremental_vacuum(1)").fetchall()


def _deleting(statement: str) -> Callable[[sqlite3.Connection], int]:
    return lambda connection: connection.execute(statement).rowcount


def _shed_spans(connection: sqlite3.Connection) -> int:
    """Those that reach across the new horizon stay, so totals must not look before it."""
    oldest = f"SELECT end FROM spans WHERE end < {OPEN} ORDER BY start LIMIT {SPANS_AT_A_TIME}"
    if not (ends := [end for [end] in connection.execute(oldest)]):
        return 0
    horizon = statistics.median_low(ends)
    put_rows(connection, [Setting(HORIZON, str(horizon))])
    return connection.execute("DELETE FROM spans WHERE start <= ?1 AND end <= ?1", [horizon]).rowcount


def _long(condition: str) -> str:
    return f"end - start > {LONG_MS} AND {condition}"
