"""Each event's best picture, under its label, within a size cap."""

import math
import re
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from ....core.errors import GearshiftError
from ....core.files import digest_of, write_atomically
from ....core.text import folder_name
from ....devices.pixels import as_jpeg
from ..events import Snapshot
from .contract import Output

LONGEST_SIDE = 1920
NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z_.*)_([0-9a-f]{8})\.jpg")


class Snapshots(Output):
    wants = (Snapshot,)

    def __init__(self, folder: Path, megabytes: float) -> None:
        if not 0 < megabytes < math.inf:
            raise GearshiftError(f"--snapshots-mb must be above zero, not {megabytes:g}.")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._cap = folder, megabytes * 1e6
        self._sizes = OrderedDict[Path, int]()  # the oldest first
        for path in sorted(filter(_lies_as_written, folder.glob("*/*.jpg")), key=lambda path: path.name):
            with suppress(FileNotFoundError):
                self._sizes[path] = path.stat().st_size
        self._total = sum(self._sizes.values())

    def send(self, message: Snapshot) -> None:
        path = self._path_of(message)
        if path in self._sizes and not path.exists():  # the user has already sorted this event's picture
            return
        data = as_jpeg(message.picture, LONGEST_SIDE)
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

    def _path_of(self, snapshot: Snapshot) -> Path:
        event, stamp = snapshot.start, snapshot.began.strftime("%Y%m%dT%H%M%S.%f")[:-3]
        where = "-".join(re.findall(r"\w+", f"{event.source} {event.region or ''}", re.ASCII))[-60:]
        folder, stem = folder_name(event.label), f"{stamp}Z_{where}-{digest_of(event, snapshot.began)[:6]}"
        return self._folder / folder / f"{stem}_{_seal(folder, stem)}.jpg"


def is_snapshot(path: Path) -> bool:
    return bool(NAME.fullmatch(path.name))


def _lies_as_written(path: Path) -> bool:
    """Nothing else is counted or deleted. A name ends in a digest of its folder's, so a move shows."""
    found = NAME.fullmatch(path.name)
    return bool(found and found[2] == _seal(path.parent.name, found[1]))


def _seal(folder: str, stem: str) -> str:
    return digest_of(ascii(folder), ascii(stem))[:8]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # `train` refuses an empty class
        folder.rmdir()
