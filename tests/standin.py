"""A strict stand-in for `tensorrt` and `cuda.bindings.runtime`. No GPU is involved.

ONNX Runtime computes behind raw addresses. Work waits on the stream until it is synchronised, memory starts
as NaN, and misuse fails an assertion. test_nvidia.py holds these names to NVIDIA's real bindings.
"""

import ctypes
import itertools
import json
import threading
import weakref
from enum import Enum, IntEnum
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort

GARBAGE = 0xFF
STREAMS = itertools.count(7)


class Gpu:
    """The machine: what tests set and inspect."""

    def __init__(self):
        self.name, self.memory_left, self.can_capture, self.too_big = b"Stand-in", 1 << 40, True, ()
        self.multiprocessors, self.integrated, self.workspaces = 8, False, []
        self.before_build = lambda name, logger: None
        self.events = {}
        self.device, self.pinned, self.handles = {}, {}, set()
        self.queues, self.captures, self.objects = {}, {}, weakref.WeakSet()
        self.calls, self.built = [], []

    @property
    def capturing(self):
        """The work that this thread has captured so far, if it is capturing."""
        return self.captures.get(threading.get_ident())

    def bytes_at(self, address, count):
        [found] = [
            block[address - start :][:count]
            for start, block in list(self.device.items())
            if start <= address and address + count <= start + len(block)
        ]
        return found

    def reserve(self, table, size):
        assert size > 0 and self.capturing is None
        raw = np.full(size + 256, GARBAGE, np.uint8)
        skip = -raw.ctypes.data % 256
        table[raw.ctypes.data + skip] = raw[skip : skip + size]
        return raw.ctypes.data + skip

    def submit(self, stream, work):
        assert stream in self.handles
        (self.queues[stream] if self.capturing is None else self.capturing).append(work)

    def leaks(self):
        return [*self.device, *self.pinned, *self.handles, *self.objects]


gpu = Gpu()


class cudart:
    cudaError_t = IntEnum(
        "Error", {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2, "cudaErrorStreamCaptureInvalidated": 901}
    )
    cudaMemcpyKind = Enum("Kind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost cudaMemcpyDeviceToDevice")
    cudaStreamCaptureMode = Enum("Mode", "cudaStreamCaptureModeThreadLocal")
    cudaStreamNonBlocking, cudaHostAllocDefault = 1, 0
    cudaEventBlockingSync, cudaEventDisableTiming = 1, 2

    def cudaGetLastError():
        return (OK,)

    def cudaGetDeviceProperties(device):
        return OK, SimpleNamespace(
            name=gpu.name,
            major=8,
            minor=7,
            multiProcessorCount=gpu.multiprocessors,
            integrated=gpu.integrated,
        )

    def cudaMemGetInfo():
        return OK, gpu.memory_left, 1 << 40

    def cudaStreamCreateWithFlags(flags):
        gpu.handles.add(stream := next(STREAMS))
        gpu.queues[stream] = []
        return OK, stream

    def cudaStreamDestroy(stream):
        gpu.handles.remove(stream)
        return (OK,)

    def cudaMalloc(size):
        gpu.calls.append("allocate")
        if size > gpu.memory_left:
            return cudart.cudaError_t.cudaErrorMemoryAllocation, None
        return OK, gpu.reserve(gpu.device, size)

    def cudaHostAlloc(size, flags):
        return OK, gpu.reserve(gpu.pinned, size)

    def cudaFree(devPtr):
        del gpu.device[devPtr]
        return (OK,)

    def cudaFreeHost(ptr):
        del gpu.pinned[ptr]
        return (OK,)

    def cudaMemcpyAsync(dst, src, count, kind, stream):
        if kind == cudart.cudaMemcpyKind.cudaMemcpyDeviceToDevice:
            assert gpu.capturing is None, "a captured copy would always move the same rows"
            gpu.calls.append("copy")
            gpu.submit(stream, partial(np.copyto, gpu.bytes_at(dst, count), gpu.bytes_at(src, count)))
            return (OK,)
        up = kind == cudart.cudaMemcpyKind.cudaMemcpyHostToDevice

        def copy():
            target, source = (gpu.device[dst], gpu.pinned[src]) if up else (gpu.pinned[dst], gpu.device[src])
            assert len(target) == len(source) == count
            gpu.calls.append("upload" if up else "download")
            target[:] = source

        if not up and gpu.capturing is None:
            ctypes.memset(dst, GARBAGE, count)  # what a read before synchronising would get
        gpu.submit(stream, copy)
        return (OK,)

    def cudaEventCreateWithFlags(flags):
        assert flags & cudart.cudaEventBlockingSync, "waiting for it would spin a core"
        gpu.handles.add(event := next(STREAMS))
        return OK, event

    def cudaEventDestroy(event):
        gpu.handles.remove(event)
        return (OK,)

    def cudaEventRecord(event, stream):
        assert {event, stream} <= gpu.handles and gpu.capturing is None
        gpu.events[event] = stream
        return (OK,)

    def cudaEventSynchronize(event):
        stream = gpu.events.pop(event)
        while gpu.queues[stream]:
            gpu.queues[stream].pop(0)()
        return (OK,)

    def cudaStreamBeginCapture(stream, mode):
        assert gpu.capturing is None
        gpu.captures[threading.get_ident()] = []
        return (OK,)

    def cudaStreamEndCapture(stream):
        graph = ("graph", *gpu.captures.pop(threading.get_ident()))
        if not gpu.can_capture:
            return cudart.cudaError_t.cudaErrorStreamCaptureInvalidated, None
        gpu.handles.add(graph)
        return OK, graph

    def cudaGraphInstantiate(graph, flags):
        gpu.calls.append("allocate")
        gpu.handles.add(executable := ("executable", *graph[1:]))
        return OK, executable

    def cudaGraphLaunch(graphExec, stream):
        assert graphExec in gpu.handles
        gpu.calls.append("replay")
        for work in graphExec[1:]:
            gpu.submit(stream, work)
        return (OK,)

    def cudaGraphDestroy(graph):
        gpu.handles.remove(graph)
        return (OK,)

    def cudaGraphExecDestroy(graphExec):
        gpu.handles.remove(graphExec)
        return (OK,)


OK = cudart.cudaError_t.cudaSuccess


def dims(tensor):
    return tuple(side.dim_value or -1 for side in tensor.type.tensor_type.shape.dim)


class trt:
    __version__ = "10.3.0"
    NetworkDefinitionCreationFlag = IntEnum("Flag", {"STRONGLY_TYPED": 1})
    ExecutionContextAllocationStrategy = Enum("Strategy", "USER_MANAGED")
    MemoryPoolType = Enum("Pool", "WORKSPACE")
    TensorIOMode = Enum("Mode", "INPUT OUTPUT")
    DataType = Enum("Type", {"FLOAT": onnx.TensorProto.FLOAT, "UINT8": onnx.TensorProto.UINT8})

    class ILogger:
        Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING")

    class IProgressMonitor:
        def phase_start(self, phase_name, parent_phase, num_steps): ...

        def step_complete(self, phase_name, step): ...

        def phase_finish(self, phase_name): ...

    class Builder:
        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            assert flags == 2
            return trt.INetworkDefinition()

        def create_builder_config(self):
            return trt.IBuilderConfig()

        def create_optimization_profile(self):
            return trt.IOptimizationProfile()

        def build_serialized_network(self, network, config):
            assert network._parser(), "the parser owns the weights"
            if any(name in network._path for name in gpu.too_big):
                return self._logger.log(
                    trt.ILogger.Severity.ERROR, "Error Code 2: OutOfMemory (no further information)"
                )
            gpu.before_build(name := network._path.rpartition("/")[2].rpartition("-")[0], self._logger)
            config.progress_monitor.phase_start("Timing tactics", None, 2)
            assert config.progress_monitor.step_complete("Timing tactics", 0)
            config.progress_monitor.phase_finish("Timing tactics")
            gpu.built.append(name)
            config._timings._data += b"+"
            header = json.dumps([trt.__version__, config._profile._batch]).encode()
            return header + b"\n" + network._model.SerializeToString()

    class INetworkDefinition:
        num_inputs = property(lambda self: len(self._model.graph.input))

        def get_input(self, index):
            tensor = self._model.graph.input[index]
            return SimpleNamespace(name=tensor.name, shape=dims(tensor))

    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network, network._parser = network, weakref.ref(self)

        def parse_from_file(self, model):
            self._network._path, self._network._model = model, onnx.load(model)
            return True

    class IOptimizationProfile:
        _batch = 1

        def set_shape(self, input, min, opt, max):
            assert min[0] == 1 <= opt[0] <= max[0] and min[1:] == opt[1:] == max[1:]
            self._batch = max[0]

    class ITimingCache:
        def serialize(self):
            return self._data

    class IBuilderConfig:
        progress_monitor = None

        def set_memory_pool_limit(self, pool, pool_size):
            gpu.workspaces.append(pool_size)

        def add_optimization_profile(self, profile):
            self._profile = profile
            return 0

        def create_timing_cache(self, serialized_timing_cache):
            cache = trt.ITimingCache()
            cache._data = serialized_timing_cache
            return cache

        def set_timing_cache(self, cache, ignore_mismatch):
            self._timings = cache
            return not ignore_mismatch

    class Runtime:
        def __init__(self, logger):
            self._logger = logger
            gpu.objects.add(self)

        def deserialize_cuda_engine(self, serialized_engine):
            header, _, model = serialized_engine.partition(b"\n")
            version, batch = json.loads(header)
            if version != trt.__version__:
                return self._logger.log(
                    trt.ILogger.Severity.ERROR, "not compatible with this version of TensorRT"
                )
            return trt.ICudaEngine(model, batch)

    class ICudaEngine:
        num_io_tensors = property(lambda self: len(self._tensors))
        device_memory_size_v2 = property(
            lambda self: 4 * self._batch * abs(int(np.prod(dims(self._inputs[0]))))
        )

        def __init__(self, model, batch):
            graph, options = onnx.load_from_string(model).graph, ort.SessionOptions()
            options.intra_op_num_threads = 1
            self._session, self._batch, self._inputs = (
                ort.InferenceSession(model, options),
                batch,
                graph.input,
            )
            self._tensors = {tensor.name: tensor for tensor in (*graph.input, *graph.output)}
            gpu.objects.add(self)

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return trt.TensorIOMode["INPUT" if self._tensors[name] in self._inputs else "OUTPUT"]

        def get_tensor_dtype(self, name):
            return trt.DataType(self._tensors[name].type.tensor_type.elem_type)

        def get_tensor_shape(self, name):
            shape = dims(self._tensors[name])  # a profile of one size makes the shape static
            return tuple(map(abs, shape)) if self._batch == 1 else shape

        def create_execution_context(self, strategy):
            gpu.calls.append("allocate")
            return trt.IExecutionContext(self)

    class IExecutionContext:
        def __init__(self, engine):
            self._engine, self._addresses, self._rows, self._scratch, self._ran = (
                engine,
                {},
                None,
                None,
                False,
            )
            gpu.objects.add(self)

        def set_input_shape(self, name, shape):
            if dims(self._engine._tensors[name])[0] == -1:
                self._rows = shape[0]
            return shape == self.get_tensor_shape(name) and 1 <= (self._rows or 1) <= self._engine._batch

        def get_tensor_shape(self, name):
            return tuple(self._rows if side == -1 else side for side in dims(self._engine._tensors[name]))

        def set_device_memory(self, memory, size):
            assert memory % 256 == 0 and len(gpu.device[memory]) >= size >= self._engine.device_memory_size_v2
            self._scratch = weakref.ref(gpu.device[memory])

        def set_tensor_address(self, name, memory):
            assert memory % 256 == 0 and not self._ran, "a captured graph depends on this context"
            self._addresses[name] = memory
            return name in self._engine._tensors

        def execute_async_v3(self, stream_handle):
            assert set(self._addresses) == set(self._engine._tensors) and self._scratch
            assert self._ran or gpu.capturing is None, "enqueue once before capturing"
            self._ran, run = True, weakref.WeakMethod(self._run)
            gpu.submit(stream_handle, lambda: run()())  # fails if the context is gone by then
            return gpu.capturing is None or gpu.can_capture

        def _run(self):
            assert self._scratch() is not None, "the scratch block was freed"
            session = self._engine._session
            results = session.run(None, {each.name: self._view(each.name) for each in session.get_inputs()})
            for output, result in zip(session.get_outputs(), results, strict=True):
                self._view(output.name)[...] = result

        def _view(self, name):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(self._engine.get_tensor_dtype(name).value)
            return np.ndarray(self.get_tensor_shape(name), dtype, gpu.device[self._addresses[name]])
