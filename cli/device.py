"""Commands for the device."""

import atexit
import json
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from .. import runtime
from ..core.errors import GearshiftError
from ..core.progress import log
from .options import Augment, Backend, Bundle, Cache, Json, Root, Views, regions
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
    context: Context,
    bundle: Annotated[Path | None, Argument(help="A folder made by `export`.")] = None,
    sources: Annotated[
        list[str] | None,
        Argument(help="Images, folders, videos, 0, csi://0, rtsp://, http:// or a pipeline."),
    ] = None,
    config: Annotated[
        Path | None, Option(help="A TOML file with named cameras and any of these options.")
    ] = None,
    deadline_ms: Annotated[float | None, Option(help="Time allowed for a frame.")] = None,
    fps: Annotated[
        float | None, Option(help="A deadline of 1/F seconds, and a cap for live sources.")
    ] = None,
    macs: Annotated[
        str | None, Option(help="Multiply-accumulates allowed for a frame, such as 600M.")
    ] = None,
    max_temp: Annotated[float | None, Option(help="Limit for the hottest sensor, in Celsius.")] = None,
    max_watts: Annotated[float | None, Option(help="Limit for the board's power.")] = None,
    gear: Annotated[str | None, Option(help="Run this gear only.")] = None,
    backend: Annotated[str | None, Option(help="auto (default), cpu, cuda or tensorrt.")] = None,
    adapt: Annotated[str | None, Option(help="auto (default), stream, lame, tact or off.")] = None,
    batch: Annotated[int | None, Option(help="Frames run together. Default: 16 with lame, else 1.")] = None,
    views: Views = None,
    augment: Augment = None,
    realtime: Annotated[
        bool | None, Option("--realtime", help="Play videos as cameras, dropping frames.")
    ] = None,
    region: Annotated[
        list[str] | None, Option(help="NAME=X,Y,W,H in pixels or fractions; repeatable.")
    ] = None,
    rotate: Annotated[int | None, Option(help="90, 180 or 270 degrees clockwise.")] = None,
    capture_size: Annotated[str | None, Option(help="WIDTHxHEIGHT to ask a USB or CSI camera for.")] = None,
    motion: Annotated[bool | None, Option("--motion", help="Skip frames in which nothing moved.")] = None,
    jsonl: Annotated[str | None, Option(help="Write JSON lines to this file; - is stdout.")] = None,
    events: Annotated[bool | None, Option("--events", help="Write events, not every result.")] = None,
    min_score: Annotated[float | None, Option(help="For a label to count in events. Default: 0.5.")] = None,
    debounce: Annotated[float | None, Option(help="Seconds before an event starts. Default: 0.5.")] = None,
    ignore: Annotated[list[str] | None, Option(help="A label that makes no events; repeatable.")] = None,
    snapshots: Annotated[Path | None, Option(help="Keep each event's best picture in this folder.")] = None,
    snapshots_mb: Annotated[float | None, Option(help="The snapshots' size cap. Default: 1000.")] = None,
    mqtt: Annotated[str | None, Option(help="Publish events to mqtt://HOST/TOPIC or mqtts://.")] = None,
    mqtt_ca: Annotated[Path | None, Option(help="The certificate authority of an mqtts broker.")] = None,
    http: Annotated[str | None, Option(help="Serve a preview and metrics on PORT or HOST:PORT.")] = None,
    cache: Cache = None,
    root: Annotated[Path | None, Option(help="Read /sys, /proc and /etc under this folder.")] = None,
) -> None:
    """Classify each frame with the best gear that fits the budget."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop_service)
    options: dict[str, Any] = context.params | {"regions": regions(region)}
    del options["bundle"], options["sources"], options["region"]
    # A flag that was not given leaves the config file's value alone.
    given = {name: value for name, value in options.items() if value not in (None, (), [])}
    runtime.run(bundle, *sources or (), **given)


def _stop_service(number: int, _: object) -> None:
    """Unwind, but skip Python's teardown: a camera thread that wakes from a hang during it would abort."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    status = 0 if number == signal.SIGTERM else 128 + number
    atexit.register(os._exit, status)
    sys.exit(status)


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
