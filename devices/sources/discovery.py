"""From what the user named to streams."""

import os
import statistics
from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path

from ...core import GearshiftError, log, printable
from ..vision.images import IMAGE_SUFFIXES, find_files, find_images
from ..vision.timestamps import time_taken
from .cameras import find_camera
from .streams import Source, Stream

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg"}
    | {".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
NAMED = 5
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
            streams[name] = stream._replace(name=name)
    return list(streams.values())


def as_one_camera(streams: Sequence[Stream], name: str) -> list[Stream]:
    """Its photos become one stream. Its videos follow, by the times in their names if all have one."""
    photos = [stream for stream in streams if isinstance(stream.origin, list)]
    others = [stream for stream in streams if stream not in photos]
    times = [time_taken(each.origin) if isinstance(each.origin, Path) else None for each in others]
    if None not in times:
        others = [each for _, each in sorted(zip(times, others, strict=True), key=itemgetter(0))]
    return [
        each._replace(name=name, is_named=True) for each in [*([_joined(photos)] if photos else []), *others]
    ]


def in_order_of_time(stream: Stream) -> Stream:
    """Photos, sorted by when they were taken. One that does not say stays behind the one before it."""
    if not isinstance(stream.origin, list):
        if isinstance(stream.origin, Path) and not (stream.live or stream.start or time_taken(stream.origin)):
            log.warning("%s is dated by when it was last written. --start says when it began.", stream.origin)
        return stream
    times: list[float] = []
    undated = 0
    for taken in map(time_taken, stream.origin):
        undated += taken is None
        times.append(taken or (times[-1] + 1 if times else 0))
    if undated:
        message = "%d photos of %s have no time in their EXIF data or names, and count as a second apart."
        log.warning(message, undated, stream.name)
    photos = [path for _, path in sorted(zip(times, stream.origin, strict=True), key=itemgetter(0))]
    intervals = [later - earlier for earlier, later in pairwise(sorted({*times}))]
    return stream._replace(origin=photos, interval_s=statistics.median_low(intervals or [1]))


def _stream_of(source: Source, realtime: bool) -> tuple[Stream, bool]:
    """Also returns whether it is a loose image: one file, without a name of its own."""
    address, config, name = source
    if not isinstance(address, os.PathLike) and (camera := find_camera(str(address), config.capture)):
        return Stream(name or camera.name, camera, config, live=True), False
    origin = _files_at(path := Path(str(address)))
    live = realtime and isinstance(origin, Path)
    return Stream(name or printable(str(path)), origin, config, live, bool(name)), origin == [
        path
    ] and not name


def _joined(images: list[Stream]) -> Stream:
    first, *others = images
    paths = [path for stream in images if isinstance(stream.origin, list) for path in stream.origin]
    return first._replace(name=f"{first.name} and {len(others)} more", origin=paths) if others else first


def _files_at(path: Path) -> Path | list[Path]:
    """A video, or still images."""
    if not os.path.lexists(path):
        raise GearshiftError(f"{path} does not exist. {WHAT_TO_NAME}")
    if not path.is_dir():
        return [path] if path.suffix.lower() in IMAGE_SUFFIXES else path
    if videos := find_files(path, VIDEO_SUFFIXES):
        names = ", ".join(str(video.relative_to(path)) for video in videos[:NAMED])
        more = f" and {len(videos) - NAMED} more" * (len(videos) > NAMED)
        log.warning("Skipped %s%s in %s. A folder is read for images; name each video.", names, more, path)
    if not (images := find_images(path)):
        raise GearshiftError(
            f"There are no images in {path}. Name a folder of .jpg or .png files, or each video."
        )
    return images
