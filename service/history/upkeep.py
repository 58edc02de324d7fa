"""Changes to a history's earlier rows: after a kill, under a recording that is run again, and with age."""

import sqlite3
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .schema import HORIZON, LONG_MS, OPEN, TABLES, Row, Setting, Span, overlapping

DAY_MS = 86_400_000
PICTURE_DAYS = 30
TOTALS_DAYS = 3660
NOT_RUNNING = "gearshift was not running."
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


def close_what_was_left_open(connection: sqlite3.Connection, run: int, is_live: bool) -> None:
    """Other runs' rows end at their camera's last answer. A run on files leaves a live service's alone."""
    query = "SELECT run, camera, heard FROM heartbeats WHERE run != ? AND is_live <= ?"
    for other, camera, heard in connection.execute(query, (run, is_live)).fetchall():
        own = f"end = {OPEN} AND run = :run AND place IN (SELECT id FROM places WHERE camera = :camera)"
        left = {"run": other, "camera": camera, "heard": heard, "reason": NOT_RUNNING}
        connection.execute(f"UPDATE events SET end = max(start, :heard) WHERE {_long(own)}", left)
        ending = "end = max(start, :heard), reason = CASE WHEN label IS NULL THEN :reason END"
        connection.execute(f"UPDATE spans SET {ending} WHERE {_long(own)}", left)
        connection.execute("DELETE FROM heartbeats WHERE run = :run AND camera = :camera", left)


def make_way(connection: sqlite3.Connection, run: int, stretch: Stretch) -> None:
    """What other runs said of that camera in that time gives way, so that nothing counts twice."""
    given = stretch._asdict() | {"run": run}
    others = (
        f"run != :run AND end < {OPEN} "
        "AND place IN (SELECT id FROM places WHERE camera = :camera OR origin = :origin)"
    )
    within = f"start BETWEEN :start AND :end AND {others}"
    connection.execute(f"DELETE FROM events WHERE {within}", given)
    connection.execute(
        f"UPDATE events SET end = :start WHERE id IN ({overlapping('events', 'id', others)})", given
    )
    query = f"SELECT * FROM spans WHERE {within} UNION ALL {overlapping('spans', '*', others)}"
    for span in map(Span._make, connection.execute(query, given).fetchall()):
        connection.execute("DELETE FROM spans WHERE (start, place, serial) = (?, ?, ?)", span[:3])
        before = span._replace(end=stretch.start, reason=None)
        is_first = span.is_first and span.start >= stretch.end
        after = span._replace(start=stretch.end, is_first=is_first)
        put_rows(connection, [part for part in (before, after) if part.start < part.end])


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
