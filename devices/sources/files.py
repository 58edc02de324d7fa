"""Images and videos as frames, with none dropped."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from ...core import GearshiftError, log, printable
from ..vision import Scale, read_image
from ..vision.timestamps import time_taken
from .streams import Frame, Frames, Wanted

AHEAD = 3
T = TypeVar("T")


def read_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Decode on another thread, while the last frame is being classified."""
    with closing(items), ThreadPoolExecutor(1, "gearshift reader") as reader:
        coming = deque(reader.submit(next, items, None) for _ in range(AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item


def read_stills(
    paths: Iterable[Path], scale: Scale, report: Callable[[GearshiftError], None], full_size: bool
) -> Frames:
    """One that does not say when it was taken follows the last by a second, or else has its file's time."""
    taken = None
    for number, path in enumerate(paths):
        try:  # for motion and the debounce, stills count as a second apart
            picture = read_image(path, full_size, scale)
            taken = time_taken(path) or (taken + 1 if taken else path.stat().st_mtime)
            yield Frame(picture, printable(str(path)), number, taken, number, still=True, taken=taken)
        except GearshiftError as error:
            report(error)


def read_video(
    path: Path, name: str, wanted: Wanted = lambda *_: True, start: float | None = None, after: float = 0
) -> Frames:
    """Damaged frames keep their numbers, and are left out.

    Without a `start`, it began at the time in its name, or else ended when its file was last written.
    Nothing is given from before the Unix time `after`, up to which an earlier part of the recording reaches.
    """
    from .video import VideoFile

    count = damaged = 0
    seconds = 0.0
    with closing(VideoFile(path)) as video:
        written = round(path.stat().st_mtime - video.promised_frames / video.fps, 3)
        epoch = start or time_taken(path) or max(written, after)
        for count, frame in enumerate(video.frames(), 1):
            if frame is None:
                damaged += 1
                continue
            seconds = video.seconds(frame, count - 1)
            if epoch + seconds < after - 0.5 / video.fps or not wanted(seconds, video.fps):
                continue
            picture = frame.picture()
            if picture is None:
                damaged += 1
            else:
                yield Frame(picture, name, count - 1, round(seconds, 6), seconds, fps=video.fps, epoch=epoch)
    if count == damaged:
        raise video.unreadable()
    if damaged:
        log.warning("%d of the %d frames of %s are damaged, and got no answer.", damaged, count, path)
    # Where the frame rate varies or sound runs on, the header's count is only an estimate.
    promised = video.promised_frames
    missing = promised - max(count, seconds * video.fps) - 2
    if missing > 0.1 * promised > 0:
        raise GearshiftError(f"{path} is cut off after {count} of {promised} frames. Copy it again.")
    if missing > 0:
        log.warning("%s may be cut off: it gave %d frames, and its header says %d.", path, count, promised)
