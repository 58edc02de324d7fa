"""What is known of drift, kept in the cache, since a day's evidence must outlast a nightly restart."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ...core import write_atomically
from ..cache_file import CacheFile, read_cache_file
from ..drift.monitor import DriftMonitor
from ..drift.watch import Watch
from ..state import SiteState
from .contract import Sink

FORMAT = 1
SAVE_EVERY_S = 1800  # an SD card wears


class _Stored(CacheFile):
    watches: list[Watch]


class DriftStore(Sink):
    name = "drift"
    wants = (SiteState,)

    def __init__(self, path: Path, monitor: DriftMonitor) -> None:
        self._path = path
        self._monitor = monitor
        self._saved = time.monotonic()

    def read(self) -> list[Watch]:
        """If they cannot be read, the evidence is gathered again."""
        stored = read_cache_file(self._path, _Stored, FORMAT)
        return stored.watches if stored else []

    def backlog(self) -> int:
        return 2

    def items(self, record: SiteState) -> Iterator[bytes]:
        if time.monotonic() - self._saved > SAVE_EVERY_S and self._monitor.watches:
            self._saved = time.monotonic()
            yield self._encoded()

    def send(self, item: bytes) -> None:
        with suppress(OSError):  # which costs only a later warning
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, item)

    def close(self) -> None:
        if self._monitor.watches:
            self.send(self._encoded())

    def _encoded(self) -> bytes:
        return msgspec.json.encode(_Stored(FORMAT, [*self._monitor.watches.values()]))
