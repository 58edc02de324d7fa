"""What the benchmarks share: the data, a scratch folder, one exported ResNet-18, and timing in turns.

With GEARSHIFT_TINY=1 each runs at a tiny size, which shows that it works and measures nothing.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import platformdirs

MODEL = "resnet18.a1_in1k"
TINY = bool(os.environ.get("GEARSHIFT_TINY"))
WORK = Path(os.environ.get("GEARSHIFT_WORK") or platformdirs.user_cache_dir("gearshift-benchmarks"))
WORK /= "tiny" * TINY
WORK.mkdir(parents=True, exist_ok=True)
CHECKOUT = Path(__file__).resolve().parent.parent
DOCS = WORK if TINY else CHECKOUT / "docs"  # where pictures are drawn
SKIPPED = 77  # the exit status where something that a benchmark needs is missing
TINY_CLASSES, TINY_IMAGES = 4, 12

T = TypeVar("T")


def sized(full: T, tiny: T) -> T:
    return tiny if TINY else full


MIDDLE = sized(160, 96)  # a side between the largest and the smallest


def skip(reason: str) -> None:
    print(reason, file=sys.stderr)
    sys.exit(SKIPPED)


def data(name: str) -> Path:
    path = Path(os.environ.get("GEARSHIFT_DATA", ""), "data", name)
    if "GEARSHIFT_DATA" not in os.environ or not path.exists():
        skip(f"Set GEARSHIFT_DATA to the folder that holds data/{name} (see docs/results.md).")
    is_labelled = name != "parking" and any(path.glob("*/*"))
    return _thinned(path, WORK / "data" / name) if TINY and is_labelled else path


def _thinned(whole: Path, thin: Path) -> Path:
    """A few images of a few classes, or of more where each has only one."""
    if not thin.exists():
        files = [
            file for folder in sorted(whole.glob("*/")) for file in sorted(folder.glob("*"))[:TINY_IMAGES]
        ]
        for file in files[: TINY_CLASSES * TINY_IMAGES]:
            (thin / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, thin / file.parent.name / file.name)
    return thin


def resnet18_bundle() -> Path:
    return bundle_of(MODEL, sized([224, 160, 128, 96], [224, 96]))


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
    for _ in range(sized(turns, 1)):
        for name, call in calls.items():
            time.sleep(0.1)  # the last call's threads may still be spinning
            call()
            for _ in range(sized(runs, 1)):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(values) for name, values in times.items()}


def python(script: str, *arguments: object, **environment: str) -> list[str]:
    """What it prints, in a new process."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, cwd=WORK, env=os.environ | environment, text=True).split()


def report(what: str, figure: str, target: str = "") -> None:
    print(f"{what:<72} {figure:>22}   {target and f'target: {target}'}", flush=True)


def run_parts(*parts: Callable[[], None]) -> None:
    """Those that the command line names, or all."""
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
