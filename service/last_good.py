"""A copy of the last set-up that ran: its config's text, its bundles and its files of regions.

Bundles are copied, and not linked, since a bad update may write over their files.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec

from ..bundle import MANIFEST, RESTORE, Bundle
from ..core import Cache, GearshiftError, digest_of, file_sha256, is_held, sync, write_atomically
from .cache_file import CacheFile, read_cache_file
from .config import Config

FORMAT = 1
MOST_SET_UPS = 16  # in one cache
PRIVATE = 0o600  # a config may hold cameras' passwords
COPIES = "copies"


class _Record(CacheFile):
    text: str
    copies: dict[str, str]  # by each original's absolute path: a folder among the copies


class LastGood:
    def __init__(self, cache: Cache, identity: object) -> None:
        self._folder = cache.writable_folder() / "last-good"
        self._path = self._folder / f"{digest_of(ascii(identity))}.json"

    def text(self) -> str | None:
        record = _read(self._path)
        return record and record.text

    def on_its_copies(self, config: Config) -> Config:
        """`config` is what its `text` gives."""
        record = _read(self._path)
        for section, key, path in _paths_in(config):
            if record and (copy := record.copies.get(path)):
                setattr(section, key, str(self._folder / COPIES / copy / Path(path).name))
        return config

    def keep(self, text: str, config: Config, bundles: Mapping[str, Bundle]) -> None:
        """`bundles` are those to copy, by their absolute paths. Nothing changes unless all are whole."""
        (self._folder / COPIES).mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / "lock"):
            copies = {path: self._copy_bundle(bundle, Path(path).name) for path, bundle in bundles.items()}
            tables = (Path(path) for _, key, path in _paths_in(config) if key == "regions")
            copies |= {str(path): self._copy_file(path) for path in tables if path.is_file()}
            write_atomically(self._path, msgspec.json.encode(_Record(FORMAT, text, copies)), PRIVATE)
            self._tidy()

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _copy_file(self, path: Path) -> str:
        data = path.read_bytes()
        (folder := self._folder / COPIES / digest_of(data)).mkdir(exist_ok=True)
        write_atomically(folder / path.name, data)
        return folder.name

    def _copy_bundle(self, bundle: Bundle, name: str) -> str:
        folder = self._folder / COPIES / bundle.version / name
        if not (folder / MANIFEST).exists():
            folder.mkdir(parents=True, exist_ok=True)
            for file in bundle.manifest.files:
                self._copy_into(folder, bundle, file)
            write_atomically(folder / MANIFEST, bundle.manifest_text.encode())
        return bundle.version

    def _copy_into(self, folder: Path, bundle: Bundle, file: str) -> None:
        """Files are named after their contents, so versions that have the same gears share them."""
        (copy := folder / file).unlink(missing_ok=True)
        whole = (each.with_name(file) for each in (self._folder / COPIES).glob(f"*/*/{MANIFEST}"))
        if twin := next(filter(Path.exists, whole), None):
            with suppress(OSError):
                return os.link(twin, copy)
        shutil.copyfile(bundle.folder / file, copy)
        if file_sha256(copy) != bundle.manifest.files[file].sha256:
            raise GearshiftError(f"{file} in {bundle.name} was altered: its checksum differs. {RESTORE}")
        sync(copy)

    def _tidy(self) -> None:
        paths = sorted(self._folder.glob("*.json"), key=os.path.getmtime)
        for path in paths[:-MOST_SET_UPS]:
            path.unlink()
        needed = {copy for path in paths if (record := _read(path)) for copy in record.copies.values()}
        for folder in (self._folder / COPIES).iterdir():
            if folder.name not in needed and not any(map(is_held, folder.glob(f"*/{MANIFEST}"))):
                shutil.rmtree(folder)


def absolute(path: str) -> str:
    """A link keeps its own name, whatever it leads to."""
    return os.path.abspath(path)  # noqa: PTH100


def _paths_in(config: Config) -> Iterator[tuple[Any, str, str]]:
    for section in (config, *config.cameras.values(), *config.models.values()):
        for key in ("bundle", "detect", "regions"):
            if isinstance(value := getattr(section, key, None), str | os.PathLike):
                yield section, key, absolute(os.fspath(value))


def _read(path: Path) -> _Record | None:
    return read_cache_file(path, _Record, FORMAT)
