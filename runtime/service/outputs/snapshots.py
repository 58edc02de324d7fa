"""Each event's best picture, under its label, within a size cap."""

import math
import re
import uuid
from collections import deque
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from ....core.errors import GearshiftError
from ....core.files import write_atomically
from ....devices.pixels import as_jpeg
from ..events import Snapshot
from .contract import Output

LONGEST_SIDE = 1920
OURS = re.compile(r"\d{8}T\d{6}\.\d{3}Z_.*_[0-9a-f]{8}\.jpg")  # nothing else is counted or deleted
UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^[.@ ]|[. ]$')


class Snapshots(Output):
    wants = (Snapshot,)

    def __init__(self, folder: Path, megabytes: float) -> None:
        if not 0 < megabytes < math.inf:
            raise GearshiftError(f"--snapshots-mb must be above zero, not {megabytes:g}.")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._cap = folder, megabytes * 1e6
        earlier = sorted(
            (path for path in folder.glob("*/*.jpg") if OURS.fullmatch(path.name)), key=lambda path: path.name
        )
        self._kept = deque((path, path.stat().st_size) for path in earlier)
        self._size = sum(size for _, size in self._kept)

    def send(self, message: Snapshot) -> None:
        data, event = as_jpeg(message.picture, LONGEST_SIDE), message.event
        if len(data) > self._cap:
            raise OSError("one picture is larger than --snapshots-mb")
        while self._size + len(data) > self._cap:
            oldest, size = self._kept.popleft()
            self._size -= size
            oldest.unlink(missing_ok=True)
            _remove_if_empty(oldest.parent)

        stamp = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        where = "-".join(re.findall(r"\w+", f"{event.source} {event.region or ''}", re.ASCII))[-60:]
        path = self._folder / _folder_name(event.label) / f"{stamp}Z_{where}_{uuid.uuid4().hex[:8]}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_atomically(path, data)
        finally:
            _remove_if_empty(path.parent)
        self._kept.append((path, len(data)))
        self._size += len(data)


def _folder_name(label: str) -> str:
    """The label itself, but for what a path cannot hold, which is percent-encoded."""
    escaped = UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", label)
    return escaped.encode()[:200].decode(errors="ignore") or "%00"


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # `train` refuses an empty class
        folder.rmdir()
