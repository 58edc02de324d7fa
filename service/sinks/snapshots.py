"""Each event's best picture, under its label, within a size cap."""

import math
import re
from collections import OrderedDict
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from ...core import (
    ALERTS_FOLDER,
    HEAT_FOLDER,
    SNAPSHOT_NAME,
    GearshiftError,
    digest_of,
    folder_name,
    write_atomically,
)
from ...devices.vision import Picture, as_jpeg
from ...runtime.events.event import Snapshot
from ..site import Site
from ..state import SiteState
from .contract import Sink

LONGEST_SIDE = 1920
PICTURES_A_PLACE = 4  # all events may end at once, and the next ones start
SPARE_PICTURES = 16
TRACKS = 32  # that may start at once


def open_sink(site: Site) -> Sink:
    return Snapshots(Path(site.config.snapshots or ""), site.config.snapshots_mb, site.context.state)


def picture_backlog(state: SiteState) -> int:
    places = sum(TRACKS if each.has_tracks else len(each.config.parts) for each in state.cameras.values())
    return SPARE_PICTURES + PICTURES_A_PLACE * places


class Snapshots(Sink):
    name = "snapshots"
    wants = (Snapshot,)

    def __init__(self, folder: Path, megabytes: float, state: SiteState) -> None:
        if not 0 < megabytes < math.inf:
            raise GearshiftError(f"--snapshots-mb must be above zero, not {megabytes:g}.")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._cap = megabytes * 1e6
        self._state = state
        self._sizes = OrderedDict[Path, int]()  # the oldest first
        for path in sorted(filter(_lies_as_written, folder.glob("*/*.jpg")), key=lambda path: path.name):
            with suppress(FileNotFoundError):
                self._sizes[path] = path.stat().st_size
        self._total = sum(self._sizes.values())

    def backlog(self) -> int:
        return picture_backlog(self._state)

    def send(self, item: Snapshot) -> None:
        folder = ALERTS_FOLDER if item.start.rule else folder_name(item.start.label)
        self._save(self._path_of(item, folder), item.picture)
        if item.heat:
            self._save(self._path_of(item, HEAT_FOLDER), item.for_people())

    def _save(self, path: Path, picture: Picture) -> None:
        if path in self._sizes and not path.exists():  # the user has already sorted this event's picture
            return
        data = as_jpeg(picture, LONGEST_SIDE)
        if len(data) > self._cap:
            raise OSError("one picture is larger than --snapshots-mb")
        self._total -= self._sizes.pop(path, 0)
        self._make_room(len(data))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
        finally:
            _remove_if_empty(path.parent)
            with suppress(FileNotFoundError):  # after a failure, the earlier picture may still be there
                self._sizes[path] = path.stat().st_size
                self._total += self._sizes[path]

    def _make_room(self, size: int) -> None:
        while self._total + size > self._cap:
            oldest, freed = self._sizes.popitem(last=False)
            self._total -= freed
            oldest.unlink(missing_ok=True)
            _remove_if_empty(oldest.parent)

    def _path_of(self, snapshot: Snapshot, folder: str) -> Path:
        event = snapshot.start
        stamp = datetime.fromtimestamp(snapshot.began, timezone.utc).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        where = "-".join(
            re.findall(r"\w+", f"{event.source} {event.part or ''} {event.rule or ''}", re.ASCII)
        )[-60:]
        stem = f"{stamp}Z_{where}-{event.id[:6]}"
        return self._folder / folder / f"{stem}_{_seal(folder, stem)}.jpg"


def _lies_as_written(path: Path) -> bool:
    """Nothing else is counted or deleted. A name ends in a digest of its folder's, so a move shows."""
    found = SNAPSHOT_NAME.fullmatch(path.name)
    return bool(found and found[2] == _seal(path.parent.name, found[1]))


def _seal(folder: str, stem: str) -> str:
    return digest_of(ascii(folder), ascii(stem))[:8]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # `train` refuses an empty class
        folder.rmdir()
