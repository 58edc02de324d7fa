"""The governor under real load: one busy process for each core comes and goes. Draws docs/shifting.png."""

import statistics
import time
from contextlib import closing
from itertools import chain, pairwise, repeat
from pathlib import Path

from common import DOCS, data, report, resnet18_bundle, sized
from matplotlib.figure import Figure

from gearshift.cli.busy_processes import BusyProcesses
from gearshift.runtime import Classifier, Result, build

PHASE_S, PHASES = sized(15, 1), 5  # idle, loaded, idle, loaded, idle
SETTLE_S = 3
VIDEO = data("videos/bottle-detection.mp4")  # 30 fps

Run = list[tuple[float, Result]]


def play(seconds: float, loads: bool, **options: object) -> Run:
    run: Run = []
    with (
        Classifier(resnet18_bundle(), realtime=True, **options) as classifier,
        closing(BusyProcesses()) as load,
    ):
        start = time.monotonic()
        for result in chain.from_iterable(map(classifier.stream, repeat(VIDEO))):
            if (elapsed := time.monotonic() - start) >= seconds:
                break
            load.switch(loads and int(elapsed / PHASE_S) % 2 == 1)
            run.append((elapsed, result))
    return run


def late(run: Run, deadline_ms: float, loaded_only: bool = False) -> str:
    frames = [result for elapsed, result in run if not loaded_only or int(elapsed / PHASE_S) % 2]
    return f"{statistics.fmean(result.age_ms > deadline_ms for result in frames):.1%}"


def plot(governed: Run, fixed: Run, deadline_ms: float, gears: list[str], path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(2.2, 1))
    for run, colour, label in ((fixed, "#b8bfc8", "best gear, fixed"), (governed, "#1f6feb", "gearshift")):
        above.plot(
            *zip(*((at, result.age_ms) for at, result in run), strict=True),
            ".",
            ms=2.5,
            color=colour,
            label=label,
        )
    above.axhline(deadline_ms, color="#d93c32", linewidth=1, label="deadline")
    above.set(ylabel="frame to answer (ms)", ylim=(0, 3 * deadline_ms))
    above.legend(loc="upper left", frameon=False, markerscale=3)
    below.step(
        [at for at, _ in governed], [gears.index(result.gear) for _, result in governed], color="#1f6feb"
    )
    below.set(
        xlabel="seconds; shaded: one busy process for each core", yticks=range(len(gears)), yticklabels=gears
    )
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
        for phase in range(1, PHASES, 2):
            axes.axvspan(phase * PHASE_S, (phase + 1) * PHASE_S, color="#f5a623", alpha=0.12, linewidth=0)
    figure.savefig(path, dpi=110)


def main() -> None:
    times = build(resnet18_bundle())
    idle = play(sized(4, 1), loads=False)
    top, idle_ms = idle[0][1].gear, statistics.median(result.age_ms for _, result in idle)
    deadline_ms = 2 * idle_ms
    print(f"The top gear, {top}, takes {idle_ms:.1f} ms when idle; the deadline is {deadline_ms:.1f} ms")
    governed = play(PHASES * PHASE_S, loads=True, deadline_ms=deadline_ms)
    fixed = play(PHASES * PHASE_S, loads=True, gear=top)
    for name, run, target in (("the governor", governed, "3%"), ("the top gear fixed", fixed, "")):
        figures = f"{late(run, deadline_ms)}, {late(run, deadline_ms, loaded_only=True)}"
        report(f"Late frames with {name}: in all, and under load", figures, target)

    ends = range(2 * PHASE_S, PHASES * PHASE_S, 2 * PHASE_S)
    waits = [
        next((at for at, result in governed if at >= end and result.gear == top), float("inf")) - end
        for end in ends
    ]
    report("Seconds from the load's end to the top gear", ", ".join(f"{wait:.1f}" for wait in waits), "3")
    changes = [at for (_, before), (at, after) in pairwise(governed) if before.gear != after.gear]
    steady = [
        sum(int(at / PHASE_S) == phase and at % PHASE_S > SETTLE_S for at in changes)
        for phase in range(PHASES)
    ]
    report(
        f"Changes in each steady {PHASE_S - SETTLE_S} s, idle and loaded in turn", str(steady), "1 in 10 s"
    )
    used = sorted({result.gear for _, result in governed}, key=times.get)
    plot(governed, fixed, deadline_ms, used, DOCS / "shifting.png")


if __name__ == "__main__":
    main()
