"""The active alerts, kept in the cache so that a restart does not raise them again."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from ...core import write_atomically
from ...runtime.events.event import Event
from ..cache_file import CacheFile, read_cache_file
from ..rules.alerts import AlertKey
from ..state import SiteState
from .contract import Sink

FORMAT = 1


class _Stored(CacheFile):
    starts: list[Event]


class AlertStore(Sink):
    name = "alerts"
    wants = (SiteState,)

    def __init__(self, path: Path) -> None:
        self._path = path
        self._active: Mapping[AlertKey, Event] = {}

    def read(self) -> list[Event]:
        """If they cannot be read, an alert that still holds is raised again."""
        stored = read_cache_file(self._path, _Stored, FORMAT)
        return stored.starts if stored else []

    def backlog(self) -> int:
        return 1000

    def items(self, record: SiteState) -> Iterator[list[Event]]:
        if record.alerts.active != self._active:
            self._active = record.alerts.active
            yield [*self._active.values()]

    def send(self, item: list[Event]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path, msgspec.json.encode(_Stored(FORMAT, item)))
