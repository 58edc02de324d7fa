"""A stream whose frames keep coming whether or not anyone is ready. Only its newest frame is kept."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from .cameras import Camera
from .capturing import capture_for_ever
from .files import read_video
from .streams import Frame, Frames, Status, Stream

STALE_S = 1.0

Interval = Callable[[float], float]  # from a source's frame rate, to the least seconds between answers


class Feed:
    """A thread that reads one stream, and the slot that it fills. Hold `changed` to look at the slot."""

    def __init__(self, stream: Stream, interval_s: Interval, changed: threading.Condition) -> None:
        self.name, self.origin = stream.name, stream.origin
        self.error: Exception | None = None
        self.dropped = self._taken = 0
        self.waiting_since: float | None = None
        self._interval_s, self._changed, self._stop = interval_s, changed, threading.Event()
        self._frame: Frame | None = None
        self._status: Status | None = None
        self._told: Status | None = None
        self._next_due: float | None = None
        self.thread = threading.Thread(target=self._fill, name="gearshift camera", daemon=True)
        self.thread.start()

    def take(self) -> Frame | Status | None:
        """A frame comes after word that its camera is online, and before word that it has gone."""
        status = "online" if self._frame else self._status
        if status != self._told:
            self._told = item = status
        else:
            item = self._take_frame()
        if not self._frame and self._status == self._told:
            self.waiting_since = None
        return item

    def stop(self) -> None:
        self._stop.set()

    def _take_frame(self) -> Frame | None:
        frame, self._frame = self._frame, None
        if not frame or not frame.captured:
            return None
        if self._status != "ended" and time.monotonic() - frame.captured > max(STALE_S, 2 / frame.fps):
            return None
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
        now = time.monotonic()
        with self._changed:
            if not isinstance(item, Frame):
                self._status = item
            elif self._is_due(now, item.fps) or self._frame:
                due = self._frame.due if self._frame else now
                self._frame, self._status = replace(item, captured=now, due=due), "online"
            else:
                return
            self.waiting_since = self.waiting_since or now
            self._changed.notify()

    def _is_due(self, now: float, fps: float) -> bool:
        """Takes the frame nearest to each beat, so that a cap at the source's own rate drops nothing."""
        interval_s, due = self._interval_s(fps), self._next_due or now
        if now < due - min(interval_s, 1 / fps) / 2 and due - now <= 2 * interval_s:
            return False
        self._next_due = min(max(due, now - interval_s / 2), now + interval_s / 2) + interval_s
        return True

    def _items(self) -> Generator[Frame | Status, None, None]:
        if isinstance(self.origin, Camera):
            return capture_for_ever(self.origin, self.name, self._stop)
        assert isinstance(self.origin, Path)
        return _at_own_pace(read_video(self.origin, self.name), self._stop)


def _at_own_pace(frames: Frames, stop: threading.Event) -> Frames:
    with closing(frames):
        start = None
        for frame in frames:
            start = time.monotonic() - frame.clock if start is None else start
            stop.wait(max(0, start + frame.clock - time.monotonic()))
            yield frame
