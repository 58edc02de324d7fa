"""Calling one of our functions in another process, which may crash or hang alone.

The parent pickles the call onto the child's stdin, where other users cannot read it, and keeps that pipe
open: the child ends when it closes. The child pickles its log's records onto stdout, and then the result.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from logging.handlers import QueueHandler
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from .progress import log

T = TypeVar("T")


class Crashed(Exception):
    """Its text ends a sentence, as in "it crashed (Aborted)"."""


def python_command(code: str) -> list[str]:
    """The command imports what this process would, and nothing from the current folder besides."""
    return [sys.executable, "-c", f"import sys; sys.path = {list(map(str, sys.path))!r}; {code}"]


class Child:
    """A call that is under way. It has `grace_s` to finish once it is closed, or its parent dies."""

    def __init__(self, call: Callable[[], object], grace_s: float = 0, **options: Any) -> None:
        self._grace_s = grace_s
        self.process: Any = subprocess.Popen(
            python_command(f"from {__name__} import serve; serve({grace_s})"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent
            **{"stderr": subprocess.DEVNULL, **options},
        )
        with suppress(BrokenPipeError), open(self.process.stdin.fileno(), "wb", closefd=False) as pipe:
            pickle.dump(call, pipe)

    def result(self, show_log: bool = False) -> Any:
        with suppress(EOFError, pickle.UnpicklingError):
            while isinstance(reply := pickle.load(self.process.stdout), logging.LogRecord):
                if show_log:
                    log.log(reply.levelno, "%s", reply.msg)
            return reply
        status = self.process.wait()
        raise Crashed(f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})")

    def close(self) -> None:
        with self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self._grace_s)
            self.process.kill()


def call_in_child(function: Callable[..., T], *arguments: object, patience_s: float) -> T:
    deadline = time.monotonic() + patience_s
    with closing(Child(partial(function, *arguments))) as child:
        timer = threading.Timer(patience_s, child.process.kill)
        timer.start()
        try:
            return child.result()
        except Crashed:
            if time.monotonic() < deadline:
                raise
            raise Crashed(f"hung for {patience_s:g} s") from None
        finally:
            timer.cancel()


def serve(grace_s: float) -> None:
    """The child's main function."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native libraries print

    def send(reply: object) -> None:
        replies.write(pickle.dumps(reply))
        replies.flush()

    def end_with_parent() -> None:
        os.read(0, 1)
        time.sleep(grace_s)
        os._exit(1)

    call = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    log.handlers = [QueueHandler(cast(Any, SimpleNamespace(put_nowait=send)))]
    log.setLevel(logging.INFO)
    send(call())
    os._exit(0)
