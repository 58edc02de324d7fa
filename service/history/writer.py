"""Rows onto the disk, in one transaction a beat. They wait for as long as the disk refuses them."""

import math
import sqlite3
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock

from ...core import GearshiftError, cause_of, log, start_thread
from ..local_time import zone_name
from . import upkeep
from .schema import (
    OPEN,
    SCHEMA,
    TABLES,
    ZONE,
    Heartbeat,
    PictureRow,
    PlaceRow,
    Row,
    Setting,
    holds_a_history,
    in_ms,
    is_being_written,
    lock_of,
)

BEAT_S = 0.7  # with the time that a write takes, under a second
LOCKED_S = 0.5
FINISHING_S = 10.0  # that a run on files waits for a file that is locked
CLOSING_S = 1.5
AGEING_EVERY_S = 3600
MOST_WAITING = 200_000  # rows
MOST_PICTURE_BYTES = 32 << 20  # that wait while nothing can be written
CHECKED_UP_TO = 50 << 20  # bytes; reading a larger file whole would hold up the first rows

Key = tuple[object, ...]


class Writer:
    """A row that is put again replaces the earlier one. Any thread may put."""

    def __init__(self, path: Path, days: float, megabytes: float, is_live: bool) -> None:
        self.run = in_ms(time.time())
        self.problem: str | None = None
        self.is_full = False  # so nothing new should be put
        self._path = path
        self._days = days
        self._most_bytes = 1e6 * megabytes
        self._is_live = is_live
        self._waiting: dict[Key, Row] = {}
        self._standing: dict[Key, Row] = {}  # what a file that is opened afresh must be told again
        self._stretches: list[upkeep.Stretch] = []
        self._renames: dict[str, str] = {}  # of cameras, from the old name to the new
        self._lock = threading.Lock()
        self._turn = threading.Lock()  # at the file
        self._file_lock = filelock.FileLock(lock_of(path), timeout=0.05, thread_local=False)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._damaged: tuple[int, ...] | None = None  # the file as it was then
        self._aged = -math.inf
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self.put(Setting(ZONE, zone_name()))

    def start(self) -> None:
        if not self._thread:
            with suppress(GearshiftError, OSError):  # the first write tells of it
                self._take_the_file()
            self._thread = start_thread("history", self._serve)

    def put(self, row: Row) -> None:
        key = type(row), *row[TABLES[type(row)][1]]
        stands = isinstance(row, Setting | PlaceRow | Heartbeat) or getattr(row, "end", None) == OPEN
        with self._lock:
            self._waiting[key] = row
            if stands:
                self._standing[key] = row
            else:
                self._standing.pop(key, None)

    def watch(self, places: Iterable[PlaceRow]) -> None:
        """These are all that there are now."""
        with self._lock:
            for key, row in self._standing.items():
                if isinstance(row, PlaceRow):
                    self._waiting[key] = self._standing[key] = row._replace(is_watched=False)
        for place in places:
            self.put(place)

    def rename(self, old: str, new: str) -> None:
        """After all that was put for the old camera."""
        with self._lock:
            self._renames = self._renames | {old: new}
            self._standing = {
                k: row for k, row in self._standing.items() if getattr(row, "camera", None) != old
            }

    def replace(self, stretch: upkeep.Stretch) -> None:
        with self._lock:
            last = self._stretches[-1] if self._stretches else None
            if last and last[:2] == stretch[:2] and last.start <= stretch.start <= last.end:
                stretch = stretch._replace(start=self._stretches.pop().start)
            self._stretches.append(stretch)

    def finish(self) -> None:
        give_up = time.monotonic() + FINISHING_S
        while not self._flush():
            if "locked" not in (self.problem or "") or time.monotonic() > give_up:
                raise GearshiftError(self.problem or "")

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(CLOSING_S)

    def _serve(self) -> None:
        self._flush()
        while not self._closed.wait(BEAT_S):
            self._flush()
        self._flush()
        if self._connection and not self.problem:
            with suppress(sqlite3.Error):  # someone is reading it
                self._connection.execute("PRAGMA journal_mode = DELETE")  # which leaves one file to copy
        self._disconnect()
        self._file_lock.release()

    def _flush(self) -> bool:
        with self._turn:
            with self._lock:
                rows, self._waiting = self._waiting, {}
                stretches, self._stretches = self._stretches, []
                renames, self._renames = self._renames, {}
            try:
                self._write(rows, stretches, renames)
            except (sqlite3.Error, OSError, GearshiftError) as error:
                self._keep(rows, stretches, renames)
                self._fail(error)
                return False
            if self.problem:
                log.info("The history is written again.")
            self.problem = None
            self.is_full = False
            return True

    def _write(self, rows: dict[Key, Row], stretches: list[upkeep.Stretch], renames: dict[str, str]) -> None:
        if self._connection and self._signature()[:1] != (self._inode,):  # it was moved or deleted
            self._disconnect()
        is_fresh = not self._connection
        if not (rows or stretches or renames or is_fresh):
            return
        connection = self._connection or self._connect()
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if is_fresh:
                is_alone = self._is_live or not is_being_written(self._path)
                upkeep.close_what_was_left_open(connection, self.run, is_alone)
                connection.execute("UPDATE places SET is_watched = 0 WHERE ?", [self._is_live])
                with self._lock:
                    rows = self._standing | rows
            for stretch in stretches:
                upkeep.make_way(connection, self.run, stretch)
            own = rows.values() if self._is_live else upkeep.with_the_sites_own(connection, rows.values())
            upkeep.put_rows(connection, own)
            for old, new in renames.items():
                upkeep.rename_camera(connection, old, new)
            if time.monotonic() - self._aged > AGEING_EVERY_S:
                upkeep.drop_the_old(connection, in_ms(time.time()), self._days)
                self._aged = time.monotonic()
            upkeep.shed_beyond(connection, self._most_bytes)
        self._connection = connection

    def _connect(self) -> sqlite3.Connection:
        if self._damaged and self._damaged == self._signature():
            raise GearshiftError(self.problem or "")
        self._take_the_file()
        connection = sqlite3.connect(self._path, LOCKED_S, isolation_level=None, check_same_thread=False)
        with ExitStack() as undo:
            undo.callback(connection.close)
            is_new = not holds_a_history(connection, self._path)
            self._inode, size, _ = self._signature()
            is_checked = self._damaged or size <= CHECKED_UP_TO
            if is_checked and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
            if is_new:
                connection.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; {SCHEMA}")
            # One append and one sync a beat, and readers never hold up a write.
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304"
            )
            undo.pop_all()
        self._damaged = None
        return connection

    def _take_the_file(self) -> None:
        """While another live service has it, nothing is recorded, or that time would count twice."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._is_live and not self._file_lock.is_locked:
            try:
                self._file_lock.acquire()
            except filelock.Timeout:
                self.is_full = True
                raise GearshiftError(f"another service keeps its history in {self._path}") from None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _signature(self) -> tuple[int, ...]:
        try:
            found = self._path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns

    def _keep(self, rows: dict[Key, Row], stretches: list[upkeep.Stretch], renames: dict[str, str]) -> None:
        """For the next try, less the oldest pictures."""
        room = MOST_PICTURE_BYTES
        for key, row in reversed([*rows.items()]):
            room -= len(row.jpeg) if isinstance(row, PictureRow) else 0
            if room < 0 and isinstance(row, PictureRow):
                del rows[key]
        with self._lock:
            self._waiting = rows | self._waiting
            self._stretches = stretches + self._stretches
            self._renames = renames | self._renames
            self.is_full |= len(self._waiting) > MOST_WAITING

    def _fail(self, error: Exception) -> None:
        if type(error) is sqlite3.DatabaseError:  # its subclasses are troubles that pass
            self._disconnect()
            self._damaged = self._signature()
            problem = f"{self._path} is damaged or is no history, so it is left alone. Move it away"
        else:
            problem = getattr(error, "strerror", None) or cause_of(error).rstrip(".")
        if problem != self.problem:
            log.warning("Cannot write the history: %s. Answers go on.", problem)
        self.problem = problem
