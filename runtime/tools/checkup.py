"""`doctor --check`: every gear of a bundle, and a source, tried on this machine."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from ...bundle import Bundle, Gear, best_first
from ...core import Cache, EngineError, GearshiftError, StrPath
from ...devices.backends import Backend
from ...devices.backends.engine_cache import forget_failures
from ...devices.camera_config import CameraConfig
from ..detectors import with_detector
from ..gearbox import Load
from ..governor.budget import Budget
from ..governor.latency import Latencies
from ..governor.selection import suitable_gears
from ..inference.adapters import adapter_of
from ..inference.state import StatePool
from ..model import Model, chain_for, chain_of
from ..scheduler import Scheduler
from ..types import CameraStatus, FrameResult

if TYPE_CHECKING:
    from ...devices.sources import Stream

SOURCE_S = 20


class Times(TypedDict):
    alone_ms: float
    batch: int
    batched_ms: float  # for each crop of the batch


class GearCheck(TypedDict):
    name: str
    problem: str | None
    ready_s: float  # to build or load its engines, and to run their probes
    times: Times | None
    uncaptured: Times | None  # without CUDA graphs, where the backend has them
    failed_captures: int


class SourceCheck(TypedDict):
    problem: str | None
    gear: str | None
    frames: int
    seconds: float
    size: str | None  # as it reaches the CPU
    latency_ms: float | None
    cpu_cores: float


class Checkup(TypedDict):
    passed: bool
    backend: str
    gears: list[GearCheck]
    source: SourceCheck | None


def check_up(
    bundle: StrPath, source: StrPath | int | None, backend: Callable[[], str], cache: Cache, root: Path
) -> Checkup:
    opened = Bundle(bundle)
    opened.verify()
    config = with_detector(CameraConfig(), {None: opened})
    streams = [] if source is None else _streams_of(source, config)  # a typing error shows before the builds
    forget_failures(cache)
    with closing(Model(opened, adapter_of(), None, backend(), cache)) as model:
        suitable = best_first(suitable_gears(opened, model.backend))
        gears = [_check_gear(opened, gear, model.backend) for gear in suitable]
        watched = _check_source(model, streams, root) if streams else None
    passed = not any(each and each["problem"] for each in (*gears, watched))
    return Checkup(passed=passed, backend=model.backend.name, gears=gears, source=watched)


def _streams_of(source: StrPath | int, config: CameraConfig) -> "list[Stream]":
    from ...devices.sources import Source, find_streams

    return find_streams([Source(source, config, "The source")])  # its address stays out of the report


def _check_gear(bundle: Bundle, gear: Gear, backend: Backend) -> GearCheck:
    kinds = (chain_for(bundle, backend, adapter_of(), crops).engines for crops in (1, 2))
    engines = list({each.most_rows: each for each in kinds}.values())  # on the CPU, one serves both
    start = time.monotonic()
    captures = backend.captures
    failed_before = backend.failed_captures
    check = GearCheck(name=gear.name, problem=None, ready_s=0, times=None, uncaptured=None, failed_captures=0)

    def timed() -> Times:
        with tempfile.TemporaryDirectory() as scratch:  # a run must not go by times without CUDA graphs
            chains = (chain_of(each, StatePool(backend)) for each in engines)
            timings = [Latencies(chain, Cache(scratch)).measure([gear])[gear.name] for chain in chains]
        alone, full = timings[0], timings[-1]
        return Times(alone_ms=alone.latency_ms, batch=full.batch, batched_ms=full.of(full.batch) / full.batch)

    try:
        for each in engines:
            each.load([gear])
        check["ready_s"] = time.monotonic() - start
        check["times"] = timed()
        check["failed_captures"] = backend.failed_captures - failed_before
        if captures:
            backend.captures = False
            check["uncaptured"] = timed()
    except EngineError as error:
        check["problem"] = str(error)
    finally:
        backend.captures = captures
    return check


def _check_source(model: Model, streams: "list[Stream]", root: Path) -> SourceCheck:
    check = SourceCheck(problem=None, gear=None, frames=0, seconds=0, size=None, latency_ms=None, cpu_cores=0)
    latencies = []
    start = time.monotonic()
    cpu_start = time.process_time()
    try:
        for size, gear, latency_ms in _answers(model, streams, root):
            if not latencies:  # loading and connecting are no part of the rate
                start = time.monotonic()
                cpu_start = time.process_time()
            latencies.append(latency_ms)
            check["size"] = size
            check["gear"] = gear
    except GearshiftError as error:
        check["problem"] = str(error)
    if latencies:
        check["frames"] = len(latencies)
        check["latency_ms"] = statistics.median(latencies)
        check["seconds"] = time.monotonic() - start
        check["cpu_cores"] = (time.process_time() - cpu_start) / check["seconds"]
    return check


def _answers(model: Model, streams: "list[Stream]", root: Path) -> Iterator[tuple[str, str, float]]:
    """Each frame's size, gear and latency, until the time is up. A camera that went offline is an error."""
    from ..pipeline import Pipeline

    with ExitStack() as stack:
        scheduler = Scheduler({None: model}, Budget(), Load({None: 1}), root)
        stack.callback(scheduler.gearbox.close)
        pipeline = stack.enter_context(closing(Pipeline(scheduler, streams)))
        ends = time.monotonic() + SOURCE_S
        reason = None
        for records in pipeline.steps():
            for record in records:
                if isinstance(record, FrameResult):
                    height, width, _ = record.frame.picture.shape
                    gear = scheduler.gearbox.gear(None).name
                    yield f"{width}x{height}", gear, record.busy_ms
                elif isinstance(record, CameraStatus):
                    reason = record.reason or reason
            if time.monotonic() >= ends:
                break
        if reason := reason or pipeline.statuses()[0].reason:
            raise GearshiftError(reason)
