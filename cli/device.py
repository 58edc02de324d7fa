"""Commands for the device."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from .. import runtime
from ..core import FailedGate, GearshiftError, log
from ..core.options import with_parameters
from ..runtime.types import UNKNOWN
from ..service.command import started
from ..service.history import formats
from ..service.history.query import Query
from ..service.history.reader import open_history
from ..service.options import RunOptions
from .flags import flags_of, split_flags
from .options import (
    HELP,
    Augment,
    Backend,
    Bundle,
    Cache,
    DetectLabels,
    Json,
    Line,
    Region,
    Root,
    Views,
    Zone,
    given,
    named_regions,
    named_shapes,
    show,
)
from .signals import as_service
from .tables import print_bundle, print_comparison, print_diagnosis, print_evaluation, print_gears


def build(
    context: Context,
    bundle: Bundle,
    backend: Backend = "auto",
    cache: Cache = None,
    max_gears: Annotated[int | None, Option(help="Default: 6 on a GPU, all on the CPU.")] = None,
    adapt: Annotated[str, Option(help="Also prepare for `run` with this adapter.")] = "auto",
    batch: Annotated[int | None, Option(help="Also prepare for `run` with this batch.")] = None,
    views: Views = None,
    as_json: Json = False,
) -> None:
    """Build, check and time the gears on this machine, and cache the result."""
    runtime.build(**given(context))
    show(runtime.inspect(bundle, backend=backend, cache=cache), as_json, print_gears)
    log.info("Next: gearshift run %s SOURCE --deadline-ms 33", shlex.quote(str(bundle)))


@with_parameters(flags_of(RunOptions, but=("lines", "zones")))
def run(
    bundle: Annotated[str | None, Argument(help="A folder made by `export`. --detect needs none.")] = None,
    sources: Annotated[
        list[str] | None,
        Argument(help="Images, folders, videos, 0, csi://0, rtsp://, http:// or a pipeline."),
    ] = None,
    config: Annotated[
        Path | None, Option(help="A TOML file with named cameras, models and any of these options.")
    ] = None,
    region: Region = None,
    line: Line = None,
    zone: Zone = None,
    **flags: Any,
) -> None:
    """Classify each frame, or follow its objects, with the best gear that fits the budget.

    A flag overrides the config file, and --no-FLAG leaves the file's value out. SIGHUP reloads.
    """
    given, without = split_flags(flags)
    given |= named_shapes(line, zone)
    if region:
        given["regions"] = named_regions(region, given.get("regions"))
    with as_service() as stop, started(bundle, sources or (), config, without, given) as service:
        stop.request = service.stop
        service.serve()


def history(
    file: Annotated[Path, Argument(help="From `run --history`, or a console's history.sqlite.")],
    start: Annotated[
        str | None, Option("--from", help="Such as 2025-03-12, '2025-03-12 08:30', yesterday, tuesday or 7d.")
    ] = None,
    end: Annotated[str | None, Option("--to", help="Up to this time. A day means its start.")] = None,
    camera: Annotated[str | None, Option(help="Only this camera.")] = None,
    region: Annotated[str | None, Option(help="Only this region, zone or line.")] = None,
    label: Annotated[str | None, Option(help="Only this label.")] = None,
    rule: Annotated[str | None, Option(help="Only this rule's alerts.")] = None,
    by: Annotated[str | None, Option(help="hour or day: totals in place of events.")] = None,
    gaps: Annotated[bool, Option("--gaps", help="List the times without an answer, and why.")] = False,
    newest: Annotated[int | None, Option(help="Only so many events, the newest first.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: Json = False,
) -> None:
    """List what happened, or how often and for how long."""
    if as_csv and as_json:
        raise GearshiftError("Choose --csv or --json.")
    filters = {"camera": camera, "region": region, "label": label, "rule": rule}
    query = Query(start=start, end=end, by=by, gaps=gaps, newest=newest, **filters)
    with open_history(file) as opened:
        entries = query.entries(opened)
        form = formats.as_csv if as_csv else formats.as_table
        sys.stdout.buffer.writelines(
            formats.as_json(entries) if as_json else form(entries, query.columns(opened), opened.zone)
        )


def accept_view(
    camera: Annotated[
        str | None, Argument(help="Its name. Default: every camera that has lost its view.")
    ] = None,
    as_json: Json = False,
    cache: Cache = None,
) -> None:
    """Take what a moved, covered or blurred camera shows now for its usual view."""
    names = runtime.accept_view(camera, cache=cache)
    print(json.dumps(names) if as_json else f"Accepted the view of {', '.join(names)}.")


def inspect(bundle: Bundle, as_json: Json = False, backend: Backend = "auto", cache: Cache = None) -> None:
    """Verify a bundle and show its gears and its model card."""
    show(runtime.inspect(bundle, backend=backend, cache=cache), as_json, print_bundle)


def evaluate(
    context: Context,
    bundle: Bundle,
    images: Annotated[
        Path, Argument(help="One folder a class or, with --truth, a camera's video or frames.")
    ],
    truth: Annotated[
        Path | None,
        Option(
            help="A CSV file: frame, then label or each region's name. For a detector: tracks, or counts."
        ),
    ] = None,
    line: Line = None,
    detect_labels: DetectLabels = None,
    regions: Annotated[Path | None, Option(help="With --truth: a CSV file of name,x,y,w,h.")] = None,
    gear: Annotated[str | None, Option(help="Measure this gear only.")] = None,
    run_length: Annotated[
        int | None, Option(help="Compare adapters, with N images of a class in a row.")
    ] = None,
    views: Views = None,
    augment: Augment = None,
    ood: Annotated[Path | None, Option(help="Unknown images, to measure their flagging on.")] = None,
    min_accuracy: Annotated[
        float | None, Option(help="Fail if the first gear is below 0.85 or 85, say.")
    ] = None,
    max_misses: Annotated[
        float | None, Option(help="Fail if an inspector misses more than this share of the faulty parts.")
    ] = None,
    as_json: Json = False,
    report: Annotated[Path | None, Option(help="Also write this HTML page.")] = None,
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Measure each gear's accuracy and latency on this machine."""
    from ..calibration import evaluate

    arguments = given(context)
    del arguments["line"]
    summary = evaluate(**arguments, **named_shapes(line, None))
    show(summary, as_json, print_evaluation)
    if not summary["passed"]:
        first = summary["gears"][0]
        missed = max(gear.get("miss_rate") or 0 for gear in summary["gears"])
        if max_misses is not None and missed > max_misses:
            raise FailedGate(
                f"It misses {missed:.1%} of the faulty parts, above --max-misses {max_misses:g}."
            )
        unknown = 1 - missed if missed else first.get("recall", {}).get(UNKNOWN)
        flagged = "" if unknown is None else f", and flags {unknown:.1%} of the unknown"
        raise FailedGate(
            f"{first['name']} scores {first['accuracy']:.1%}{flagged}, below --min-accuracy {min_accuracy:g}."
        )


def compare(
    context: Context,
    old: Annotated[Path, Argument(help="The bundle in use.")],
    new: Annotated[Path, Argument(help="The one that may replace it.")],
    source: Annotated[Path, Argument(help="A camera's video or frames, or photos in one folder a class.")],
    truth: Annotated[Path | None, Option(help="A CSV file: frame, then label or each region's name.")] = None,
    regions: Annotated[Path | None, Option(help=HELP["regions"])] = None,
    report: Annotated[
        Path | None, Option(help="The HTML page of the crops on which they differ. Default: in the cache.")
    ] = None,
    fail_if_worse: Annotated[
        bool, Option("--fail-if-worse", help="Exit with 3 if NEW is worse by more than luck, or by far.")
    ] = False,
    as_json: Json = False,
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Run two bundles on the same crops: where they differ and, with labels, which is better."""
    from ..calibration import compare

    comparison = compare(**given(context))
    show(comparison, as_json, print_comparison)
    if comparison["report"]:
        log.info("See where they differ in %s", comparison["report"])
    if not comparison["passed"]:
        raise FailedGate(f"{new} is worse than {old}.")


def explain(
    context: Context,
    bundle: Bundle,
    image: Annotated[Path, Argument(help="A photo, or the crop of a region.")],
    out: Annotated[Path, Option(help="The .png file to write.")],
    gear: Annotated[str | None, Option(help="Default: the best.")] = None,
    as_region: Annotated[bool, Option("--as-region", help="Frame it as `run` frames a region.")] = False,
    as_json: Json = False,
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Draw a heat map of what the answer for an image rests on."""
    from ..calibration import explain

    found = explain(**given(context))
    show(found, as_json, lambda _: print(f"{found['label']} {found['score']:.0%} on {found['gear']}"))
    log.info("Wrote %s. The answer rests most on the red parts.", out)
    if seen := found["seen"]:
        message = (
            "The model sees only the middle %.0f%% of the width and %.0f%% of the height. The rest is dark."
        )
        log.info(message, 100 * seen.width, 100 * seen.height)


def doctor(
    context: Context,
    source: Annotated[str | None, Argument(help="With --check: a camera or file to run for 20 s.")] = None,
    check: Annotated[Path | None, Option(help="Also build, probe and time each gear of this bundle.")] = None,
    as_json: Json = False,
    root: Root = Path("/"),
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Show the board and its sensors, and prove each backend with a small computation."""
    report = runtime.doctor(**given(context))
    show(report, as_json, print_diagnosis)
    if report["check"] and not report["check"]["passed"]:
        raise FailedGate("The check failed. The report says where, and why.")


COMMANDS = {
    "build": build,
    "run": run,
    "history": history,
    "accept-view": accept_view,
    "eval": evaluate,
    "compare": compare,
    "explain": explain,
    "inspect": inspect,
    "doctor": doctor,
}
