"""What an output does, and the queue that keeps a slow one from delaying frames."""

import threading
from collections import deque
from typing import Any

from ....core.errors import first_line
from ....core.progress import log

DRAIN_S = 3.0


class Reopen:
    """Files may have been moved away, as log rotation does."""


class Output:
    wants: tuple[type, ...] = ()  # among Result, Event, Snapshot, Reopen and the kinds of Message
    queue: "Queued | None" = None  # that it sends through

    def start(self) -> None:
        """Called at the start, and again after each reload."""

    def send(self, message: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Called once, also if it never started."""


class Queued(Output):
    """Runs an output on its own thread. When it falls behind the oldest message goes, and is counted."""

    def __init__(self, name: str, output: Output, limit: int) -> None:
        self.name, self.wants, self.dropped, self.queue = name, output.wants, 0, self
        self._output, self._waiting = output, deque[Any](maxlen=limit)
        # Entered directly: a signal's exception inside Condition's own Python code would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._closing = self._failing = False
        self._fatal: Exception | None = None
        self._thread = threading.Thread(target=self._deliver, name=f"gearshift {name}", daemon=True)
        self._thread.start()

    def send(self, message: Any) -> None:
        if self._fatal:
            raise self._fatal
        with self._lock:
            if len(self._waiting) == self._waiting.maxlen:
                self._drop("it has fallen behind")
            self._waiting.append(message)
            self._changed.notify()

    def close(self) -> None:
        with self._lock:
            self._closing = True
            self._changed.notify()
        self._thread.join(DRAIN_S)
        with self._lock:
            self.dropped += len(self._waiting) + self._thread.is_alive()
            self._waiting.clear()
        self._output.close()
        if self.dropped:
            log.warning("Dropped %d items meant for %s.", self.dropped, self.name)

    def _deliver(self) -> None:
        while True:
            with self._lock:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                message = self._waiting.popleft()
            try:
                self._output.send(message)
                self._failing &= bool(self._waiting)
            except Exception as error:
                if isinstance(error, BrokenPipeError) or not isinstance(error, OSError):
                    self._fatal = error
                    return
                with self._lock:  # such as a full disk, which may pass
                    self._drop(error.strerror or first_line(error))

    def _drop(self, reason: str) -> None:
        self.dropped += 1
        if not self._failing:
            log.warning("Dropping items meant for %s: %s. Answers go on.", self.name, reason)
        self._failing = True
