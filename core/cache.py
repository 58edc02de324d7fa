"""This machine's cache of engines and timings: files named by what they were made from, under a size cap."""

import filecmp
import os
import re
import weakref
from contextlib import suppress
from pathlib import Path

import platformdirs

from .errors import GearshiftError
from .files import StrPath, hold, is_held, write_atomically

DEFAULT_MB = 4000
COPIES = "copies"
# The folder may be the user's own, so nothing else is counted or deleted. A kill leaves a partial file.
OURS = re.compile(r"\.?[0-9a-f]{32}\.(engine|timings|latency|built|failed|features)(\.\w{8}\.partial)?")
OUR_COPIES = re.compile(r".+-[0-9a-f]{12}\.(onnx|weights)(\.\w{8}\.partial)?")


class Cache:
    """No process evicts a file that a living Cache has read or written."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = Path(
            folder or os.environ.get("GEARSHIFT_CACHE") or platformdirs.user_cache_dir("gearshift")
        )
        self._cap = 1e6 * _megabytes()
        self._held: dict[str, int] = {}
        weakref.finalize(self, _release, self._held)

    def read(self, name: str) -> bytes | None:
        try:
            self._hold(name)
            return (self.folder / name).read_bytes()
        except OSError:
            return None

    def writable_folder(self) -> Path:
        """For what must be kept though a fleet's cache is read-only: this folder, or else the user's own."""
        is_read_only = self.folder.exists() and not os.access(self.folder, os.W_OK)
        return Path(platformdirs.user_cache_dir("gearshift")) if is_read_only else self.folder

    def holds(self, name: str) -> bool:
        return os.access(self.folder / name, os.F_OK)

    def write(self, name: str, data: bytes) -> None:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
        self._hold(name)
        self._evict()

    def copy_of(self, path: Path) -> Path:
        """A file of the same name and contents, which is only ever replaced and never written over."""
        name = f"{COPIES}/{path.name}"
        with suppress(FileNotFoundError):
            if name in self._held or filecmp.cmp(path, self.folder / name, shallow=False):
                self._hold(name)
                return self.folder / name
        self.write(name, path.read_bytes())
        return self.folder / name

    def _hold(self, name: str) -> None:
        descriptor = os.open(self.folder / name, os.O_RDONLY)
        if (earlier := self._held.pop(name, None)) is not None:
            os.close(earlier)
        self._held[name] = descriptor
        hold(descriptor)
        with suppress(OSError):  # a read-only cache
            os.utime(self.folder / name)

    def _evict(self) -> None:
        found = []
        for folder, pattern in ((self.folder, OURS), (self.folder / COPIES, OUR_COPIES)):
            for path in folder.glob("*"):
                with suppress(FileNotFoundError):
                    found += [(path.stat(), path)] if pattern.fullmatch(path.name) else []
        excess = sum(status.st_size for status, _ in found) - self._cap
        for status, path in sorted(found, key=lambda each: each[0].st_mtime_ns):
            if excess <= 0:
                return
            with suppress(OSError):
                if not is_held(path):
                    path.unlink()
                    excess -= status.st_size


def _release(held: dict[str, int]) -> None:
    for descriptor in held.values():
        os.close(descriptor)


def _megabytes() -> float:
    text = os.environ.get("GEARSHIFT_CACHE_MB") or str(DEFAULT_MB)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise GearshiftError(f"GEARSHIFT_CACHE_MB is a number of megabytes, such as {DEFAULT_MB}, not '{text}'.")
