"""From what the user named to one sequence of frames: files in turn, then all that is live together."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from ...core.errors import GearshiftError
from ...core.progress import log
from ...core.text import printable
from ..pixels.images import IMAGE_SUFFIXES, find_images
from .cameras import find_camera
from .files import read_ahead, read_stills, read_video
from .live import take_turns
from .streams import Arrivals, Source, Stream

WHAT_TO_NAME = "Name an image, a folder, a video or a camera."


def find_streams(sources: Sequence[Source], realtime: bool = False) -> list[Stream]:
    """Image files named one after another, as by a shell's `*`, make one stream."""
    if not sources:
        raise GearshiftError(f"There is nothing to classify. {WHAT_TO_NAME}")
    streams: dict[str, Stream] = {}
    for are_loose, group in groupby((_stream_of(source, realtime) for source in sources), itemgetter(1)):
        found = [stream for stream, _ in group]
        for stream in [_joined(found)] if are_loose else found:
            name = f"{stream.name} ({len(streams) + 1})" if stream.name in streams else stream.name
            streams[name] = replace(stream, name=name)
    return list(streams.values())


def read_streams(streams: Sequence[Stream], interval_s: Callable[[float], float] = lambda _: 0) -> Arrivals:
    """Unreadable files are logged, and raised after the last frame."""
    total = sum(len(stream.origin) if isinstance(stream.origin, list) else 1 for stream in streams)
    failed, first = 0, None

    def report(error: GearshiftError) -> None:
        nonlocal failed, first
        failed, first = failed + 1, first or error
        if total > 1:
            log.warning("%s", error)

    yield from read_ahead(_read_files([stream for stream in streams if not stream.live], report))
    yield from take_turns([stream for stream in streams if stream.live], interval_s, report)
    if first and total == 1:
        raise first
    if failed:
        raise GearshiftError(f"{failed} of {total} files could not be read. Replace or remove them.")


def _read_files(streams: Sequence[Stream], report: Callable[[GearshiftError], None]) -> Arrivals:
    for stream in streams:
        origin = stream.origin
        assert isinstance(origin, Path | list)
        frames = read_video(origin, stream.name) if isinstance(origin, Path) else read_stills(origin, report)
        yield stream, "online"
        try:
            with closing(frames):
                yield from ((stream, frame) for frame in frames)
        except GearshiftError as error:
            report(error)
        yield stream, "ended"


def _stream_of(source: Source, realtime: bool) -> tuple[Stream, bool]:
    """With whether it is a loose image: one file, without a name of its own."""
    address, aim, name = source
    if not isinstance(address, os.PathLike) and (camera := find_camera(str(address), aim.capture)):
        return Stream(name or camera.name, camera, aim, live=True), False
    origin = _files_at(path := Path(str(address)))
    live = realtime and isinstance(origin, Path)
    return Stream(name or printable(str(path)), origin, aim, live), origin == [path] and not name


def _joined(images: list[Stream]) -> Stream:
    first, *others = images
    paths = [path for stream in images if isinstance(stream.origin, list) for path in stream.origin]
    return replace(first, name=f"{first.name} and {len(others)} more", origin=paths) if others else first


def _files_at(path: Path) -> Path | list[Path]:
    """A video, or still images."""
    if not os.path.lexists(path):
        raise GearshiftError(f"{path} does not exist. {WHAT_TO_NAME}")
    if not path.is_dir():
        return [path] if path.suffix.lower() in IMAGE_SUFFIXES else path
    if not (images := find_images(path)):
        raise GearshiftError(
            f"There are no images in {path}. Name a folder of .jpg or .png files, or each video."
        )
    return images
