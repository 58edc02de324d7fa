"""SIGTERM and Ctrl-C.

An exception from a signal handler may land in a finalizer or an import, which swallow it, and a handler waits
for any long call. So a service takes its signals on a thread, and is asked to stop between two steps.
"""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..core import GearshiftError, log
from .logs import BackgroundStderr, in_words

STATUSES = {signal.SIGTERM: 0, signal.SIGINT: 130}
GRACE_S = 2.7


def unwind_on_sigterm() -> None:
    """SIGTERM raises SystemExit, so that a command tidies up on its way out."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _signal_again


def _signal_again(lost: Any) -> None:
    number = {SystemExit: signal.SIGTERM, KeyboardInterrupt: signal.SIGINT}.get(lost.exc_type)
    if number:
        threading.Timer(0.01, os.kill, [os.getpid(), number]).start()
    else:
        sys.__unraisablehook__(lost)


class Stop:
    """Until there is a `request` to make, nothing is open that needs an orderly end."""

    def __init__(self) -> None:
        self.status: int | None = None
        self.request: Callable[[], None] | None = None

    def watch(self, signals: socket.socket) -> None:
        with signals:  # open to the last, or Python would complain of a second signal
            while self.status is None:
                if not (number := signals.recv(1)):
                    return
                self.status = STATUSES.get(number[0])  # pyright: ignore
            if self.request:
                self.request()
                time.sleep(GRACE_S)
            os._exit(self.status)


@contextmanager
def as_service() -> Iterator[Stop]:
    stop = Stop()
    handler = BackgroundStderr()
    signals, sink = socket.socketpair()
    with ExitStack() as undo:
        sink.setblocking(False)
        undo.callback(sink.close)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sink.fileno(), warn_on_full_buffer=False))
        for number in STATUSES:
            undo.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        threading.Thread(target=stop.watch, args=[signals], name="gearshift signals", daemon=True).start()
        for owner, name, value in ((log, "handlers", [handler]), (logging, "lastResort", handler)):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)  # the last resort takes other libraries' warnings
        try:
            yield stop
        except BrokenPipeError:  # as under `| head`, which needs no message
            raise
        except (GearshiftError, OSError) as error:
            log.error("%s", in_words(error))
            sys.exit(1)
        finally:
            handler.finish()
            if stop.status is not None:  # skips Python's teardown, during which a camera's thread could abort
                os._exit(stop.status)
