"""This machine's cache of engines and timings: flat files, named by what they were made from."""

import os
from pathlib import Path

import platformdirs

from .files import StrPath, write_atomically


class Cache:
    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = Path(
            folder or os.environ.get("GEARSHIFT_CACHE") or platformdirs.user_cache_dir("gearshift")
        )

    def read(self, name: str) -> bytes | None:
        try:
            return (self.folder / name).read_bytes()
        except OSError:
            return None

    def write(self, name: str, data: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder / name, data)
