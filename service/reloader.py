"""Reloading on a thread of its own: after SIGHUP or, for the console, whenever a file has changed."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from ..core import start_thread

LOOK_S = 0.2
STOP_S = 0.2  # a reload that is building engines is not waited for


class Reloader:
    """Signals that come before `start`, or during a reload, make one more reload.

    Only the main thread can take a signal, and a program that handles SIGHUP itself keeps it.
    """

    def __init__(self) -> None:
        self._requests = SimpleQueue[bool]()  # safe in a signal handler, unlike a lock
        self._thread: threading.Thread | None = None
        self._terminals = _terminals()
        self._before = None
        can_take_it = threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGHUP")
        if can_take_it and signal.getsignal(signal.SIGHUP) in (signal.SIG_DFL, signal.SIG_IGN):
            self._before = signal.signal(signal.SIGHUP, self._handle)

    def start(self, reload: Callable[[], object], is_outdated: Callable[[], bool] | None = None) -> None:
        self._thread = start_thread("reload", lambda: self._serve(reload, is_outdated))

    def close(self) -> None:
        if self._before is not None:
            signal.signal(signal.SIGHUP, self._before)
        self._requests.put(False)
        if self._thread:
            self._thread.join(STOP_S)

    def _handle(self, number: int, _: object) -> None:
        if self._before == signal.SIG_DFL and _terminals() < self._terminals:
            sys.exit(128 + number)  # the signal's first meaning: the terminal was closed, and not under nohup
        self._requests.put(True)

    def _serve(self, reload: Callable[[], object], is_outdated: Callable[[], bool] | None) -> None:
        while True:
            try:
                wait_s = LOOK_S if is_outdated else None
                if not all(self._requests.get(timeout=wait_s) for _ in range(self._requests.qsize() or 1)):
                    return
            except Empty:
                if not (is_outdated and is_outdated()):
                    continue
            reload()


def _terminals() -> int:
    return sum(map(os.isatty, range(3)))
