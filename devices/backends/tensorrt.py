"""Native TensorRT, with no numpy: one upload, the whole chain on one stream, one download."""

import hashlib
import platform
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, cast

from ...bundle import Form, GraphFile
from ...core import Cache, GearshiftError, log
from .contract import Buffer, Dtype, Engine, Program, Spec, Step
from .cuda import Block, Cuda, PinnedBuffer
from .engine_cache import EngineCache
from .trt_builder import Order, logger_of, require, workspace_for
from .trt_process import BuildProcesses

OLDEST = (10, 3)


class TensorRTBackend:
    name = "tensorrt"
    form: Form = "gpu"
    takes_any_batch = False
    batch_pixels = 8 * 256 * 256
    precisions: tuple[str, ...] = ("fp32", "fp16", "int8")

    def __init__(self, trt: Any, cudart: Any, cache: Cache) -> None:
        if tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST:
            raise GearshiftError(
                f"TensorRT {trt.__version__} is too old. Install 10.3 (JetPack 6.1) or later."
            )
        self.trt = trt
        self.cuda = Cuda(cudart)  # CUDA first: TensorRT's Runtime "starts" without a GPU
        gpu = f"TensorRT {trt.__version__}, {self.cuda.gpu}"
        machine = platform.machine()
        self.fingerprint = f"{gpu}, {self.cuda.multiprocessors} multiprocessors, {machine}"
        self.engine_key = f"{gpu}, {machine}"
        self.captures = True
        self.failed_captures = 0
        self.lock: AbstractContextManager[object] = threading.RLock()
        self.scratch: Block = self.cuda.block(256)
        self._runtime = trt.Runtime(logger_of(trt))
        self._cache = EngineCache(cache, self.engine_key, self.fingerprint)
        self._builds = BuildProcesses()
        self._engines: weakref.WeakSet[_Engine] = weakref.WeakSet()
        self._programs: weakref.WeakSet[_Program] = weakref.WeakSet()

    def allocate(self, spec: Spec) -> Buffer:
        with self.lock:
            return self.open_cuda().buffer(spec)

    def reserve(self, size: int) -> Block:
        with self.lock:
            return self.open_cuda().block(size)

    def copy(self, target: int, source: int, size: int) -> None:
        with self.lock:
            self.open_cuda().copy(target, source, size)

    def is_compiled(self, digest: str, batch: int) -> bool:
        return self._cache.holds(digest, batch)

    def load(self, graph: GraphFile, batch: int, check: Callable[[Engine], None]) -> Engine:
        def accept(plan: bytes) -> Engine:
            with self.lock:
                self.open_cuda()
                key = hashlib.sha256(plan).digest()
                shared = _shared[key] = _shared.get(key) or _Plan(self.trt, self._runtime, plan, graph.name)
                self._engines.add(engine := _Engine(self.trt, shared, batch))
                self._reserve_scratch(shared.loaded.device_memory_size_v2)
                check(engine)
                return engine

        return self._cache.obtain(graph, batch, partial(self._build, graph, batch), accept)

    def bind(self, steps: Sequence[Step], upload: Sequence[Buffer], download: Sequence[Buffer]) -> Program:
        with self.lock:
            self._programs.add(program := _Program(self, steps, upload, download))
        return program

    def close(self) -> None:
        """In TensorRT's order: contexts, engines, then the runtime."""
        self._builds.close()
        with self.lock:
            for program in self._programs:
                program.forget()
            for engine in self._engines:
                engine.plan = cast(Any, None)
            self._runtime = cast(Any, None)
            self.cuda.close()

    def open_cuda(self) -> Cuda:
        if self._runtime is None:
            raise GearshiftError("The TensorRT backend is closed.")
        return self.cuda

    def _build(self, graph: GraphFile, batch: int, timings: bytes) -> tuple[bytes, bytes]:
        workspace = workspace_for(self.cuda.free_bytes())
        return self._builds.build(Order(graph.name, str(graph.path), batch, timings, workspace))

    def _reserve_scratch(self, size: int) -> None:
        """Engines never run at once, so all use one block, as large as the largest needs."""
        if size > self.scratch.size:
            larger = self.cuda.block(size)
            for program in self._programs:
                program.forget()
            self.scratch = larger


class _Plan:
    """An engine's weights on the GPU. Every model that has this engine makes its contexts from one."""

    def __init__(self, trt: Any, runtime: Any, plan: bytes, name: str) -> None:
        self._runtime = runtime
        self.loaded = require(trt, runtime.deserialize_cuda_engine(plan), f"load {name}")

    def __del__(self) -> None:
        self.loaded = cast(Any, None)  # before its runtime


_shared = weakref.WeakValueDictionary[bytes, _Plan]()


class _Engine:
    def __init__(self, trt: Any, plan: _Plan, batch: int) -> None:
        self._trt = trt
        self.plan = plan
        loaded = plan.loaded
        names = [loaded.get_tensor_name(index) for index in range(loaded.num_io_tensors)]
        self._input_names = [name for name in names if loaded.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        dtypes: dict[Any, Dtype] = {trt.DataType.UINT8: "uint8", trt.DataType.FLOAT: "float32"}
        one, full = self.context(1), self.context(batch)
        self.inputs: dict[str, Spec] = {}
        self.outputs: dict[str, Spec] = {}
        for name in names:
            shape = tuple(full.get_tensor_shape(name))
            batched = shape != tuple(one.get_tensor_shape(name))
            spec = Spec(dtypes[loaded.get_tensor_dtype(name)], shape, batched)
            (self.inputs if name in self._input_names else self.outputs)[name] = spec

    def context(self, rows: int) -> Any:
        """An execution context with its shapes set, and no memory of its own."""
        trt = self._trt
        loaded = self.plan.loaded
        context = loaded.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        require(trt, context, "make an execution context")
        for name in self._input_names:
            shape = tuple(rows if side == -1 else side for side in loaded.get_tensor_shape(name))
            require(trt, context.set_input_shape(name, shape), f"shape {name} as {shape}")
        return context


class _Program:
    """The first call enqueues the steps and then captures them; later calls replay that CUDA graph."""

    def __init__(
        self,
        backend: TensorRTBackend,
        steps: Sequence[Step],
        upload: Sequence[Buffer],
        download: Sequence[Buffer],
    ) -> None:
        self._backend = backend
        self._steps = steps
        self._upload, self._download = (cast(Sequence[PinnedBuffer], each) for each in (upload, download))
        self.forget()

    def __call__(self) -> None:
        with self._backend.lock:
            cuda = self._backend.open_cuda()
            if self._contexts is None:
                # Each program has its own contexts: changing one would corrupt a graph captured from it.
                self._contexts = [self._context(step) for step in self._steps]
            try:
                (self._replay or self._enqueue)()
            finally:
                cuda.synchronise()
            # Capture only now: a context's first enqueue does set-up that cannot be captured.
            is_first = not self._has_run
            self._has_run = True
            if is_first and self._backend.captures:
                self._replay = cuda.capture(self._enqueue)
                if not self._replay:
                    self._backend.failed_captures += 1
                    log.debug("A chain cannot be captured as a CUDA graph, so it is enqueued for each frame.")

    def forget(self) -> None:
        self._replay: Callable[[], None] | None = None
        self._contexts: list[Any] | None = None
        self._has_run = False

    def _context(self, step: Step) -> Any:
        engine = cast(_Engine, step.engine)
        scratch = self._backend.scratch
        context = engine.context(step.rows)
        context.set_device_memory(scratch.address, scratch.size)
        for name in (*engine.inputs, *engine.outputs):
            is_bound = context.set_tensor_address(name, step.buffers[name].address)
            require(self._backend.trt, is_bound, f"bind {name}")
        return context

    def _enqueue(self) -> None:
        cuda = self._backend.cuda
        for buffer in self._upload:
            cuda.upload(buffer)
        for context in self._contexts or ():
            require(self._backend.trt, context.execute_async_v3(int(cuda.stream)), "run an engine")
        for buffer in self._download:
            cuda.download(buffer)
