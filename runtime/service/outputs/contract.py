"""What an output does, and the queue that keeps a slow one from delaying frames."""

import math
import threading
import time
from collections import deque
from typing import Any

from ....core.errors import first_line
from ....core.progress import log
from ....core.threads import start_thread

STUCK_S = 2.0  # on one message


class Reopen:
    """Files may have been moved away, as log rotation does."""


class Output:
    wants: tuple[type, ...] = ()  # among Result, Event, Snapshot, Reopen and the kinds of Message
    queue: "Queued | None" = None  # that it sends through
    closing_s = math.inf  # that a queue may still spend on it at the end
    trouble: str | None = None  # what keeps it from its work just now

    def start(self) -> None:
        """Called at the start, and again after each reload."""

    def problem(self) -> str | None:
        return self.trouble

    def send(self, message: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Called once, also if it never started."""


class Queued(Output):
    """Runs an output on its own thread, where a message that fails is counted and the next is tried.

    When it falls behind, the oldest message goes. With `waits`, as for files, the sender waits instead.
    """

    def __init__(self, name: str, output: Output, limit: int, waits: bool = False) -> None:
        self.name, self.wants, self.dropped, self.queue = name, output.wants, 0, self
        self.limit, self.waits = limit, waits
        self._output, self._waiting = output, deque[Any]()
        # Entered directly: a signal's exception inside Condition's own Python code would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._closing, self._busy_since = False, None
        self._broken: BrokenPipeError | None = None
        self._thread = start_thread(name, self._deliver)

    def start(self) -> None:
        self._output.start()

    def problem(self) -> str | None:
        return self._output.problem() or self.trouble or ("it is stuck" if self._is_stuck() else None)

    def check(self) -> None:
        """A reader that has gone will not come back, so that ends the run."""
        if self._broken:
            raise self._broken

    def send(self, message: Any) -> None:
        with self._lock:
            if self.waits:
                self._changed.wait_for(lambda: len(self._waiting) < self.limit or self._broken)
            if len(self._waiting) >= self.limit:
                self._waiting.popleft()
                self._drop("it has fallen behind")
            self._waiting.append(message)
            self._changed.notify_all()

    def close(self) -> None:
        """What waits is delivered, for as long as the output keeps taking it and allows."""
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        give_up = time.monotonic() + self._output.closing_s
        while self._thread.is_alive() and not self._is_stuck() and time.monotonic() < give_up:
            self._thread.join(0.05)
        with self._lock:
            self.dropped += len(self._waiting) + self._thread.is_alive()
            self._waiting.clear()
        self._output.close()
        if self.dropped:
            log.warning("Dropped %d items meant for %s.", self.dropped, self.name)

    def _is_stuck(self) -> bool:
        return (since := self._busy_since) is not None and time.monotonic() - since > STUCK_S

    def _deliver(self) -> None:
        while not self._broken:
            with self._lock:
                self._busy_since = None
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                message, self._busy_since = self._waiting.popleft(), time.monotonic()
            try:
                self._output.send(message)
                self.trouble = self.trouble if self._waiting else None
            except BrokenPipeError as error:
                self._broken = error
            except Exception as error:  # such as a full disk, which may pass
                with self._lock:
                    self._drop(getattr(error, "strerror", None) or first_line(error))

    def _drop(self, reason: str) -> None:
        self.dropped += 1
        if not self.trouble:
            log.warning("Dropping items meant for %s: %s. Answers go on.", self.name, reason)
        self.trouble = reason
