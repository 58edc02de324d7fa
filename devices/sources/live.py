"""Streams whose frames keep coming whether or not anyone is ready. Only each one's newest frame is kept."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...core.errors import GearshiftError
from ...core.progress import log
from .cameras import Camera
from .capturing import capture_for_ever
from .files import read_video
from .streams import Arrivals, Frame, Frames, Status, Stream

STALE_S = 1.0
RELEASE_S = 2.0  # for cameras to let go; one that hangs is left to its timeout


def take_turns(
    streams: Sequence[Stream], interval_s: Callable[[float], float], report: Callable[[GearshiftError], None]
) -> Arrivals:
    """The stream that has waited longest goes next, its frames on average `interval_s(fps)` apart or more."""
    lock = threading.RLock()  # entered directly, as a signal could leave it held inside Condition's code
    changed, stop = threading.Condition(lock), threading.Event()
    feeds = [_Feed(stream, changed, stop) for stream in streams]
    queue = deque(feeds)
    try:
        while queue:
            with lock:
                while not (feed := next((feed for feed in queue if not feed.wait_s()), None)):
                    changed.wait(min(60, *(feed.wait_s() for feed in queue)))
                item = feed.take(interval_s)
            queue.remove(feed)
            if item != "ended":
                queue.append(feed)
            if item:
                yield feed.stream, item
            if item == "ended" and feed.error:
                if not isinstance(feed.error, GearshiftError):
                    raise feed.error
                report(feed.error)
    finally:
        stop.set()
        give_up = time.monotonic() + RELEASE_S
        for feed in feeds:
            feed.thread.join(max(0, give_up - time.monotonic()))
            if feed.dropped:
                log.info("Dropped %d frames of %s to stay in real time", feed.dropped, feed.stream.name)


class _Feed:
    """A thread that reads one stream, and the slot that it fills."""

    def __init__(self, stream: Stream, changed: threading.Condition, stop: threading.Event) -> None:
        self.stream, self._changed, self._stop = stream, changed, stop
        self.error: Exception | None = None
        self.dropped = self._taken = 0
        self._frame: Frame | None = None
        self._status: Status | None = None
        self._told: Status | None = None
        self._due = 0.0
        self.thread = threading.Thread(target=self._fill, name="gearshift camera", daemon=True)
        self.thread.start()

    def wait_s(self) -> float:
        """Until there is something to take."""
        if self._status != self._told:
            return 0
        return max(0, self._due - time.monotonic()) if self._frame else math.inf

    def take(self, interval_s: Callable[[float], float]) -> Frame | Status | None:
        """A frame comes after word that its camera is online, and before word that it has gone."""
        frame, now = self._frame, time.monotonic()
        status = "online" if frame else self._status
        if status != self._told or not frame:
            self._told = status
            return status
        self._frame = None
        if self._status != "ended" and now - (frame.captured or now) > max(STALE_S, 2 / frame.fps):
            return None
        # Counted from when the last frame was due, so that a cap at the source's own rate drops nothing.
        self._due = max(self._due, now - interval_s(frame.fps) / 2) + interval_s(frame.fps)
        self.dropped, self._taken = frame.number - self._taken, self._taken + 1
        return replace(frame, dropped=self.dropped)

    def _fill(self) -> None:
        try:
            with closing(self._items()) as items:
                for item in items:
                    if self._stop.is_set():
                        break
                    self._put(item)
        except Exception as error:  # raised again after the last frame
            self.error = error
        finally:
            self._put("ended")

    def _put(self, item: Frame | Status) -> None:
        with self._changed:
            if isinstance(item, Frame):
                self._frame, self._status = replace(item, captured=time.monotonic()), "online"
            else:
                self._status = item
            self._changed.notify()

    def _items(self) -> Generator[Frame | Status, None, None]:
        origin, name = self.stream.origin, self.stream.name
        if isinstance(origin, Camera):
            return capture_for_ever(origin, name, self._stop)
        assert isinstance(origin, Path)
        return _at_own_pace(read_video(origin, name), self._stop)


def _at_own_pace(frames: Frames, stop: threading.Event) -> Frames:
    with closing(frames):
        start = None
        for frame in frames:
            start = time.monotonic() - frame.clock if start is None else start
            stop.wait(max(0, start + frame.clock - time.monotonic()))
            yield frame
