"""`demo`: a parking sensor, taught and then kept on time under load; or ImageNet's classes on your video."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice, pairwise, repeat
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..core import Cache, log
from ..devices.sources import Source, find_streams
from ..export import export
from ..runtime import Classifier, Result, build, inspect
from ..teaching import teach
from . import drawn_car_park
from .busy_processes import BusyProcesses
from .tables import print_gears

MODEL = "timm:resnet18.a1_in1k"
RESOLUTIONS = (224, 160, 128, 96)
EXAMPLES = 60
PHASE_S = 5.0  # idle, loaded, idle
LAME_FRAMES = 480
BAR = 20  # characters to the deadline


def demo(source: str | None = None) -> None:
    if source is not None:
        find_streams([Source(source)])  # refuse a bad source before the slow part
    print(f"1. Gears: {MODEL} at {len(RESOLUTIONS)} sizes", flush=True)
    if source is None:
        with tempfile.TemporaryDirectory() as folder:
            _count_free_bays(Path(folder))
    else:
        _name_things(source)
    log.info("Next, do that for your own camera in a browser: gearshift console my-site")


def _count_free_bays(folder: Path) -> None:
    start, bundle = folder / "start.bundle", Cache().folder / "demo.bundle"
    export(MODEL, start, resolutions=[side // 2 for side in RESOLUTIONS], fp16=False)
    print(f"\n2. Teaching it 'free' and 'occupied' from {EXAMPLES} pictures of a drawn car park", flush=True)
    drawn_car_park.write_examples(folder / "examples", EXAMPLES)
    teach(start, folder / "examples", bundle, replace=True)
    truth = drawn_car_park.write_clip(clip := folder / "car-park.avi", 3 * PHASE_S)
    bays = drawn_car_park.BAYS
    build(bundle)
    print_gears(inspect(bundle))

    def summary(results: Sequence[Result]) -> str:
        return f"{sum(each.label == 'free' for each in results)} of {len(bays)} bays are free"

    with _only_shifts_logged(), Classifier(bundle, regions=bays, within=0) as best:
        idle_ms = statistics.median(each.latency_ms for each in islice(best.stream(clip), 10 * len(bays)))
    deadline_ms = round(1.5 * len(bays) * idle_ms)
    print(
        f"\n3. Watching its bays on the best gear that fits {deadline_ms} ms a frame, as load comes and goes"
    )
    results = _show_shifting(bundle, str(clip), deadline_ms, bays, summary)
    right = sum(each.label == truth[each.frame][each.region or ""] for each in results)
    print(f"{right:,} of {len(results):,} answers were right.")


def _name_things(source: str) -> None:
    bundle = Cache().folder / "demo.bundle"
    gears = export(MODEL, bundle, resolutions=RESOLUTIONS, replace=True)
    deadline_ms = round(2 * build(bundle)[gears[0]])
    print_gears(inspect(bundle))

    print(f"\n2. A budget of {deadline_ms} ms a frame, in real time, while other programs come and go")
    _show_shifting(bundle, source, deadline_ms, None, lambda last: f"{last[0].label} {last[0].score:.0%}")

    print("\n3. LAME: frames that look alike correct each other", flush=True)
    with _only_shifts_logged(), Classifier(bundle, gear=gears[1], adapt="lame", moving=True) as classifier:
        results = list(islice(classifier.stream(source), LAME_FRAMES))
    raw = sum(before.raw_index != after.raw_index for before, after in pairwise(results))
    adapted = sum(before.index != after.index for before, after in pairwise(results))
    print(f"Label changes in {len(results)} frames: {raw} raw, {adapted} with LAME.")


@contextmanager
def _only_shifts_logged() -> Iterator[None]:
    """The demo makes its own load, and shows for itself which frames that made late."""

    def is_a_shift(record: logging.LogRecord) -> bool:
        return record.getMessage().startswith("Shifted")

    log.addFilter(is_a_shift)
    try:
        yield
    finally:
        log.removeFilter(is_a_shift)


def _show_shifting(
    bundle: Path,
    source: str,
    deadline_ms: float,
    regions: Mapping | None,
    summary: Callable[[list[Result]], str],
) -> list[Result]:
    """One line for each second, and on a terminal a live one for each frame."""
    console = Console()
    frames: list[list[Result]] = []
    second = 0
    options = {"regions": regions, "within": 0 if regions else None, "realtime": True, "moving": True}
    with (
        _only_shifts_logged(),
        Classifier(bundle, deadline_ms=deadline_ms, **options) as classifier,
        closing(BusyProcesses()) as load,
        Live(console=console, transient=True, auto_refresh=False) as live,
    ):
        start = time.monotonic()
        results = chain.from_iterable(map(classifier.stream, repeat(source)))
        while (elapsed := time.monotonic() - start) < 3 * PHASE_S:
            loaded = PHASE_S <= elapsed < 2 * PHASE_S
            load.switch(loaded)
            frames.append([*islice(results, len(regions or [None]))])
            line = _line(elapsed, loaded, frames[-1], deadline_ms) + summary(frames[-1])
            if elapsed >= second:
                console.print(line, no_wrap=True)
                second = int(elapsed) + 1
            live.update(line, refresh=console.is_terminal)
    print(f"{sum(not frame[-1].late for frame in frames)} of {len(frames)} frames were on time.")
    return [*chain(*frames)]


def _line(elapsed: float, loaded: bool, frame: Sequence[Result], deadline_ms: float) -> Text:
    ms = sum(result.latency_ms for result in frame)
    bar = "#" * min(BAR, round(BAR * ms / deadline_ms))
    return Text.assemble(
        f"{elapsed:3.0f} s  ",
        ("busy  ", "yellow") if loaded else "idle  ",
        (f"{frame[-1].gear:<10}", "bold"),
        (f"{ms:5.1f} ms {bar:<{BAR}}", "red" if frame[-1].late else "green"),
        "| ",
    )
