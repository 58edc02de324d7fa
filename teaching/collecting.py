"""`collect`: watch files or cameras, and keep the crops that are most worth a label."""

import math
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.errors import GearshiftError
from ..core.files import StrPath
from ..core.progress import LOG_EVERY_S, log
from ..devices.backends import open_backend
from ..devices.pixels.timestamps import time_taken
from ..devices.sources import Frame, Source, Stream, find_streams
from ..devices.view import Region, View
from ..runtime.chaining.adapters import Adapter
from ..runtime.governing.budget import Budget
from ..runtime.messages import CropResult
from ..runtime.model import Model
from ..runtime.regions import regions_of
from ..runtime.scheduler import Scheduler
from ..runtime.watching import Watcher, greatest_load
from .features import usual_gears
from .picking import Picked, check_count, pick
from .pool import Pool

WATCH_S = 60
EARLIEST = 1e8  # a smaller time is a photo's place in its folder


def collect(
    bundle: StrPath,
    *sources: StrPath | int,
    out: StrPath,
    count: int = 20,
    regions: Any = None,
    rotate: int = 0,
    seconds: float = WATCH_S,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> list[Picked]:
    """Save up to `count` crops in `out`/_unlabelled, and say where each came from.

    Files are read to their end, and cameras for `seconds`. Ctrl-C picks from what has been seen so far.
    """
    check_count(count)
    if not seconds > 0:
        raise GearshiftError(f"--seconds must be above zero, not {seconds:g}.")
    opened, store, folder = Bundle(bundle), Cache(cache), Path(out)
    if folder.exists() and not folder.is_dir():
        raise GearshiftError(f"{folder} is a file. Name a folder for the examples.")
    view = View({name: Region(region.box) for name, region in regions_of(regions).items()}, rotate)
    streams = find_streams([Source(source, view) for source in sources])
    with closing(open_backend(backend, store, opened)) as device:
        gears = usual_gears(opened, device, store)
        fastest = min(gears, key=lambda gear: (gear.macs, gear.precision != "int8"))
        with closing(Model(opened, Adapter(), fastest.name, device.name, store)) as model:
            pool = _watch(model, streams, seconds)
        picked = pick(pool, opened, gears[0], device, folder, count)
    if len(picked) < count:
        log.warning("Only %d crops differ from each other and from what %s holds.", len(picked), folder)
    return picked


def _watch(model: Model, streams: Sequence[Stream], seconds: float) -> Pool:
    pool, crops, ends, logged = Pool(), 0, math.inf, time.monotonic()
    starts = {stream.name: _start_of(stream) for stream in streams}
    scheduler = Scheduler({None: model}, Budget(), greatest_load(streams, model.adapter), Path("/"))
    files = {stream.name for stream in streams if not stream.live}
    with closing(Watcher(scheduler, streams)) as watcher, suppress(KeyboardInterrupt):
        try:
            for messages in watcher.steps():
                for crop in (each for each in messages if isinstance(each, CropResult)):
                    pool.offer(crop, _time_of(crop.frame, starts[crop.camera]))
                    crops += 1
                files -= {each.camera for each in watcher.statuses() if each.status == "ended"}
                now = time.monotonic()
                if now >= (ends := ends if files else min(ends, now + seconds)):
                    break
                if now - logged >= LOG_EVERY_S:
                    log.info("Looked at %s crops. Ctrl-C picks from those.", f"{crops:,}")
                    logged = now
        except GearshiftError as error:
            if not crops:
                raise
            log.warning("%s", error)
        if not crops:
            first = watcher.statuses()[0]
            raise GearshiftError(f"{first.camera} gave no picture. {first.reason or ''}".strip())
    return pool


def _start_of(stream: Stream) -> float:
    """What its frames' times count from."""
    file = stream.origin[0] if isinstance(stream.origin, list) else stream.origin
    return time_taken(file) or file.stat().st_mtime if isinstance(file, Path) else 0


def _time_of(frame: Frame, start: float) -> float:
    seconds = frame.time if frame.taken is None else frame.taken
    return seconds if seconds > EARLIEST else start + seconds
