"""From what the user named to one sequence of frames: files in turn, then all that is live together."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..errors import GearshiftError
from ..pixels.images import IMAGE_SUFFIXES, find_images
from ..progress import log
from ..text import printable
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
    loose: list[Path] = []
    for address, aim, name in sources:
        camera = None if isinstance(address, os.PathLike) else find_camera(str(address), aim.capture)
        path = Path(str(address))
        origin = camera or _files_at(path)
        if isinstance(origin, list) and origin == [path] and not name:
            if loose:
                loose += origin
                continue
            loose = origin
        else:
            loose = []
        name = name or (camera.name if camera else printable(str(path)))
        if name in streams:
            name = f"{name} ({len(streams) + 1})"
        streams[name] = Stream(
            name, origin, aim, live=bool(camera) or (realtime and isinstance(origin, Path))
        )
    return [_named_for_all(stream) for stream in streams.values()]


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


def _named_for_all(stream: Stream) -> Stream:
    if (
        isinstance(stream.origin, list)
        and stream.origin[1:]
        and stream.name == printable(str(stream.origin[0]))
    ):
        return replace(stream, name=f"{stream.name} and {len(stream.origin) - 1} more")
    return stream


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
