"""Gears' accuracy against their time, drawn in text."""

import math
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any

WIDTH = 56
HEIGHT = 8


def print_trade_off(gears: Sequence[Mapping[str, Any]], default: str) -> None:
    """From reports of gears. It draws their shortfalls or else their accuracies, if two or more have one."""
    by_shortfall = all(gear["shortfall"] is not None for gear in gears)
    drawn = [gear for gear in gears if by_shortfall or gear["accuracy"] is not None][: len(ascii_lowercase)]
    if len(drawn) < 2:
        return
    is_timed = all(gear.get("latency_ms") for gear in drawn)
    times = [gear["latency_ms"] if is_timed else max(100 * gear["relative_time"], 0.01) for gear in drawn]
    points = [-100 * gear["shortfall"] if by_shortfall else 100 * gear["accuracy"] for gear in drawn]
    marks = ["*" if gear["name"] == default else ascii_lowercase[at] for at, gear in enumerate(drawn)]
    grid = [[" "] * WIDTH for _ in range(HEIGHT)]
    for mark, x, y in zip(
        marks, _scaled([*map(math.log, times)], WIDTH - 3), _scaled(points, HEIGHT), strict=True
    ):
        row = grid[HEIGHT - 1 - y]
        row[next((at for at in range(x, WIDTH) if row[at] == " "), x)] = mark

    print("\nPoints of accuracy against the best gear, as expected" if by_shortfall else "\nAccuracy, %")
    ends = {0: f"{max(points) + 0:.1f}", HEIGHT - 1: f"{min(points) + 0:.1f}"}
    for at, row in enumerate(grid):
        print(f"{ends.get(at, ''):>6} |{''.join(row)}".rstrip())
    unit = "ms" if is_timed else "% of the slowest's time, estimated"
    print(f"{'':>6} +{'-' * WIDTH}\n{'':>8}{min(times):<8.3g}{unit:^{WIDTH - 16}}{max(times):>8.3g}")
    legend = [f"{mark} {gear['name']:<22}" for mark, gear in zip(marks, drawn, strict=True)]
    for first in range(0, len(legend), 3):
        print("".join(legend[first : first + 3]).rstrip())


def _scaled(values: Sequence[float], cells: int) -> list[int]:
    spread = max(values) - min(values)
    return [round((cells - 1) * ((value - min(values)) / spread if spread else 1)) for value in values]
