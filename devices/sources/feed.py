"""A stream whose frames keep coming whether or not anyone is ready.

Only its newest frame is kept, unless the run needs it unbroken.
"""

import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..camera_config import Demand
from .cameras import Camera
from .capture import capture_for_ever
from .decoders import Skipped
from .files import read_video
from .streams import Frame, Frames, Offline, Status, Stream

STALE_S = 1.0
MOST_QUEUED = 64
SILENT_S = 6.3  # longer than a read's timeout and the first retry
SILENT_FRAMES = 3
# A camera that is as slow as a polled one, or still connecting, has longer.
SLOW_GAP_S, SLOW_FRAME_S = 0.45, 12.0
REFRESH_S = 0.2  # between beats, a frame that has waited this long gives way to a newer one


class Feed:
    """A thread that reads one stream, and the slot that it fills. Hold `changed` to look at the slot."""

    def __init__(self, stream: Stream, demand: Demand, changed: threading.Condition) -> None:
        self.name = stream.name
        self.origin = stream.origin
        self.error: Exception | None = None
        self.dropped = 0  # frames that were due, and gave way to a later one
        self.waiting_since: float | None = None
        self.demand = demand  # replaced from outside, as the budget or the regions change
        self._changed = changed
        self._stop = threading.Event()
        self._frame: Frame | None = None
        self._earlier = deque[Frame]()  # that wait before it, in an unbroken stream
        self._status: Status | Offline | None = None
        self._reported: Status | Offline | None = None
        self._last_arrival = time.monotonic()
        self._fps = 30.0
        self._torn = False
        self._gaps_s = deque[float](maxlen=4)  # between its last frames, also across connections
        self._next_due: float | None = None
        self._video_start: float | None = None
        self.thread = threading.Thread(target=self._fill, name="gearshift camera", daemon=True)
        self.thread.start()

    def take(self) -> Frame | Status | Offline | None:
        """The waiting frame, which also shows that the camera is online, or else a change of status."""
        item = None
        if self._frame:
            item = self._take_frame()
            self._reported = "online"
        elif self._status != self._reported:
            self._reported = item = self._status
        if not self._frame and self._status == self._reported:
            self.waiting_since = None
        return item

    def check_silence(self) -> None:
        """Another thread calls this, since the feed's own may be stuck in a call for much longer."""
        silent_s = time.monotonic() - self._last_arrival
        if self._status in (None, "online") and silent_s > self._patience_s():
            self._put(Offline("Its pictures arrive damaged." if self._torn else "It sends no pictures."))

    def stop(self) -> None:
        self._stop.set()

    def _patience_s(self) -> float:
        """A slow camera keeps its own pace, which may vary."""
        if not (gaps_s := self._gaps_s.copy()):
            return SILENT_S if self._torn else SLOW_FRAME_S
        least_s = SLOW_FRAME_S if min(gaps_s) > SLOW_GAP_S else SILENT_S
        return max(least_s, SILENT_FRAMES * max(1 / self._fps, min(max(gaps_s), SLOW_FRAME_S)))

    def _take_frame(self) -> Frame | None:
        if self._earlier:
            frame = self._earlier.popleft()
        else:
            frame = self._frame
            self._frame = None
        if not frame or not frame.captured:
            return None
        if self._status != "ended" and time.monotonic() - frame.captured > max(STALE_S, 2 / frame.fps):
            self.dropped += 1
            return None
        return replace(frame, dropped=self.dropped)

    def _fill(self) -> None:
        try:
            with closing(self._items()) as items:
                for item in items:
                    if self._stop.is_set():
                        break
                    self._torn = item == "damaged"
                    if not (self._torn or isinstance(item, Offline)):
                        self._gaps_s.append(time.monotonic() - self._last_arrival)
                        self._last_arrival = time.monotonic()
                    if not isinstance(item, str):
                        self._put(item)
        except Exception as error:  # raised again after the last frame
            self.error = error
        finally:
            self._put("ended")

    def _put(self, item: Frame | Status | Offline) -> None:
        now = time.monotonic()
        with self._changed:
            if not isinstance(item, Frame):
                self._status = item
            elif self._wants(now, item.fps):
                if self._is_due(now, item.fps):
                    self._queue_the_waiting_frame(now)
                    self.dropped += bool(self._frame)
                    self._schedule_next(now, item.fps)
                due = self._frame.due if self._frame else now
                self._frame = replace(item, captured=now, due=due)
                self._status = "online"
            else:
                return
            self.waiting_since = self.waiting_since or now
            self._changed.notify()

    def _queue_the_waiting_frame(self, now: float) -> None:
        if self._frame and self.name in self.demand.unbroken:
            earlier = self._earlier
            while earlier and (len(earlier) == MOST_QUEUED or now - (earlier[0].captured or 0) > STALE_S):
                earlier.popleft()
                self.dropped += 1
            earlier.append(self._frame)
            self._frame = None

    def _wants(self, now: float, fps: float) -> bool:
        waiting = self._frame
        return self._is_due(now, fps) or bool(waiting and now - (waiting.captured or 0) > REFRESH_S)

    def _is_due(self, now: float, fps: float) -> bool:
        """Takes the frame nearest to each beat, so that a cap at the source's own rate drops nothing."""
        interval_s = self.demand.interval_s(fps)
        due = self._next_due or now
        return now >= due - min(interval_s, 1 / fps) / 2 or due - now > 2 * interval_s

    def _schedule_next(self, now: float, fps: float) -> None:
        interval_s = self.demand.interval_s(fps)
        due = self._next_due or now
        self._next_due = min(max(due, now - interval_s / 2), now + interval_s / 2) + interval_s

    def _items(self) -> Generator[Frame | Skipped | Offline, None, None]:
        if isinstance(self.origin, Camera):
            return capture_for_ever(self.origin, self.name, self._stop, self._wanted, lambda: self.demand)
        assert isinstance(self.origin, Path)
        return self._played(self.origin)

    def _played(self, video: Path) -> Frames:
        """A video that stands in for a camera is taken to happen now."""
        with closing(read_video(video, self.name, self._wanted_at_own_pace)) as frames:
            for frame in frames:
                yield replace(frame, epoch=time.time() - frame.time)

    def _wanted(self, _clock: float, fps: float) -> bool:
        self._fps = fps
        return self._stop.is_set() or self._wants(time.monotonic(), fps)  # a frame lets `_fill` see the stop

    def _wanted_at_own_pace(self, clock: float, fps: float) -> bool:
        self._video_start = self._video_start or time.monotonic() - clock
        self._stop.wait(max(0, self._video_start + clock - time.monotonic()))
        self._last_arrival = time.monotonic()
        return self._wanted(clock, fps)
