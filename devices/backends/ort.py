"""ONNX Runtime, driven through bound buffers."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnxruntime as ort

from ...bundle import GraphFile
from ...core import Cache, EngineError, first_line
from .contract import Buffer, Dtype, Engine, Program, Spec, Step
from .host import HostBackend, processor, thread_count

DTYPES: dict[str, Dtype] = {"tensor(uint8)": "uint8", "tensor(float)": "float32"}


class OrtEngine:
    def __init__(self, session: ort.InferenceSession, batch: int) -> None:
        def spec(tensor: Any) -> Spec:
            first, *rest = tensor.shape
            free = not isinstance(first, int)
            return Spec(DTYPES[tensor.type], (batch if free else first, *rest), free and batch > 1)

        self.session = session
        self.inputs = {tensor.name: spec(tensor) for tensor in session.get_inputs()}
        self.outputs = {tensor.name: spec(tensor) for tensor in session.get_outputs()}


class OrtBackend(HostBackend):
    name = device = "cpu"
    takes_any_batch = True

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.fingerprint = f"onnxruntime {ort.__version__}, {processor()}"
        self.engine_key = self.fingerprint

    def load(self, graph: GraphFile, batch: int, check: Callable[[Engine], None]) -> Engine:
        try:
            key = self.fingerprint, graph.digest
            session = _shared[key] = _shared.get(key) or self._open(graph)
            engine = OrtEngine(session, batch)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise self._failure(f"load {graph.name}", error) from error
        check(engine)
        return engine

    def bind(self, steps: Sequence[Step], upload: Sequence[Buffer], download: Sequence[Buffer]) -> Program:
        bound = [self._bind_step(step) for step in steps]

        def program() -> None:
            try:
                self._upload(upload)
                for session, binding, _buffers_kept_alive in bound:
                    session.run_with_iobinding(binding)
                self._download(download)
            except Exception as error:
                raise self._failure("run a graph", error) from error

        return program

    def _open(self, graph: GraphFile) -> ort.InferenceSession:
        """ONNX Runtime maps a file of weights, and would crash if a new bundle were copied over it."""
        path = graph.path
        with suppress(OSError):  # a cache that is read-only or full
            if graph.weights:
                self._cache.copy_of(graph.weights)
                path = self._cache.copy_of(graph.path)
        return open_session(path, graph.small)

    def _upload(self, buffers: Sequence[Buffer]) -> None:
        pass

    def _download(self, buffers: Sequence[Buffer]) -> None:
        pass

    def _bind_step(self, step: Step) -> tuple[ort.InferenceSession, Any, Step]:
        engine = cast(OrtEngine, step.engine)
        binding = engine.session.io_binding()
        for specs, bind in ((engine.inputs, binding.bind_input), (engine.outputs, binding.bind_output)):
            for name, spec in specs.items():
                shape = spec.shape_for(step.rows)
                bind(name, self.device, 0, np.dtype(spec.dtype).type, shape, step.buffers[name].address)
        return engine.session, binding, step

    def _failure(self, action: str, error: Exception) -> EngineError:
        return EngineError(
            f"ONNX Runtime {ort.__version__} cannot {action} on {self.name}: {first_line(error)}. "
            "If memory ran out, free some or use a smaller --batch; otherwise upgrade ONNX Runtime."
        )


def open_session(
    graph: Path | bytes, small: bool = False, provider: Any = "CPUExecutionProvider", exact: bool = False
) -> ort.InferenceSession:
    """With `exact`, INT8 layers compute in float. Without VNNI, x86's own kernels would saturate."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", str(int(exact)))
    options.log_severity_level = 4  # failures are raised
    options.intra_op_num_threads = 1 if small else thread_count()
    # Workers sleep between frames, and spin only briefly between layers: under load, spinning starves them.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(graph, options, providers=[provider], enable_fallback=False)
    _sessions.add(session)
    return session


def _never_free_sessions() -> None:
    """After a fork, freeing a session would wait for ever for threads that stayed in the parent."""
    _shared.clear()
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


_sessions = weakref.WeakSet[ort.InferenceSession]()
# Models with the same graph share a session.
_shared = weakref.WeakValueDictionary[tuple[str, str], ort.InferenceSession]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_sessions)
