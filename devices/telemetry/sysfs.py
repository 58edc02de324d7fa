"""Reading the kernel's small files, any of which may be missing, failing or hanging."""

import os
import threading
from contextlib import suppress
from pathlib import Path

PATIENCE_S = 0.3
MAX_BYTES = 1 << 18

# For the whole process, as each new budget finds the sensors anew.
_hanging: dict[Path, threading.Thread] = {}


class Sysfs:
    def __init__(self, root: Path) -> None:
        self.root = root

    def glob(self, *patterns: str) -> list[Path]:
        """The matches of the first pattern that has any."""
        return next(filter(None, (sorted(self.root.glob(pattern)) for pattern in patterns)), [])

    def text(self, path: Path | str) -> str | None:
        """A read can hang inside the kernel, so each has its own thread, and a hung one is not repeated."""
        path = self.root / path
        result = []
        if path in _hanging and _hanging[path].is_alive():
            return None
        reader = threading.Thread(target=_read, args=(path, result), daemon=True)
        reader.start()
        reader.join(PATIENCE_S)
        if reader.is_alive():
            _hanging[path] = reader
        return result[0].decode(errors="replace").strip("\0 \n") or None if result else None

    def number(self, path: Path, unit: float, lowest: float, highest: float) -> float | None:
        """The file's value times `unit`, if that is plausible."""
        try:
            value = int(self.text(path) or "") * unit
        except (ValueError, OverflowError):
            return None
        return round(value, 6) if lowest <= value <= highest else None


def _read(path: Path, result: list[bytes]) -> None:
    # Not `open`: where a powered-down sensor answers EAGAIN, Python's file objects raise TypeError.
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            result.append(os.read(descriptor, MAX_BYTES))
        finally:
            os.close(descriptor)
