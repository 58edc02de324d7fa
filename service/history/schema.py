"""The history's format: its tables, and a record for each one's rows. Times are Unix milliseconds.

Events are for listing. Spans are the time for which each label held while its camera gave answers, so they
leave out a short outage that an event outlasts. They are small, and totals come from them alone.
"""

import sqlite3
from pathlib import Path
from typing import NamedTuple

from ...core import GearshiftError, check_format, digest_of, is_held

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"gear", "big")
OPEN = 1 << 62  # the end of what has not ended
LONG_MS = 3_600_000  # rows that last longer have an index, so that a day's rows are found without a scan
NOT_RUNNING = "gearshift was not running."  # a span's reason
PARTS = "parts"  # the kind of a place whose events are verdicts
ZONE = "zone"  # the settings: the site's time zone,
HORIZON = "horizon"  # and the time before which spans were shed for room

SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS places (
    id INTEGER PRIMARY KEY, camera TEXT, region TEXT, origin TEXT, has_overlaps INT, is_watched INT,
    kind TEXT, direction TEXT);
CREATE TABLE IF NOT EXISTS heartbeats (
    run INT, camera TEXT, heard INT, is_live INT, PRIMARY KEY (run, camera)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS events (
    start INT, id TEXT UNIQUE, end INT, run INT, place INT, label TEXT, score REAL, model TEXT, version TEXT,
    rule TEXT, details TEXT, PRIMARY KEY (start, id)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS long_events ON events (end) WHERE end - start > {LONG_MS};
CREATE TABLE IF NOT EXISTS spans (
    start INT, place INT, serial INT, end INT, run INT, label TEXT, is_first INT, reason TEXT,
    PRIMARY KEY (start, place, serial)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS long_spans ON spans (end) WHERE end - start > {LONG_MS};
CREATE INDEX IF NOT EXISTS answered ON spans (place, start) WHERE label IS NULL;
CREATE TABLE IF NOT EXISTS pictures (id TEXT UNIQUE, written INT, jpeg BLOB);
CREATE INDEX IF NOT EXISTS old_pictures ON pictures (written);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Setting(NamedTuple):
    name: str
    value: str


class PlaceRow(NamedTuple):
    """A region, a zone, one direction of a line, or a camera as a whole."""

    id: int
    camera: str
    region: str | None  # its name
    origin: str | None  # the first file of a recording, which is the same however its path is spelt
    has_overlaps: bool  # several of its events may be open at once
    is_watched: bool  # by the live service, as it last ran
    kind: str | None = None  # "zone", "line", or PARTS
    direction: str | None = None

    def named(self, kind: str) -> str | None:
        return self.region if self.kind == kind else None

    def fields(self) -> dict[str, str | None]:
        """For an entry. A zone's or a line's name is its `region` too, so that one filter finds all."""
        own = {self.kind: self.region} if self.kind in ("zone", "line") else {}
        return {
            "camera": self.camera,
            "region": self.region,
            **own,
            **({"direction": self.direction} if self.direction else {}),
        }


class Heartbeat(NamedTuple):
    """Open rows are not written again as they grow. After a kill they end at `heard`."""

    run: int  # when that run began
    camera: str
    heard: int
    is_live: bool


class EventRow(NamedTuple):
    start: int
    id: str
    end: int
    run: int
    place: int
    label: str
    score: float
    model: str
    version: str
    rule: str | None
    details: str  # JSON: those of its other fields that it has


class Span(NamedTuple):
    start: int
    place: int
    serial: int  # tells apart those that start together
    end: int
    run: int
    label: str | None  # None for the time that the place had answers at all
    is_first: bool  # of its event
    reason: str | None = None  # why the answers stopped


class PictureRow(NamedTuple):
    id: str
    written: int
    jpeg: bytes


Row = Setting | PlaceRow | Heartbeat | EventRow | Span | PictureRow
TABLES: dict[type[Row], tuple[str, slice]] = {  # with the fields that identify a row
    Setting: ("settings", slice(1)),
    PlaceRow: ("places", slice(1)),
    Heartbeat: ("heartbeats", slice(2)),
    EventRow: ("events", slice(1, 2)),
    Span: ("spans", slice(3)),
    PictureRow: ("pictures", slice(1)),
}


def in_ms(seconds: float) -> int:
    return round(1000 * seconds)


def place_id(camera: str, region: str | None, direction: str | None = None) -> int:
    return int(digest_of(ascii((camera, region, direction)))[:11], 16)


def lock_of(path: Path) -> Path:
    """The file that a live service holds while it writes."""
    return path.with_name(f"{path.name}.lock")


def is_being_written(path: Path) -> bool:
    return lock_of(path).exists() and is_held(lock_of(path))


def holds_a_history(connection: sqlite3.Connection, path: Path) -> bool:
    """False for a new, empty file. Anything else is refused."""
    [[application, version, tables]] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    if application == APPLICATION_ID:
        check_format(path, "history", version, FORMAT)
        return True
    if application or tables:
        raise GearshiftError(f"{path} is another program's database, so it was left alone.")
    return False


def overlapping(table: str, columns: str, condition: str = "1") -> str:
    """A query for the rows that began before :start and reach beyond it."""
    select = f"SELECT {columns} FROM {table}"
    rest = f"start < :start AND end > :start AND {condition}"
    return (
        f"{select} WHERE start >= :start - {LONG_MS} AND end - start <= {LONG_MS} AND {rest} "
        f"UNION ALL {select} INDEXED BY long_{table} WHERE end - start > {LONG_MS} AND {rest}"
    )
