"""The report's plots, each narrow enough for a phone."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..temperature import reliability
from .summary import GearSummary, OodFigures
from .tally import Tally

BLUE = "#1f6feb"
GREY = "#aab2bd"
RED = "#dc3c32"


def frontier(gears: list[GearSummary]) -> bytes:
    points = sorted((gear["latency_ms"], gear["accuracy"] or 0, gear["name"]) for gear in gears)
    front = [point for at, point in enumerate(points) if all(point[1] > other[1] for other in points[:at])]
    axes = _axes("median latency (ms)", "accuracy")
    for rows, style, colour in ((points, "o", GREY), (front, "o-", BLUE)):
        axes.plot([row[0] for row in rows], [row[1] for row in rows], style, color=colour)
    for latency_ms, accuracy, name in front:
        axes.annotate(
            name, (latency_ms, accuracy), (6, -9), textcoords="offset points", fontsize=8, parse_math=False
        )
    axes.set(xlim=(0, 1.4 * points[-1][0]), ylim=(None, min(axes.get_ylim()[1], 1.005)))
    return _png(axes)


def reliability_plot(tallies: dict[str, Tally]) -> bytes:
    axes = _axes("score", "right answers")
    axes.plot([0, 1], [0, 1], "--", color=GREY)
    for (name, tally), colour in zip(tallies.items(), (BLUE, RED), strict=False):
        scores, accuracies, answers = np.array(reliability(*tally.scores())).T
        axes.plot(scores, accuracies, color=colour, label=name)
        axes.scatter(scores, accuracies, 10 + 150 * np.sqrt(answers / answers.sum()), colour, alpha=0.6)
    axes.legend(frameon=False)
    return _png(axes)


def roc(others: np.ndarray, wanted: np.ndarray) -> bytes:
    thresholds = np.unique([*others, *wanted, np.inf])[::-1]
    alarms, found = (1 - np.searchsorted(np.sort(each), thresholds) / len(each) for each in (others, wanted))
    axes = _axes("false alarms", "found")
    axes.plot([0, 1], [0, 1], "--", color=GREY)
    axes.plot(alarms, found, color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def ood_scores(ood: OodFigures) -> bytes:
    axes = _axes("ood_score", "images", of_shares=False)
    histogram = ood["histogram"]
    for kind, colour in (("known", BLUE), ("unknown", RED)):
        axes.stairs(histogram[kind], histogram["edges"], fill=True, alpha=0.5, color=colour, label=kind)
    axes.axvline(ood["threshold"], color="#1c2430", linestyle="--", label="threshold")
    axes.legend(frameon=False)
    return _png(axes)


def _axes(across: str, up: str, of_shares: bool = True) -> Axes:
    axes = Figure(figsize=(4.2, 3.4), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    if of_shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _png(axes: Axes) -> bytes:
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(data := io.BytesIO(), format="png", dpi=180)
    return data.getvalue()
