"""OpenVINO on the CPU. Where the processor has bfloat16, gears that pass their probes in it use it."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from ...bundle import GraphFile
from ...core import EngineError, log
from .contract import Buffer, Dtype, Engine, Program, Spec, Step
from .host import HostBackend, processor, thread_count

DTYPES: dict[str, Dtype] = {"u8": "uint8", "f32": "float32"}

_shared = weakref.WeakValueDictionary[tuple[object, ...], "_Engine"]()  # by all models with that graph


class _Engine:
    def __init__(self, compiled: Any, batch: int) -> None:
        def spec(port: Any) -> Spec:
            first, *rest = (side.get_length() if side.is_static else 0 for side in port.partial_shape)
            return Spec(DTYPES[port.element_type.to_string()], (first or batch, *rest), not first)

        self.compiled = compiled
        self.inputs = {port.any_name: spec(port) for port in compiled.inputs}
        self.outputs = {port.any_name: spec(port) for port in compiled.outputs}


class OpenVinoBackend(HostBackend):
    name = "openvino"
    takes_any_batch = False

    def __init__(self, ov: Any) -> None:
        self._ov = ov
        self._core = ov.Core()
        self._core.set_property({"ENABLE_MMAP": False})  # a new bundle may be copied over the weights
        self._has_bf16 = _has_bf16(self._core)
        self.fingerprint = f"openvino {ov.__version__.partition('-')[0]}, {processor()}"
        self.engine_key = self.fingerprint

    def load(self, graph: GraphFile, batch: int, check: Callable[[Engine], None]) -> Engine:
        if self._has_bf16 and not graph.small:
            with suppress(EngineError):
                check(engine := self._engine(graph, batch, "bf16"))
                return engine
            log.info("%s does not pass its probes in bfloat16, so OpenVINO tries it in FP32.", graph.name)
        check(engine := self._engine(graph, batch, "f32"))
        return engine

    def bind(self, steps: Sequence[Step], upload: Sequence[Buffer], download: Sequence[Buffer]) -> Program:
        requests = [self._request(step) for step in steps]

        def program() -> None:
            try:
                for request, _buffers_kept_alive in requests:
                    request.infer(share_outputs=True)
            except RuntimeError as error:
                raise self._failure("run a graph", error) from error

        return program

    def _engine(self, graph: GraphFile, batch: int, precision: str) -> _Engine:
        key = self.fingerprint, graph.digest, batch, precision
        if engine := _shared.get(key):
            return engine
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": 1 if graph.small else thread_count(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # or another program on that core would hold every frame up
        }
        try:
            model = self._core.read_model(graph.path)
            if batch == 1:  # a fixed shape is a tenth faster
                batched = [port for port in model.inputs if port.partial_shape[0].is_dynamic]
                model.reshape({port: [1, *list(port.partial_shape)[1:]] for port in batched})
            engine = _shared[key] = _Engine(self._core.compile_model(model, "CPU", settings), batch)
        except Exception as error:  # its readers have kinds of their own
            raise self._failure(f"load {graph.name}", error) from error
        return engine

    def _request(self, step: Step) -> tuple[Any, Step]:
        engine = cast(_Engine, step.engine)
        request = engine.compiled.create_infer_request()
        for name, spec in (engine.inputs | engine.outputs).items():
            rows = np.frombuffer(step.buffers[name].host[: spec.bytes_for(step.rows)], spec.dtype)
            tensor = self._ov.Tensor(rows.reshape(spec.shape_for(step.rows)), shared_memory=True)
            request.set_tensor(name, tensor)
        return request, step

    def _failure(self, action: str, error: Exception) -> EngineError:
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")  # the lines before name its source files
        return EngineError(f"OpenVINO cannot {action}: {cause}. Use --backend cpu.")


def _has_bf16(core: Any) -> bool:
    return core.get_property("CPU", "INFERENCE_PRECISION_HINT").to_string() == "bf16"
