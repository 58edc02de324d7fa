"""What a sink does, and the guards that keep one that fails or is slow from touching the frames."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ...core import cause_of, log, start_thread

BACKLOG = 8192  # lines or events: two for each of the most regions that there can be
# How long one item may take: when a run is stopped, before /health tells, and in a run on files.
GOODBYE_S = 2.0
STUCK_S = 5.0
PATIENCE_S = 30.0


class Reopen:
    """Files may have been moved away, as log rotation does."""


class Sink:
    name: str  # in the log, /health and /metrics
    wants: tuple[type, ...] = ()  # among FrameResult, Event, Snapshot, Reopen and, after each step, SiteState
    fatal: tuple[type[Exception], ...] = ()  # errors that end the run
    closing_s = math.inf  # that its queue may still take when a run is stopped

    def backlog(self) -> int:
        """How many items may wait for `send`, which then has a thread of its own. 0 if it never waits."""
        return 0

    def start(self) -> None:
        """Called at the start, and again after each reload."""

    def problem(self) -> str | None:
        """What keeps it from its work just now."""

    def items(self, record: Any) -> Iterable[Any]:
        """What to `send` for a record. This runs in the service's loop, so it must not wait."""
        return [record]

    def send(self, item: Any) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """At the end of a run on files. It raises if something that was sent has not arrived."""

    def close(self) -> None:
        """Called once, also if it never started."""


def guard(sink: Sink, waits: bool) -> "Guard":
    return QueuedGuard(sink, waits) if sink.backlog() else Guard(sink)


class Guard:
    """An item that fails is counted, and the next is tried."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.dropped = 0
        self.last_failure: str | None = None
        self.fatal_error: Exception | None = None
        self._failing: dict[object, str] = {}  # by kind of item, until one of that kind gets through

    def problem(self) -> str | None:
        return self.sink.problem() or next(iter([*self._failing.values()]), None)

    def deliver(self, record: object) -> None:
        if isinstance(record, self.sink.wants):
            self._try(self._put_items, record)

    def finish(self) -> None:
        """At the end of a run on files."""
        self._try(lambda _: self.sink.finish(), None)

    def close(self) -> None:
        self.sink.close()

    def _put_items(self, record: object) -> None:
        for item in self.sink.items(record):
            self._put(item)

    def _put(self, item: object) -> None:
        self.sink.send(item)

    def _try(self, work: Callable[[Any], None], item: object) -> None:
        try:
            work(item)
            self._failing.pop((work, type(item)), None)
        except self.sink.fatal as error:
            self.fatal_error = error
        except Exception as error:  # such as a full disk, which may pass
            self._drop((work, type(item)), getattr(error, "strerror", None) or cause_of(error).rstrip("."))

    def _drop(self, kind: object, reason: str) -> None:
        self.dropped += 1
        if not self._failing:
            log.warning("Dropping items meant for %s: %s. Answers go on.", self.sink.name, reason)
        self._failing[kind] = self.last_failure = reason


class QueuedGuard(Guard):
    """Sends on a thread of its own.

    When that falls behind, the oldest item goes. With `waits`, as for files, the loop waits instead.
    """

    def __init__(self, sink: Sink, waits: bool) -> None:
        super().__init__(sink)
        self._waits = waits
        self._waiting = deque[Any]()
        # Entered directly: a signal's exception inside Condition's own Python code would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._closing = False
        self._busy_since = None
        self._thread = start_thread(sink.name, self._deliver)

    def problem(self) -> str | None:
        return super().problem() or ("it is stuck" if self._is_busy_for(STUCK_S) else None)

    def finish(self) -> None:
        """What waits is delivered, however slowly."""
        with self._lock:
            while (self._waiting or self._busy_since) and self._is_working():
                self._changed.wait(0.1)
            if left := len(self._waiting) + bool(self._busy_since):
                self.dropped = self.dropped + left
                self.last_failure = self.problem()
                self._waiting.clear()
        super().finish()

    def close(self) -> None:
        """What waits is delivered, for as long as the sink takes it briskly and allows."""
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        give_up = time.monotonic() + self.sink.closing_s
        while self._thread.is_alive() and not self._is_busy_for(GOODBYE_S) and time.monotonic() < give_up:
            self._thread.join(0.05)
        with self._lock:
            self.dropped += len(self._waiting) + (self._thread.is_alive() and self._is_working())
            self._waiting.clear()
        super().close()
        if self.dropped:
            log.warning("Dropped %d items meant for %s.", self.dropped, self.sink.name)

    def _put(self, item: object) -> None:
        limit = self.sink.backlog()
        with self._lock:
            while self._waits and len(self._waiting) >= limit and self._is_working():
                self._changed.wait(0.1)
            if len(self._waiting) >= limit:
                self._waiting.popleft()
                self._drop(None, "it has fallen behind")
            self._waiting.append(item)
            self._changed.notify_all()

    def _is_working(self) -> bool:
        return not (self.fatal_error or self._is_busy_for(PATIENCE_S))

    def _is_busy_for(self, seconds: float) -> bool:
        return (since := self._busy_since) is not None and time.monotonic() - since > seconds

    def _deliver(self) -> None:
        while not self.fatal_error:
            with self._lock:
                self._busy_since = None
                if not self._waiting:
                    self._failing.pop(None, None)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                item = self._waiting.popleft()
                self._busy_since = time.monotonic()
            self._try(self.sink.send, item)
