"""What the benchmarks share: the data, a scratch folder, one exported ResNet-18, and timing in turns."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

MODEL = "resnet18.a1_in1k"
WORK = Path(os.environ.get("GEARSHIFT_WORK") or platformdirs.user_cache_dir("gearshift-benchmarks"))


def data(name: str) -> Path:
    if "GEARSHIFT_DATA" not in os.environ:
        sys.exit("Set GEARSHIFT_DATA to the folder that holds data/ (see docs/results.md).")
    return Path(os.environ["GEARSHIFT_DATA"], "data", name)


def resnet18_bundle() -> Path:
    return bundle_of(MODEL, [224, 160, 128, 96])


def bundle_of(model: str, resolutions: list[int]) -> Path:
    """Made once and kept in WORK; delete it to export again, or copy it to a board's WORK."""
    bundle = WORK / f"{model.partition('.')[0]}.bundle"
    if not bundle.exists():
        from gearshift.export import calibrate, export

        partial = bundle.with_suffix(".partial")
        export(f"timm:{model}", partial, resolutions=resolutions, images=data("imagenette_val"))
        # Ranges come from other photos than those that the benchmarks score.
        calibrate(partial, data("imagenet_val_wide"), max_drop=100)
        partial.rename(bundle)
    return bundle


def in_turns(calls: Mapping[str, Callable[[], object]], turns: int = 15, runs: int = 10) -> dict[str, float]:
    """Median milliseconds of each call. They take turns, so that a slow spell hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            time.sleep(0.1)  # the last call's threads may still be spinning
            call()
            for _ in range(runs):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(values) for name, values in times.items()}


def report(what: str, figure: str, target: str = "") -> None:
    print(f"{what:<72} {figure:>22}   {target and f'target: {target}'}", flush=True)


def run_parts(*parts: Callable[[], None]) -> None:
    """Those that the command line names, or all."""
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
