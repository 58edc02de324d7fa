"""Building each plan in a process of its own, which gives its memory back and may die alone."""

import importlib
import os
import signal
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from ...core import Child, Crashed, EngineError, GearshiftError, OutOfMemory, first_line
from .trt_builder import Order, build_plan

NICENESS = 10  # frames come first
OOM_SCORE = "1000"  # the kernel kills the build first when memory runs out


class BuildProcesses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._child: Child | None = None

    def build(self, order: Order) -> tuple[bytes, bytes]:
        """Returns what `build_plan` does. Call it for one order at a time."""
        stopped = GearshiftError(f"The build of {order.name} was stopped.")  # EngineError blames the graph
        with self._lock:
            if self._closed:
                raise stopped
            self._child = child = Child(partial(_build_in_child, order))
        with closing(child), suppress(Crashed):
            built = child.result(show_log=True)
            if isinstance(built, EngineError):
                raise built
            return built
        status = child.process.returncode
        if self._closed or -status in (signal.SIGTERM, signal.SIGINT):
            raise stopped
        if -status == signal.SIGKILL:
            raise OutOfMemory(
                f"The build of {order.name} was killed, as happens when memory runs out. "
                "Close other programs, or add swap."
            )
        raise EngineError(f"TensorRT crashed while building {order.name} (status {status}).")

    def close(self) -> None:
        """Any thread may call this."""
        with self._lock:
            self._closed = True
            if self._child:
                self._child.process.kill()


def _build_in_child(order: Order) -> tuple[bytes, bytes] | EngineError:
    with suppress(OSError, AttributeError):  # Linux has both
        os.nice(NICENESS)
        Path("/proc/self/oom_score_adj").write_text(OOM_SCORE)
    try:
        return build_plan(importlib.import_module("tensorrt"), order)
    except EngineError as error:
        return error
    except Exception as error:
        kind = OutOfMemory if isinstance(error, MemoryError) else EngineError
        return kind(f"TensorRT cannot build {order.name}: {first_line(error)}.")
