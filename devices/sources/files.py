"""Images and videos as frames, with none dropped."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import cv2

from ...core.errors import GearshiftError
from ...core.progress import log
from ...core.text import printable
from ..pixels import read_image, turned
from ..pixels.timestamps import time_taken
from .routes import is_old_opencv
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


def read_stills(paths: Iterable[Path], report: Callable[[GearshiftError], None], full_size: bool) -> Frames:
    taken = 0.0
    for number, path in enumerate(paths):
        try:  # for motion and events, stills count as a second apart
            picture, taken = read_image(path, full_size), time_taken(path) or taken + 1
            yield Frame(picture, printable(str(path)), number, time.time(), number, still=True, taken=taken)
        except GearshiftError as error:
            report(error)


def read_video(path: Path, name: str, wanted: Wanted = lambda *_: True) -> Frames:
    if printable(str(path.absolute())) != str(path.absolute()):  # OpenCV would crash
        raise GearshiftError(f"Cannot read {str(path)!r}: its path is not valid UTF-8. Rename it.")
    # The absolute path keeps FFmpeg from taking a name with a colon for a protocol.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        fps, promised = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        upright = _take_over_turning(capture)
        count, position, rate = 0, 0.0, fps if fps > 0 else 30
        is_text = capture.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"ansi")  # FFmpeg would draw it
        while not is_text and capture.grab():
            position = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            clock = position or count / rate  # a bare stream has no times
            if wanted(clock, rate):
                if (picture := capture.retrieve()[1]) is None:
                    break
                yield Frame(turned(picture, upright), name, count, round(clock, 6), clock, fps=rate)
            count += 1
    finally:
        capture.release()
    if not count:
        raise GearshiftError(f"Cannot read {path}: it is not a video in a known format, or it is damaged.")
    # Where the frame rate varies or sound runs on, the header's count is only an estimate.
    missing = promised - max(count, position * fps) - 2 if fps > 0 else 0
    if missing > 0.1 * promised > 0:
        raise GearshiftError(f"{path} is cut off after {count} of {promised:.0f} frames. Copy it again.")
    if missing > 0:
        log.warning("%s may be cut off: it gave %d frames, and its header says %.0f.", path, count, promised)


def _take_over_turning(capture: cv2.VideoCapture) -> int:
    """Degrees clockwise that set a phone's video upright. Some OpenCVs do not turn it; 4.6 does, wrongly."""
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    angle = capture.get(cv2.CAP_PROP_ORIENTATION_META)
    return round((-angle if is_old_opencv() else angle) / 90) % 4 * 90 if capture.isOpened() else 0
