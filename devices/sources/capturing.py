"""A camera's frames for ever, through unplugging, reboots and stalls."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import count

import cv2

from ..pixels import as_picture
from .cameras import Camera
from .streams import Frame, Status, Wanted

FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 10.0
STALL_S, STALL_FRAMES = 0.5, 4


def capture_for_ever(
    camera: Camera, name: str, stop: threading.Event, wanted: Wanted
) -> Generator[Frame | Status, None, None]:
    numbers, wait_s = count(), FIRST_WAIT_S
    while not stop.is_set():
        filmed = False
        with suppress(cv2.error), closing(_connection(camera, name, numbers, wanted)) as frames:
            for frame in frames:
                filmed, wait_s = True, FIRST_WAIT_S  # only now: a camera may connect and send nothing
                if frame:
                    yield frame
        if not filmed:  # some give one picture for each connection, and are well
            yield "offline"
        stop.wait(wait_s)
        wait_s = min(2 * wait_s, LONGEST_WAIT_S)


def _connection(
    camera: Camera, name: str, numbers: Iterator[int], wanted: Wanted
) -> Generator[Frame | None, None, None]:
    """None for a frame that is not wanted.

    After a stall, a backlog arrives faster than the camera films. It is old, so it is skipped.
    """
    capture = camera.open()
    try:
        usual_s, last, backlog_until = 1 / 30, None, 0.0
        for taken in count(1):
            if not capture.grab():
                return
            now, number = time.monotonic(), next(numbers)
            gap_s, last = now - (last or now - usual_s), now
            if now < backlog_until and gap_s < usual_s / 2:
                continue
            stalled = gap_s > max(STALL_S, STALL_FRAMES * usual_s) and now >= backlog_until + 2 * gap_s
            if stalled:  # but not twice running, for then the camera is simply slow
                backlog_until = now + gap_s
                continue
            if gap_s > 0.8 * usual_s:
                backlog_until = min(backlog_until, now)
            usual_s += (gap_s - usual_s) * max(1 / (taken + 1), 0.05)
            if not wanted(now, fps := 1 / max(usual_s, 1e-3)):
                yield None
            elif (picture := capture.retrieve()[1]) is None:
                return
            else:
                yield Frame(as_picture(picture), name, number, time.time(), now, fps=fps)
    finally:
        capture.release()  # a CSI camera that is not released stays locked
