"""An ONNX graph into a TensorRT plan. `trt` is the `tensorrt` module, 10.3 or later."""

import functools
from typing import Any

from ...bundle.reading import GraphFile
from ...core.errors import EngineError, OutOfMemory

WORKSPACE_BYTES = 1 << 30  # the default is all memory, which on a Jetson is the system's too


@functools.cache
def logger_of(trt: Any) -> Any:
    """TensorRT takes one logger a process. Ours keeps the complaints, to quote when a call fails."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.warnings: list[str] = []

        def log(self, severity: Any, msg: str) -> None:
            levels = trt.ILogger.Severity
            if severity in (levels.INTERNAL_ERROR, levels.ERROR):
                self.errors.append(msg)
            elif severity == levels.WARNING:
                self.warnings = [*self.warnings[-99:], msg]

    return Logger()


def require(trt: Any, result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False, and gives the reason to its logger."""
    logger = logger_of(trt)
    errors, logger.errors = logger.errors, []
    if result is not None and result is not False:
        return result
    said = " ".join(errors).lower()
    if any(words in said for words in ("outofmemory", "out of memory", "insufficient memory")):
        raise OutOfMemory(
            f"TensorRT ran out of memory trying to {action}. Close other programs, or add swap."
        )
    reason = " ".join(errors[0].split())[:400].rstrip(".") if errors else "it gave no reason"
    raise EngineError(f"TensorRT {trt.__version__} cannot {action}: {reason}.")


def build_plan(trt: Any, graph: GraphFile, batch: int, timings: bytes) -> tuple[bytes, bytes]:
    """A strongly typed plan for 1 to `batch` rows, and `timings` with this build's measurements added."""
    logger = logger_of(trt)
    builder = require(trt, trt.Builder(logger), "start its builder")
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = require(trt, builder.create_network(strongly_typed), "start a network")
    parser = trt.OnnxParser(network, logger)  # it owns the weights, so it must outlive the build
    parsed = parser.parse_from_file(str(graph.path))
    logger.errors[:0] = [parser.get_error(index).desc() for index in range(parser.num_errors)]
    require(trt, parsed, f"read {graph.name}")

    config = require(trt, builder.create_builder_config(), "configure a build")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    profile = require(trt, builder.create_optimization_profile(), "configure a build")
    for tensor in map(network.get_input, range(network.num_inputs)):
        first, *rest = tensor.shape
        if first == -1:
            profile.set_shape(tensor.name, (1, *rest), (batch, *rest), (batch, *rest))
    require(trt, config.add_optimization_profile(profile) >= 0, f"size {graph.name} for a batch of {batch}")

    timing_cache = config.create_timing_cache(timings)
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):  # from another GPU
        timing_cache = require(trt, config.create_timing_cache(b""), "start a timing cache")
        require(trt, config.set_timing_cache(timing_cache, False), "start a timing cache")
    plan = require(trt, builder.build_serialized_network(network, config), f"build {graph.name}")
    return bytes(plan), bytes(require(trt, timing_cache.serialize(), "save its timing cache"))
