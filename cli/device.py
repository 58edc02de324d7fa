"""Commands for the device."""

import json
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import runtime
from ..devices.errors import GearshiftError
from ..devices.progress import log
from .options import Augment, Backend, Bundle, Cache, Json, Root, Views, count
from .tables import print_diagnosis, print_evaluation, print_gears


def build(
    bundle: Bundle,
    backend: Backend = "auto",
    cache: Cache = None,
    max_gears: Annotated[int | None, Option(help="Default: 6 on a GPU, all on the CPU.")] = None,
    adapt: Annotated[str, Option(help="Also prepare for `run` with this adapter.")] = "auto",
    batch: Annotated[int | None, Option(help="Also prepare for `run` with this batch.")] = None,
    views: Views = None,
) -> None:
    """Build, check and time the gears on this machine, and cache the result."""
    runtime.build(
        bundle, backend=backend, cache=cache, max_gears=max_gears, adapt=adapt, batch=batch, views=views
    )
    print_gears(runtime.inspect(bundle, backend=backend, cache=cache))
    log.info("Next: gearshift run %s SOURCE --deadline-ms 33", shlex.quote(str(bundle)))


def run(
    bundle: Bundle,
    sources: Annotated[list[str], Argument(help="Images, folders or videos.")],
    deadline_ms: Annotated[float | None, Option(help="Time allowed for a frame.")] = None,
    fps: Annotated[float | None, Option(help="A deadline of 1/F seconds.")] = None,
    macs: Annotated[
        str | None, Option(help="Multiply-accumulates allowed for a frame, such as 600M.")
    ] = None,
    max_temp: Annotated[float | None, Option(help="Limit for the hottest sensor, in Celsius.")] = None,
    max_watts: Annotated[float | None, Option(help="Limit for the board's power.")] = None,
    gear: Annotated[str | None, Option(help="Run this gear only.")] = None,
    backend: Backend = "auto",
    adapt: Annotated[str, Option(help="auto, stream, lame, tact or off.")] = "auto",
    batch: Annotated[int | None, Option(help="Frames run together. Default: 16 with lame, else 1.")] = None,
    views: Views = None,
    augment: Augment = None,
    realtime: Annotated[
        bool, Option("--realtime", help="Play videos at their own pace, dropping frames.")
    ] = False,
    jsonl: Annotated[str | None, Option(help="Write JSON lines to this file; - is stdout.")] = None,
    cache: Cache = None,
    root: Root = Path("/"),
) -> None:
    """Classify each frame with the best gear that fits the budget."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # how a service is asked to stop
    runtime.run(
        bundle,
        *sources,
        jsonl=jsonl,
        deadline_ms=deadline_ms,
        fps=fps,
        macs=count("--macs", macs),
        gear=gear,
        backend=backend,
        adapt=adapt,
        batch=batch,
        views=views,
        augment=augment,
        max_temp=max_temp,
        max_watts=max_watts,
        realtime=realtime,
        cache=cache,
        root=root,
    )


def inspect(bundle: Bundle, as_json: Json = False, backend: Backend = "auto", cache: Cache = None) -> None:
    """Verify a bundle and list its gears."""
    report = runtime.inspect(bundle, backend=backend, cache=cache)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_gears(report)


def evaluate(
    bundle: Bundle,
    images: Annotated[Path, Argument(help="Labelled images, one folder a class.")],
    gear: Annotated[str | None, Option(help="Measure this gear only.")] = None,
    run_length: Annotated[
        int | None, Option(help="Compare adapters, with N images of a class in a row.")
    ] = None,
    views: Views = None,
    augment: Augment = None,
    ood: Annotated[Path | None, Option(help="Unknown images, to measure the detector on.")] = None,
    min_accuracy: Annotated[
        float | None, Option(help="Fail if the first gear is below 0.85 or 85, say.")
    ] = None,
    as_json: Json = False,
    report: Annotated[Path | None, Option(help="Also write this HTML page.")] = None,
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Measure each gear's accuracy and latency on this machine."""
    from ..calibration import evaluate

    summary = evaluate(
        bundle,
        images,
        gear=gear,
        run_length=run_length,
        views=views,
        augment=augment,
        ood=ood,
        min_accuracy=min_accuracy,
        report=report,
        backend=backend,
        cache=cache,
    )
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print_evaluation(summary)
    if not summary["passed"]:
        first = summary["gears"][0]
        raise GearshiftError(
            f"{first['name']} scores {first['accuracy']:.1%}, below --min-accuracy {min_accuracy:g}."
        )


def doctor(as_json: Json = False, root: Root = Path("/")) -> None:
    """Show the board and its sensors, and prove each backend with a small computation."""
    report = runtime.doctor(root)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_diagnosis(report)


COMMANDS = {"build": build, "run": run, "eval": evaluate, "inspect": inspect, "doctor": doctor}
