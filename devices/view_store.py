"""Each camera's usual view, kept through reloads and restarts until the user accepts another."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import msgspec

from ..core import Cache, GearshiftError, StrPath, digest_of, log, write_atomically

if TYPE_CHECKING:
    from .sources import Stream
    from .vision import TamperDetector

FORMAT = 1
VIEW = ".view"
ACCEPTED = ".accepted"  # an empty file, by which `accept_view` tells a service
SAVE_EVERY_S = 1800  # a view follows the light and the seasons, and an SD card wears
MOST_FILES = 256  # each change of a camera's regions leaves one behind


class _Stored(msgspec.Struct):
    format: int
    camera: str
    is_lost: bool
    detector: bytes


def accept_view(camera: str | None = None, *, cache: StrPath | None = None) -> list[str]:
    """Take what a camera that has lost its view shows now for a usual view, and return the cameras' names.

    Without a name, it is every such camera. `cache` is the service's, which need not be running.
    """
    lost = {
        path: stored.camera
        for path in _folder(cache).glob(f"*{VIEW}")
        if (stored := _read(path)) and stored.is_lost
    }
    chosen = {path: name for path, name in lost.items() if camera in (None, name)}
    if not chosen:
        names = ", ".join(sorted({*lost.values()}))
        others = f"These have: {names}." if lost else "Give the service's --cache."
        raise GearshiftError(f"No camera{f' named {camera!r}' * bool(camera)} has lost its view. {others}")
    for path in chosen:
        path.with_suffix(ACCEPTED).touch()
    return sorted({*chosen.values()})


@dataclass
class _Kept:
    detector: "TamperDetector"
    camera: str
    path: Path | None
    revision: int = 0  # that was saved
    saved: float = 0


class ViewStore:
    """A view belongs to a camera with its regions, so drawing those anew starts afresh."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._kept: dict[str, _Kept] = {}
        self._writer = ThreadPoolExecutor(1, "gearshift views")
        self._has_warned = False

    def keep_in(self, cache: StrPath | None) -> None:
        """Until this is called, nothing outlasts the run."""
        self._folder = _folder(cache)

    def detector(self, stream: "Stream") -> "TamperDetector | None":
        if stream.config.moving:
            return None
        if (key := _key(stream)) not in self._kept:
            self._kept[key] = self._recalled(key, stream)
        return self._kept[key].detector

    def keep_only(self, streams: "Sequence[Stream]") -> None:
        keys = set(map(_key, streams))
        self._kept = {key: kept for key, kept in self._kept.items() if key in keys}

    def accept(self, camera: str) -> bool:
        """Returns whether that camera had lost its view. Any thread may call this."""
        lost = [kept for kept in list(self._kept.values()) if kept.camera == camera and kept.detector.change]
        for kept in lost:
            kept.detector.accept()
        return bool(lost)

    def sync(self) -> None:
        """Between frames: save what has changed, and obey `accept_view`."""
        now = time.monotonic()
        for kept in self._kept.values():
            detector = kept.detector
            if kept.path and detector.change:
                with suppress(OSError):
                    kept.path.with_suffix(ACCEPTED).unlink()
                    detector.accept()
            is_due = detector.revision != kept.revision or now - kept.saved > SAVE_EVERY_S
            if kept.path and is_due and detector.has_a_view:
                kept.revision = detector.revision
                kept.saved = now
                stored = _Stored(FORMAT, kept.camera, bool(detector.change), detector.to_bytes())
                self._writer.submit(self._write, kept.path, stored)

    def flush(self) -> None:
        """Waits until all is saved, and forgets it."""
        self.sync()
        self._writer.submit(self._kept.clear).result()

    def _recalled(self, key: str, stream: "Stream") -> _Kept:
        from .sources.cameras import Camera
        from .vision import TamperDetector

        path = self._folder / f"{key}{VIEW}" if self._folder and isinstance(stream.origin, Camera) else None
        if path and not path.exists():  # a renamed camera keeps its view
            for name in stream.config.formerly:
                with suppress(OSError):
                    path.with_stem(_key(stream._replace(name=name))).replace(path)
        detector = TamperDetector()
        if path and (stored := _read(path)):
            with suppress(ValueError, KeyError, OSError, BadZipFile):
                detector = TamperDetector.from_bytes(stored.detector)
        return _Kept(detector, stream.name, path, saved=time.monotonic())

    def _write(self, path: Path, stored: _Stored) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, msgspec.msgpack.encode(stored), 0o600)  # it holds a small picture
            if not stored.is_lost:
                path.with_suffix(ACCEPTED).unlink(missing_ok=True)
            for old in sorted(path.parent.glob(f"*{VIEW}"), key=os.path.getmtime)[:-MOST_FILES]:
                old.unlink()
        except OSError as error:
            if not self._has_warned:
                log.warning("Cannot keep the cameras' usual views in %s: %s.", path.parent, error.strerror)
            self._has_warned = True


def _key(stream: "Stream") -> str:
    from .sources.cameras import Camera

    origin = stream.origin.identity if isinstance(stream.origin, Camera) else None
    boxes = sorted(region.box for region in stream.config.regions.values())
    return digest_of(ascii([stream.name, origin, stream.config.rotate, boxes]))


def _folder(cache: StrPath | None) -> Path:
    return Cache(cache).writable_folder() / "views"


def _read(path: Path) -> _Stored | None:
    """One that is damaged, or from a newer release, is learnt again."""
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.msgpack.decode(path.read_bytes(), type=_Stored)
        return stored if stored.format <= FORMAT else None
    return None
