"""Commands that teach a bundle at the camera. Each imports what it needs when called."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ..core import log, needs_extra
from .options import (
    HELP,
    Backend,
    Bundle,
    Cache,
    Detect,
    DetectLabels,
    Json,
    Region,
    Replace,
    given,
    named_regions,
    show,
)
from .signals import as_service
from .tables import print_fit_report, print_spot_checks


def collect(
    bundle: Bundle,
    sources: Annotated[list[str], Argument(help="Images, folders, videos or cameras, as for `run`.")],
    out: Annotated[Path, Option(help="The folder of examples. Crops go to its _unlabelled.")],
    count: Annotated[int, Option(help="How many crops to pick.")] = 20,
    regions: Annotated[Path | None, Option(help=HELP["regions"])] = None,
    region: Region = None,
    rotate: Annotated[int, Option(help=HELP["rotate"])] = 0,
    detect: Detect = None,
    detect_labels: DetectLabels = None,
    seconds: Annotated[float, Option(help="How long to watch live cameras.")] = 60,
    as_json: Json = False,
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Pick the crops that are most worth a label."""
    from ..teaching import collect

    picked = collect(
        bundle,
        *sources,
        out=out,
        count=count,
        regions=named_regions(region, regions) if region else regions,
        rotate=rotate,
        detect=detect,
        detect_labels=detect_labels,
        seconds=seconds,
        backend=backend,
        cache=cache,
    )
    print(json.dumps(picked, indent=2) if as_json else "\n".join(str(out / each["file"]) for each in picked))
    log.info("Move each to a folder in %s that is named after its label.", out)
    log.info("Next: %s", shlex.join(["gearshift", "teach", str(bundle), str(out), "--out", "BUNDLE"]))


def teach(
    context: Context,
    bundle: Bundle,
    examples: Annotated[Path, Argument(help="Labelled pictures, one folder a class.")],
    out: Annotated[Path, Option(help="The bundle to write.")],
    false_alarms: Annotated[
        float | None,
        Option(help="The share of known pictures called unknown. Default: 0.01; 0.05 for one class."),
    ] = None,
    recall: Annotated[
        str | None, Option(help="For one class: the share of the faulty parts in anomaly/ to catch.")
    ] = None,
    replace: Replace = False,
    as_json: Json = False,
    backend: Backend = "auto",
    cache: Cache = None,
) -> None:
    """Give a bundle your own classes, in seconds and with no torch. One class makes an inspector."""
    from ..teaching import teach

    show(teach(**given(context)), as_json, print_fit_report)
    log.info("Next: gearshift run %s SOURCE, or `collect` with it for better examples", shlex.quote(str(out)))


def spot_checks(
    folder: Annotated[Path, Argument(help="From `run --spot-checks`, with some moved to a folder a label.")],
    as_json: Json = False,
) -> None:
    """Show how right a model was, week by week, on the spot checks that you have labelled."""
    from ..teaching import spot_checks

    show(spot_checks(folder), as_json, print_spot_checks)


def console(
    site: Annotated[Path, Argument(help="A folder for site.toml, examples and models. It may be new.")],
    http: Annotated[str | None, Option(help="PORT or HOST:PORT. Default: site.toml's, or 8080.")] = None,
) -> None:
    """Add cameras, draw regions, label and teach in a browser, while the site runs."""
    with as_service() as stop:
        with needs_extra("serve,teach"):
            from ..console.app import opened

        with opened(site, http) as supervisor:
            stop.request = supervisor.stop
            supervisor.serve()


COMMANDS = {"console": console, "collect": collect, "teach": teach, "spot-checks": spot_checks}
