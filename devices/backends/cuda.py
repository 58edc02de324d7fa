"""The CUDA runtime calls that the TensorRT backend needs, each one checked, on one stream."""

import ctypes
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...core import GearshiftError, OutOfMemory, first_line
from .contract import Buffer, Spec

MEMINFO = Path("/proc/meminfo")


@dataclass(frozen=True, eq=False)
class PinnedBuffer(Buffer):
    host_address: int


@dataclass(frozen=True, eq=False)
class Block:
    """Device memory with no host side."""

    address: int
    size: int


class Cuda:
    """What it allocates is freed with the last reference to its owner, or by `close`."""

    def __init__(self, cudart: Any) -> None:
        self._rt = cudart
        self._call = partial(_checked, cudart)
        self._finalizers: list[weakref.finalize] = []
        try:
            properties = self._call("cudaGetDeviceProperties", 0)
        except (GearshiftError, RuntimeError) as error:  # some releases raise where there is no driver
            raise GearshiftError(
                f"TensorRT is installed but CUDA finds no usable GPU ({first_line(error)}). Check the "
                "driver, and that cuda-bindings has its major version (JetPack 6 needs cuda-bindings<13)."
            ) from error
        self.gpu = f"{properties.name.rstrip(bytes(1)).decode()} sm{properties.major}{properties.minor}"
        self.multiprocessors: int = properties.multiProcessorCount  # a power mode switches some off
        self._integrated = bool(properties.integrated)
        self.stream = self._call("cudaStreamCreateWithFlags", cudart.cudaStreamNonBlocking)
        self._free_with(self, "cudaStreamDestroy", self.stream)
        asleep = cudart.cudaEventBlockingSync | cudart.cudaEventDisableTiming
        self._done = self._call("cudaEventCreateWithFlags", asleep)
        self._free_with(self, "cudaEventDestroy", self._done)

    def free_bytes(self) -> int:
        """A Jetson's GPU shares the system's memory, and there CUDA counts cached files as taken."""
        if self._integrated and (found := re.search(r"MemAvailable:\s*(\d+)", MEMINFO.read_text())):
            return 1024 * int(found[1])
        return self._call("cudaMemGetInfo")

    def block(self, size: int) -> Block:
        block = Block(int(self._call("cudaMalloc", size)), size)
        self._free_with(block, "cudaFree", block.address)
        return block

    def buffer(self, spec: Spec) -> PinnedBuffer:
        block = self.block(spec.nbytes)
        address = int(self._call("cudaHostAlloc", spec.nbytes, self._rt.cudaHostAllocDefault))
        pinned = (ctypes.c_ubyte * spec.nbytes).from_address(address)
        pinned.block = block  # pyright: ignore  # both sides live as long as any view of the host side
        self._free_with(pinned, "cudaFreeHost", address)
        buffer = PinnedBuffer(spec, block.address, memoryview(pinned).cast("B"), address)
        buffer.host[:] = bytes(spec.nbytes)
        self.upload(buffer)
        self.synchronise()
        return buffer

    def upload(self, buffer: PinnedBuffer) -> None:
        self.copy(buffer.address, buffer.host_address, len(buffer.host), "HostToDevice")

    def download(self, buffer: PinnedBuffer) -> None:
        self.copy(buffer.host_address, buffer.address, len(buffer.host), "DeviceToHost")

    def copy(self, target: int, source: int, size: int, way: str = "DeviceToDevice") -> None:
        kind = getattr(self._rt.cudaMemcpyKind, f"cudaMemcpy{way}")
        self._call("cudaMemcpyAsync", target, source, size, kind, self.stream)

    def synchronise(self) -> None:
        """Waits for an event, since waiting for the stream itself spins a core."""
        self._call("cudaEventRecord", self._done, self.stream)
        self._call("cudaEventSynchronize", self._done)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """A call that replays what `enqueue` puts on the stream, or None where that cannot be captured."""
        mode = self._rt.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal  # other threads may use CUDA
        graph = None
        try:
            self._call("cudaStreamBeginCapture", self.stream, mode)
            try:
                enqueue()
            finally:  # the stream is unusable until the capture ends
                graph = self._call("cudaStreamEndCapture", self.stream)
            executable = self._call("cudaGraphInstantiate", graph, 0)
        except GearshiftError:
            return None
        finally:
            if graph is not None:
                self._call("cudaGraphDestroy", graph)

        def replay() -> None:
            self._call("cudaGraphLaunch", executable, self.stream)

        self._free_with(replay, "cudaGraphExecDestroy", executable)
        return replay

    def close(self) -> None:
        while self._finalizers:
            self._finalizers.pop()()

    def _free_with(self, owner: object, function: str, handle: object) -> None:
        self._finalizers = [finalizer for finalizer in self._finalizers if finalizer.alive]
        self._finalizers.append(weakref.finalize(owner, self._call, function, handle))


def _checked(cudart: Any, function: str, *arguments: object) -> Any:
    status, *results = getattr(cudart, function)(*arguments)
    if status == cudart.cudaError_t.cudaSuccess:
        return results[0] if results else None
    cudart.cudaGetLastError()  # clears it, so that it is not blamed on a later call
    if status == cudart.cudaError_t.cudaErrorMemoryAllocation:
        raise OutOfMemory("The GPU ran out of memory. Close other programs, or use a smaller --batch.")
    raise GearshiftError(f"{function} failed with {status.name}.")
