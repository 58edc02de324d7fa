"""The governor and three simpler policies on the simulated boards of boards.py, given latency alone."""

import math
import random
import statistics
import sys
import time
from collections import Counter, deque

from boards import BOARDS, DEADLINE_MS, FPS, FRAMES, GEARS, NOISE, Board
from common import report, sized

from gearshift.runtime.governor.governor import Governor
from gearshift.runtime.governor.slowdown import Work

TIMES_MS, ACCURACIES = zip(*GEARS.values(), strict=True)
SEEDS = range(int(sys.argv[1]) if len(sys.argv) > 1 else 0, 1000)[: sized(5, 1)]
MARGIN = math.exp(statistics.NormalDist().inv_cdf(0.98) * NOISE)  # on time in 98% of frames


class Fixed:
    def __init__(self, rung: int) -> None:
        self.rung = rung

    def observe(self, slow_down: float, host_ms: float) -> None:
        pass


class SlidingMean:
    """One gear down when a second's mean nears the deadline, and one up when it is far below."""

    def __init__(self) -> None:
        self.rung, self.window = len(GEARS) - 1, deque(maxlen=FPS)

    def observe(self, slow_down: float, host_ms: float) -> None:
        self.window.append(slow_down * TIMES_MS[self.rung])
        share = statistics.fmean(self.window) / DEADLINE_MS
        step = -1 if share > 0.85 else 1 if share < 0.6 else 0
        if len(self.window) == FPS and step and 0 <= self.rung + step < len(GEARS):
            self.rung += step
            self.window.clear()


def simulate(board: Board, policy: str, seed: int) -> Counter:
    """The oracle knows each frame's slow-down, and runs the best gear that is 98% sure to be on time.

    The clairvoyant knows each frame's noise as well, and is never late.
    """
    noise, totals, frame = random.Random(seed), Counter(), 0
    chooser = {
        "governor": Governor(Work(TIMES_MS), DEADLINE_MS, lambda: frame / FPS),
        "sliding mean": SlidingMean(),
        "fixed small": Fixed(0),
    }.get(policy, Fixed(len(GEARS) - 1))
    for frame in range(FRAMES):  # noqa: B007
        slow_down, luck = board.slow_down(), noise.lognormvariate(0, NOISE)
        if policy in ("oracle", "clairvoyant"):
            # It also knows that a GPU's clock will rise to meet a larger gear, and holds the clock up.
            slow_down *= getattr(board, "clock", 1)
            foreseen = slow_down * (MARGIN if policy == "oracle" else luck)
            chooser.rung = max(
                (at for at, ms in enumerate(TIMES_MS) if ms * foreseen <= DEADLINE_MS), default=0
            )
        rung = chooser.rung
        ms = TIMES_MS[rung] * slow_down * luck
        board.worked(ms)
        start = time.perf_counter()
        chooser.observe(slow_down * luck, 0)
        totals["seconds"] += time.perf_counter() - start
        accuracy, fits = ACCURACIES[rung], TIMES_MS[0] * slow_down * luck <= DEADLINE_MS
        totals.update(frames=1, accuracy=accuracy, fits=fits, late=fits and ms > DEADLINE_MS)
        totals.update(useful=accuracy * (ms <= DEADLINE_MS), changes=chooser.rung != rung)
    return totals


def main() -> None:
    print(f"SIMULATED boards, seeds {SEEDS.start} to {SEEDS.stop - 1}")
    policies = ("governor", "oracle", "clairvoyant", "sliding mean", "fixed large", "fixed small")
    overall = {policy: Counter() for policy in policies}
    for kind in BOARDS:
        runs = {
            policy: sum((simulate(kind(seed), policy, seed) for seed in SEEDS), Counter())
            for policy in policies
        }
        ours, name = runs["governor"], kind.__name__
        report(f"{name}: late where some gear fits", f"{ours['late'] / ours['fits']:.2%}", "2%")
        for oracle, target in (("oracle", "1.5"), ("clairvoyant", "")):
            behind = (runs[oracle]["accuracy"] - ours["accuracy"]) / ours["frames"]
            report(f"{name}: points of accuracy behind the {oracle}", f"{behind:.2f}", target)
        report(f"{name}: gear changes a minute", f"{ours['changes'] / ours['frames'] * FPS * 60:.1f}")
        for policy in policies:
            overall[policy] += runs[policy]
    for policy, totals in overall.items():
        report(f"All traces: right and on time, {policy}", f"{totals['useful'] / totals['frames']:.1f}%")
    report("The governor's own time for a frame", f"{1e6 * ours['seconds'] / ours['frames']:.1f} us")


if __name__ == "__main__":
    main()
