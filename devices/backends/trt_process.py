"""Building each plan in a process of its own, which gives its memory back and may die alone.

The parent sends one line and keeps stdin open. The child answers with a line for each thing to log, then one
with a failure, or with the lengths of the plan and the timing cache that follow it.
"""

import importlib
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from ...core import EngineError, GearshiftError, OutOfMemory, first_line, log, python_command
from .trt_builder import Order, build_plan

NICENESS = 10  # frames come first
FIRST_TO_GO = "1000"  # to the kernel, when memory runs out


class _Note(msgspec.Struct, tag=True):
    level: int
    text: str


class _Failure(msgspec.Struct, tag=True):
    text: str
    out_of_memory: bool


class _Built(msgspec.Struct, tag=True):
    lengths: tuple[int, int]


class BuildProcesses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._child: subprocess.Popen[bytes] | None = None

    def build(self, order: Order) -> tuple[bytes, bytes]:
        """What `build_plan` gives. One at a time."""
        with self._lock:
            if self._closed:
                raise _stopped(order)
            self._child = child = subprocess.Popen(
                python_command(f"import {__name__} as child; child.serve()"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        with suppress(BrokenPipeError), child:  # leaving closes its stdin, which ends it
            assert child.stdin and child.stdout
            _send(child.stdin, order)
            if built := _receive(child.stdout):
                return built
        if self._closed or -child.wait() in (signal.SIGTERM, signal.SIGINT):
            raise _stopped(order)
        if -child.returncode == signal.SIGKILL:
            raise OutOfMemory(
                f"The build of {order.name} was killed, as happens when memory runs out. "
                "Close other programs, or add swap."
            )
        raise EngineError(f"TensorRT crashed while building {order.name} (status {child.returncode}).")

    def close(self) -> None:
        """From any thread."""
        with self._lock:
            self._closed = True
            if self._child:
                self._child.kill()


def _stopped(order: Order) -> GearshiftError:
    """No EngineError, which would be held against the graph."""
    return GearshiftError(f"The build of {order.name} was stopped.")


def _send(pipe: IO[bytes], message: object, *data: bytes) -> None:
    pipe.writelines([msgspec.json.encode(message) + b"\n", *data])
    pipe.flush()


def _receive(pipe: IO[bytes]) -> tuple[bytes, bytes] | None:
    """None if the child dies first."""
    while (line := pipe.readline()).endswith(b"\n"):
        match msgspec.json.decode(line, type=_Note | _Failure | _Built):
            case _Note(level, text):
                log.log(level, "%s", text)
            case _Failure(text, out_of_memory):
                raise (OutOfMemory if out_of_memory else EngineError)(text)
            case _Built(lengths):
                plan, timings = map(pipe.read, lengths)
                return (plan, timings) if (len(plan), len(timings)) == lengths else None
    return None


def serve() -> None:
    """In the child."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # NVIDIA's libraries print
    with suppress(OSError, AttributeError):  # Linux has both
        os.nice(NICENESS)
        Path("/proc/self/oom_score_adj").write_text(FIRST_TO_GO)
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    class ToParent(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            _send(replies, _Note(record.levelno, record.getMessage()))

    log.handlers = [ToParent()]
    log.setLevel(logging.INFO)
    try:
        plan, timings = build_plan(importlib.import_module("tensorrt"), order)
        _send(replies, _Built((len(plan), len(timings))), plan, timings)
    except EngineError as error:
        _send(replies, _Failure(str(error), isinstance(error, OutOfMemory)))
    except Exception as error:
        text = f"TensorRT cannot build {order.name}: {first_line(error)}."
        _send(replies, _Failure(text, isinstance(error, MemoryError)))
    os._exit(0)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
