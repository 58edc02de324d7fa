"""`demo`: a tour of gears, live shifting and LAME on one video."""

import logging
import shlex
import tempfile
import time
from collections.abc import Iterator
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
from .busy_processes import BusyProcesses
from .clip import write_clip
from .tables import print_gears

MODEL = "timm:resnet18.a1_in1k"
RESOLUTIONS = (224, 160, 128, 96)
PHASE_S = 5.0  # idle, loaded, idle
LAME_FRAMES = 480
BAR = 20  # characters to the deadline


def demo(source: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if source is None:
            source = str(Path(folder, "clip.avi"))
            write_clip(Path(source), seconds_each=PHASE_S)
            print(
                "No SOURCE was given, so the demo made a clip from three photos that ship with scikit-image."
            )
        find_streams([Source(source)])  # refuse a bad source before the slow part

        bundle = Cache().folder / "demo.bundle"
        print(f"\n1. Gears: {MODEL} at {len(RESOLUTIONS)} resolutions, timed on this machine", flush=True)
        gears = export(MODEL, bundle, resolutions=RESOLUTIONS)
        deadline_ms = round(2 * build(bundle)[gears[0]])
        print_gears(inspect(bundle))

        print(f"\n2. A budget of {deadline_ms} ms a frame, in real time, while other programs come and go")
        with (
            _only_shifts_logged(),
            Classifier(bundle, deadline_ms=deadline_ms, realtime=True, moving=True) as classifier,
        ):
            _show_shifting(classifier, source, deadline_ms)

        print("\n3. LAME: frames that look alike correct each other", flush=True)
        with (
            _only_shifts_logged(),
            Classifier(bundle, gear=gears[1], adapt="lame", moving=True) as classifier,
        ):
            results = list(islice(classifier.stream(source), LAME_FRAMES))
        raw = sum(before.raw_index != after.raw_index for before, after in pairwise(results))
        adapted = sum(before.index != after.index for before, after in pairwise(results))
        print(f"Label changes in {len(results)} frames: {raw} raw, {adapted} with LAME.")

    log.info("Next: gearshift run %s YOUR_VIDEO --realtime --fps 30", shlex.quote(str(bundle)))
    log.info("Or teach a camera your own classes in a browser: gearshift console my-site")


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


def _show_shifting(classifier: Classifier, source: str, deadline_ms: float) -> None:
    """One line for each second, and on a terminal a live one for each frame."""
    console = Console()
    frames = 0
    late = 0
    second = 0
    with closing(BusyProcesses()) as load, Live(console=console, transient=True, auto_refresh=False) as live:
        start = time.monotonic()
        for result in chain.from_iterable(map(classifier.stream, repeat(source))):
            elapsed = time.monotonic() - start
            if elapsed >= 3 * PHASE_S:
                break
            loaded = PHASE_S <= elapsed < 2 * PHASE_S
            load.switch(loaded)
            frames += 1
            late += bool(result.late)
            line = _line(elapsed, loaded, result, deadline_ms)
            if elapsed >= second:
                console.print(line, no_wrap=True)
                second = int(elapsed) + 1
            live.update(line, refresh=console.is_terminal)
    print(f"{frames - late} of {frames} frames were on time.")


def _line(elapsed: float, loaded: bool, result: Result, deadline_ms: float) -> Text:
    bar = "#" * min(BAR, round(BAR * result.latency_ms / deadline_ms))
    return Text.assemble(
        f"{elapsed:3.0f} s  ",
        ("busy  ", "yellow") if loaded else "idle  ",
        (f"{result.gear:<10}", "bold"),
        (f"{result.latency_ms:5.1f} ms {bar:<{BAR}}", "red" if result.late else "green"),
        f"| {result.label} {result.score:.0%}",
    )
