"""An ONNX graph into a TensorRT plan. `trt` is the `tensorrt` module, 10.3 or later."""

import functools
import time
from typing import Any, NamedTuple

from ...core import EngineError, OutOfMemory, log, progress

BUILDER_BYTES = 1 << 30  # what its libraries and a small model take, before any workspace
LEAST_WORKSPACE, MOST_WORKSPACE = 1 << 26, 1 << 30
MOST_WARNINGS = 20  # in a process; some come for every layer


class Order(NamedTuple):
    """What to build."""

    name: str
    path: str
    batch: int
    timings: bytes = b""  # of earlier builds
    workspace: int = MOST_WORKSPACE


def workspace_for(free_bytes: int) -> int:
    """TensorRT's default is all the GPU's memory, which on a Jetson is the system's too."""
    return min(max((free_bytes - BUILDER_BYTES) // 2, LEAST_WORKSPACE), MOST_WORKSPACE)


@functools.cache
def logger_of(trt: Any) -> Any:
    """TensorRT takes one logger a process. Ours shows warnings, and keeps errors to quote."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.warned: set[str] = set()

        def log(self, severity: Any, msg: str) -> None:
            levels = trt.ILogger.Severity
            if severity in (levels.INTERNAL_ERROR, levels.ERROR):
                self.errors.append(msg)
            elif severity == levels.WARNING and msg not in self.warned and len(self.warned) < MOST_WARNINGS:
                self.warned.add(msg)
                log.warning("TensorRT says: %s", " ".join(msg.split()))

    return Logger()


def require(trt: Any, result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False, and gives the reason to its logger."""
    logger = logger_of(trt)
    errors = logger.errors
    logger.errors = []
    if result is not None and result is not False:
        return result
    said = " ".join(errors).lower()
    if any(words in said for words in ("outofmemory", "out of memory", "insufficient memory")):
        raise OutOfMemory(
            f"TensorRT ran out of memory trying to {action}. Close other programs, or add swap."
        )
    reason = " ".join(errors[0].split())[:400].rstrip(".") if errors else "it gave no reason"
    raise EngineError(f"TensorRT {trt.__version__} cannot {action}: {reason}.")


def build_plan(trt: Any, order: Order) -> tuple[bytes, bytes]:
    """A strongly typed plan for 1 to `batch` rows, and `timings` with this build's measurements added."""
    logger = logger_of(trt)
    name, path, batch, timings, workspace = order
    builder = require(trt, trt.Builder(logger), "start its builder")
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = require(trt, builder.create_network(strongly_typed), "start a network")
    parser = trt.OnnxParser(network, logger)  # it owns the weights, so it must outlive the build
    parsed = parser.parse_from_file(path)
    logger.errors[:0] = [parser.get_error(index).desc() for index in range(parser.num_errors)]
    require(trt, parsed, f"read {name}")

    config = require(trt, builder.create_builder_config(), "configure a build")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    config.progress_monitor = _monitor(trt, name)
    profile = require(trt, builder.create_optimization_profile(), "configure a build")
    for tensor in map(network.get_input, range(network.num_inputs)):
        first, *rest = tensor.shape
        if first == -1:
            profile.set_shape(tensor.name, (1, *rest), (batch, *rest), (batch, *rest))
    require(trt, config.add_optimization_profile(profile) >= 0, f"size {name} for a batch of {batch}")

    timing_cache = config.create_timing_cache(timings)
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):  # from another GPU
        timing_cache = require(trt, config.create_timing_cache(b""), "start a timing cache")
        require(trt, config.set_timing_cache(timing_cache, False), "start a timing cache")
    plan = require(trt, builder.build_serialized_network(network, config), f"build {name}")
    return bytes(plan), bytes(require(trt, timing_cache.serialize(), "save its timing cache"))


def _monitor(trt: Any, name: str) -> Any:
    """Logs the longest phase that is under way, now and then."""

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.phases: dict[str, tuple[int, int]] = {}  # steps in all, and done
            self.start = self.logged = time.monotonic()

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.phases[phase_name] = num_steps, 0

        def phase_finish(self, phase_name: str) -> None:
            self.phases.pop(phase_name, None)

        def step_complete(self, phase_name: str, step: int) -> bool:
            self.phases[phase_name] = self.phases.get(phase_name, (step + 1,))[0], step + 1
            now = time.monotonic()
            if now - self.logged >= progress.LOG_EVERY_S:
                self.logged = now
                phase, (steps, done) = max(self.phases.items(), key=lambda item: item[1])
                spent_s = now - self.start
                log.info("Building %s, %.0f s so far: %s, %d of %d", name, spent_s, phase, done, steps)
            return True

    return Monitor()
