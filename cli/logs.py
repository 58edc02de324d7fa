"""The log on stderr. A failure to write it ends nothing, and a service does not wait for its reader."""

import logging
import os
import queue
import sys
import threading
from contextlib import suppress

WAITING_LINES = 1000
WAIT_S = 0.05
PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: "}


def in_words(error: Exception) -> str:
    """The message for a user's mistake, or for a full disk, a missing folder or no permission."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    return str(error)


class Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        self.write(f"{PREFIXES.get(record.levelno, '')}{record.getMessage()}\n")

    def write(self, line: str) -> None:
        with suppress(OSError, ValueError):  # closed, or on a full disk
            if sys.stderr is not sys.__stderr__:  # a progress bar redirects it while it is shown
                print(line, end="", file=sys.stderr, flush=True)
            elif sys.stderr:  # unbuffered: a write that is stuck then holds no lock that exiting needs
                os.write(2, line.encode(sys.stderr.encoding, "backslashreplace"))


class BackgroundStderr(Stderr):
    """Writes on a thread of its own. While nobody reads, lines wait, and past a limit they are counted."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting = queue.Queue[tuple[str, threading.Event] | None]()
        self._dropped = 0
        threading.Thread(target=self._write_all, name="gearshift log", daemon=True).start()

    def write(self, line: str) -> None:
        behind = self._waiting.unfinished_tasks
        if behind >= WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            line = f"warning: {self._dropped} lines went unread and were dropped.\n{line}"
            self._dropped = 0
        self._waiting.put((line, written := threading.Event()))
        written.wait(0 if behind else WAIT_S)  # as a rule, a line is out before what follows it happens

    def finish(self) -> None:
        self._waiting.put(("", written := threading.Event()))
        self._waiting.put(None)
        written.wait(4 * WAIT_S)

    def _write_all(self) -> None:
        for line, written in iter(self._waiting.get, None):
            super().write(line)
            self._waiting.task_done()
            written.set()
