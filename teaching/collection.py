"""`collect`: watch files or cameras, and keep the crops that are most worth a label."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..bundle import Bundle
from ..core import LOG_EVERY_S, Cache, GearshiftError, StrPath, log
from ..devices.backends import open_backend
from ..devices.camera_config import CameraConfig, Region
from ..devices.regions import regions_of
from ..devices.sources import Source, Stream, find_streams
from ..runtime.detectors import Bundles, with_detector
from ..runtime.gearbox import Models
from ..runtime.governor.budget import Budget
from ..runtime.inference.adapters import Adapter
from ..runtime.model import Model, usual_gears
from ..runtime.options import ClassifierOptions
from ..runtime.pipeline import Pipeline, greatest_load
from ..runtime.scheduler import Scheduler
from ..runtime.types import FrameResult
from .features import picking_gear
from .picker import Picked, check_count, pick
from .sample_pool import SamplePool

WATCH_S = 60


def collect(
    bundle: StrPath,
    *sources: StrPath | int,
    out: StrPath,
    count: int = 20,
    regions: Any = None,
    rotate: int = 0,
    detect: StrPath | None = None,
    detect_labels: str | list[str] | None = None,
    seconds: float = WATCH_S,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> list[Picked]:
    """Save up to `count` crops in `out`/_unlabelled, and say where each came from.

    Files are read to their end, and cameras for `seconds`. Ctrl-C picks from what has been seen so far.
    With `detect`, as for `run`, the crops are of the objects that are found.
    """
    check_count(count)
    if not seconds > 0:
        raise GearshiftError(f"--seconds must be above zero, not {seconds:g}.")
    opened = Bundle(bundle)
    opened.check_is_no_detector("collect")
    store = Cache(cache)
    folder = Path(out)
    if folder.exists() and not folder.is_dir():
        raise GearshiftError(f"{folder} is a file. Name a folder for the examples.")
    config = CameraConfig({name: Region(region.box) for name, region in regions_of(regions).items()}, rotate)
    tracking = (
        ClassifierOptions(detect=os.fspath(detect or ""), detect_labels=detect_labels)
        .camera_config()
        .tracking
    )
    bundles: Bundles = {None: opened}
    config = with_detector(replace(config, tracking=tracking), bundles)
    streams = find_streams([Source(source, config) for source in sources])
    with closing(open_backend(backend, store, opened)) as device:
        gears = usual_gears(opened, device, store)
        fastest = (
            gears[0]
            if opened.manifest.inspector
            else min(gears, key=lambda gear: (gear.macs, gear.precision != "int8"))
        )
        with ExitStack() as stack:
            models = {
                name: stack.enter_context(
                    closing(Model(each, Adapter(), None if name else fastest.name, device.name, store))
                )
                for name, each in bundles.items()
            }
            pool = _watch(models, streams, seconds)
        picked = pick(pool, opened, picking_gear(opened, device, store), device, folder, count)
    if len(picked) < count:
        log.warning("Only %d crops differ from each other and from what %s holds.", len(picked), folder)
    return picked


def _watch(models: Models, streams: Sequence[Stream], seconds: float) -> SamplePool:
    pool = SamplePool()
    crops = 0
    ends = math.inf
    logged = time.monotonic()
    scheduler = Scheduler(models, Budget(), greatest_load(streams, Adapter()), Path("/"))
    files = {stream.name for stream in streams if not stream.live}
    with closing(Pipeline(scheduler, streams)) as pipeline, suppress(KeyboardInterrupt):
        try:
            for records in pipeline.steps():
                for answer in (each for each in records if isinstance(each, FrameResult)):
                    for crop, result in zip(answer.crops, answer.results, strict=True):
                        pool.offer(answer.camera, crop, result, answer.frame.unix_time)
                    crops += len(answer.crops)
                files -= {each.camera for each in pipeline.statuses() if each.status == "ended"}
                now = time.monotonic()
                if not files:
                    ends = min(ends, now + seconds)
                if now >= ends:
                    break
                if now - logged >= LOG_EVERY_S:
                    log.info("Looked at %s crops. Ctrl-C picks from those.", f"{crops:,}")
                    logged = now
        except GearshiftError as error:
            if not crops:
                raise
            log.warning("%s", error)
        if not crops:
            first = pipeline.statuses()[0]
            lacking = "no object" if streams[0].config.tracking else "no picture"
            raise GearshiftError(f"{first.camera} gave {lacking}. {first.reason or ''}".strip())
    return pool
