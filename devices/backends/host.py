"""What backends share whose tensors lie in this process's own memory."""

import ctypes
import platform
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from ...bundle import Form
from ..cores import usable_cores
from .contract import Buffer, Spec

MAX_THREADS = 8  # one frame does not keep more busy


class HostBackend:
    """A buffer's host bytes are the tensor itself, so nothing is uploaded or downloaded."""

    form: Form = "cpu"
    batch_pixels = 48 * 64 * 64
    precisions: tuple[str, ...] = ("fp32", "int8")
    captures = False
    failed_captures = 0
    lock: AbstractContextManager[object] = nullcontext()

    def allocate(self, spec: Spec) -> Buffer:
        array = np.zeros(spec.nbytes, np.uint8)
        return Buffer(spec, array.ctypes.data, array.data)

    def reserve(self, size: int) -> Buffer:
        return self.allocate(Spec("uint8", (size,)))

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def is_compiled(self, digest: str, batch: int) -> bool:
        return True

    def close(self) -> None:
        """Engines and buffers go with their last reference."""


def thread_count() -> int:
    return min(usable_cores(), MAX_THREADS)


def processor() -> str:
    """Equal on machines that can share timings."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = re.findall(r"^(?:model name|cpu family|model|CPU part)\s*: (.*)$", text, re.MULTILINE)
    return f"{' '.join([platform.machine(), *dict.fromkeys(fields)])}, {thread_count()} threads"
