"""What an output does, and the guards that keep one that fails or is slow from touching the frames."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from ....core.errors import cause_of
from ....core.progress import log
from ....core.threads import start_thread

# How long one message may take: when a run is stopped, before /health tells, and in a run on files.
GOODBYE_S, STUCK_S, PATIENCE_S = 2.0, 5.0, 30.0


class Reopen:
    """Files may have been moved away, as log rotation does."""


class Output:
    wants: tuple[type, ...] = ()  # among Result, Event, Snapshot, Reopen and the kinds of Message
    closing_s = math.inf  # that a queue may still spend on it when a run is stopped
    trouble: str | None = None  # what keeps it from its work just now

    def start(self) -> None:
        """Called at the start, and again after each reload."""

    def guards(self) -> "list[Guarded]":
        """That it sends through."""
        return []

    def problem(self) -> str | None:
        return self.trouble

    def send(self, message: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Called once, also if it never started."""


class Guarded(Output):
    """A message that fails is counted, and the next is tried."""

    def __init__(self, name: str, output: Output) -> None:
        self.name, self.output, self.wants, self.dropped = name, output, output.wants, 0
        self.last_failure: str | None = None
        self._failing: dict[type | None, str] = {}  # by kind of message, until one of that kind gets through
        self._broken: BrokenPipeError | None = None

    def start(self) -> None:
        self.output.start()

    def guards(self) -> "list[Guarded]":
        return [self, *self.output.guards()]

    def problem(self) -> str | None:
        return self.output.problem() or next(iter([*self._failing.values()]), None)

    def check(self) -> None:
        """A reader that has gone will not come back, so that ends the run."""
        if self._broken:
            raise self._broken

    def send(self, message: Any) -> None:
        try:
            self.output.send(message)
            self._failing.pop(type(message), None)
        except BrokenPipeError as error:
            self._broken = error
        except Exception as error:  # such as a full disk, which may pass
            self._drop(type(message), getattr(error, "strerror", None) or cause_of(error).rstrip("."))

    def finish(self) -> None:
        """At the end of a run on files."""

    def close(self) -> None:
        self.output.close()

    def _drop(self, kind: type | None, reason: str) -> None:
        self.dropped += 1
        if not self._failing:
            log.warning("Dropping items meant for %s: %s. Answers go on.", self.name, reason)
        self._failing[kind] = self.last_failure = reason


class Queued(Guarded):
    """Runs an output on its own thread.

    When it falls behind, the oldest message goes. With `waits`, as for files, the sender waits instead.
    """

    def __init__(self, name: str, output: Output, limit: int, waits: bool = False) -> None:
        super().__init__(name, output)
        self.limit, self._waits = limit, waits
        self._waiting = deque[Any]()
        # Entered directly: a signal's exception inside Condition's own Python code would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._closing, self._busy_since = False, None
        self._thread = start_thread(name, self._deliver)

    def problem(self) -> str | None:
        return super().problem() or ("it is stuck" if self._is_busy_for(STUCK_S) else None)

    def send(self, message: Any) -> None:
        with self._lock:
            while self._waits and len(self._waiting) >= self.limit and self._is_working():
                self._changed.wait(0.1)
            if len(self._waiting) >= self.limit:
                self._waiting.popleft()
                self._drop(None, "it has fallen behind")
            self._waiting.append(message)
            self._changed.notify_all()

    def finish(self) -> None:
        """What waits is delivered, however slowly."""
        with self._lock:
            while (self._waiting or self._busy_since) and self._is_working():
                self._changed.wait(0.1)
            if left := len(self._waiting) + bool(self._busy_since):
                self.dropped, self.last_failure = self.dropped + left, self.problem()
                self._waiting.clear()

    def close(self) -> None:
        """What waits is delivered, for as long as the output takes it briskly and allows."""
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        give_up = time.monotonic() + self.output.closing_s
        while self._thread.is_alive() and not self._is_busy_for(GOODBYE_S) and time.monotonic() < give_up:
            self._thread.join(0.05)
        with self._lock:
            self.dropped += len(self._waiting) + (self._thread.is_alive() and self._is_working())
            self._waiting.clear()
        super().close()
        if self.dropped:
            log.warning("Dropped %d items meant for %s.", self.dropped, self.name)

    def _is_working(self) -> bool:
        return not (self._broken or self._is_busy_for(PATIENCE_S))

    def _is_busy_for(self, seconds: float) -> bool:
        return (since := self._busy_since) is not None and time.monotonic() - since > seconds

    def _deliver(self) -> None:
        while not self._broken:
            with self._lock:
                self._busy_since = None
                if not self._waiting:
                    self._failing.pop(None, None)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                message, self._busy_since = self._waiting.popleft(), time.monotonic()
            super().send(message)


def dropped_by_name(guards: Iterable[Guarded]) -> dict[str, int]:
    counts = Counter[str]()
    for guard in guards:
        counts[guard.name] += guard.dropped
    return counts
