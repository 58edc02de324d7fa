"""`eval --report`: one HTML page that needs no other file."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..devices.pixels import as_jpeg, read_image

if TYPE_CHECKING:
    from .evaluation import Trial

MATRIX_CLASSES = 40
OTHER = -1
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430 }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .3rem } p { color: #566070; margin-top: 0 } img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e3e7ec }
th:first-child, td:first-child { text-align: left }
.scroll { overflow-x: auto }
.matrix { font-size: 12px } .matrix th { font-weight: 400; white-space: nowrap; padding: 0 .4rem }
.matrix td { padding: 0; min-width: 1.6rem; height: 1.5rem; text-align: center; border: 1px solid #eef1f4 }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left; padding: .4rem 0; border: 0 }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(10rem, 1fr)); gap: 1rem }
figure { margin: 0; font-size: 13px; overflow-wrap: anywhere } small { color: #566070 }
figure img { width: 100%; aspect-ratio: 1; object-fit: contain; background: #f2f4f7; border-radius: 4px }
"""


def render(summary: dict[str, Any], best: "Trial", labels: list[str]) -> str:
    title = escape(summary["model"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
<p>{summary["images"]} images on the {summary["backend"]} backend. Latency leaves out decoding.</p>
{_accuracy(summary, best, labels) if best.recalls() else ""}
{_detection(summary["gears"]) if best.unknown else ""}
</html>
"""


def _accuracy(summary: dict[str, Any], best: "Trial", labels: list[str]) -> str:
    gear = escape(best.gear.name)
    return f"""<h2>Accuracy and latency</h2>
<p>The line joins the frontier: gears that no faster gear matches.</p>
<img alt="Each gear's accuracy against its median latency" src="{_frontier(summary["gears"])}">
<div class="scroll">{_gear_table(summary["gears"])}</div>
{_adapters(summary, gear)}
<h2>Confusion matrix of {gear}</h2>
{_matrix(best, labels)}
<h2>Worst mistakes of {gear}</h2>
<p>{"The wrong answers that it was surest of." if best.worst else "It made none."}</p>
<div class="mistakes">{"".join(_mistake(*mistake, labels) for mistake in best.worst)}</div>"""


def _detection(gears: list[dict[str, Any]]) -> str:
    first = gears[0]["ood"]
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    axes = figure.subplots()
    for kind, colour in (("known", "#1f6feb"), ("unknown", "#dc3c32")):
        axes.stairs(
            first["histogram"][kind],
            first["histogram"]["edges"],
            fill=True,
            alpha=0.5,
            color=colour,
            label=kind,
        )
    axes.axvline(first["threshold"], color="#1c2430", linestyle="--", label="threshold")
    axes.set(xlabel="ood_score", ylabel="images")
    axes.legend(frameon=False)
    keys = ("auroc", "false_alarm_rate", "miss_rate")
    rows = (_row("td", [gear["name"], *(f"{gear['ood'][key]:.1%}" for key in keys)]) for gear in gears)
    return (
        f"<h2>Unknown frames</h2><p>The histogram is of {escape(gears[0]['name'])}.</p>"
        f'<img alt="Scores of known and unknown images" src="{_png(figure)}">'
        f"<table>{_row('th', ['gear', 'AUROC', 'false alarms', 'missed'])}{''.join(rows)}</table>"
    )


def _frontier(gears: list[dict[str, Any]]) -> str:
    front: list[dict[str, Any]] = []
    for gear in sorted(gears, key=lambda gear: gear["latency_ms"]):
        if not front or gear["accuracy"] > front[-1]["accuracy"]:
            front.append(gear)
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    for rows, style, colour in ((gears, "o", "#aab2bd"), (front, "o-", "#1f6feb")):
        axes.plot([row["latency_ms"] for row in rows], [row["accuracy"] for row in rows], style, color=colour)
    for gear in front:
        point = gear["latency_ms"], gear["accuracy"]
        axes.annotate(gear["name"], point, (7, -9), textcoords="offset points", fontsize=8, parse_math=False)
    axes.set(
        xlabel="median latency (ms)", ylabel="accuracy", xlim=(0, 1.2 * max(g["latency_ms"] for g in gears))
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(figure)


def _png(figure: Figure) -> str:
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    figure.savefig(data := io.BytesIO(), format="png", dpi=110)
    return _data_url("png", data.getvalue())


def _gear_table(gears: list[dict[str, Any]]) -> str:
    header = _row("th", ["gear", "MMACs", "accuracy", "mean recall", "median ms", "p99 ms"])
    rows = (
        _row(
            "td",
            [
                gear["name"],
                f"{gear['macs'] / 1e6:,.1f}",
                *(f"{gear[key]:.1%}" for key in ("accuracy", "mean_recall")),
                *(f"{gear[key]:.2f}" for key in ("latency_ms", "p99_latency_ms")),
            ],
        )
        for gear in gears
    )
    return f"<table>{header}{''.join(rows)}</table>"


def _adapters(summary: dict[str, Any], gear: str) -> str:
    if "adapters" not in summary:
        return ""
    rows = (
        _row("td", [row["name"], f"{row['accuracy']:.1%}", f"{row['latency_ms']:.2f}"])
        for row in summary["adapters"]
    )
    return (
        f"<h2>Adapters on {gear}</h2><p>Images of one class come in runs of {summary['run_length']}.</p>"
        f"<table>{_row('th', ['--adapt', 'accuracy', 'median ms'])}{''.join(rows)}</table>"
    )


def _matrix(trial: "Trial", labels: list[str]) -> str:
    recalls = trial.recalls()
    shown = sorted(sorted(recalls, key=lambda index: recalls[index])[:MATRIX_CLASSES])
    counts, totals = Counter[tuple[int, int]](), Counter[int]()
    for (truth, answer), count in trial.confusion.items():
        counts[truth, answer if answer in shown else OTHER] += count
        totals[truth] += count
    columns = shown + [OTHER] * any(counts[truth, OTHER] for truth in shown)

    def cell(truth: int, answer: int) -> str:
        if not (count := counts[truth, answer]):
            return "<td></td>"
        colour = "31 111 235" if truth == answer else "220 60 50"
        return (
            f'<td style="background: rgb({colour} / {0.12 + 0.55 * count / totals[truth]:.2f})">{count}</td>'
        )

    header = _row(
        "th", ["", *("(other)" if index == OTHER else labels[index] for index in columns), "recall"]
    )
    rows = (
        f"<tr><th>{escape(labels[truth])}</th>{''.join(cell(truth, answer) for answer in columns)}"
        f"<th>{recalls[truth]:.0%}</th></tr>"
        for truth in shown
    )
    cut = f" These are the {len(shown)} of {len(recalls)} with the lowest recall." * (
        len(shown) < len(recalls)
    )
    return (
        f"<p>Rows are true classes, and columns are answers.{cut}</p>"
        f'<div class="scroll"><table class="matrix"><thead>{header}</thead>{"".join(rows)}</table></div>'
    )


def _mistake(score: float, path: Path, truth: int, answer: int, labels: list[str]) -> str:
    data = as_jpeg(read_image(path), 240, 75)
    return (
        f'<figure><img alt="" src="{_data_url("jpeg", data)}"><figcaption><b>{escape(labels[answer])}</b> '
        f"{score:.0%}, not {escape(labels[truth])}"
        f"<br><small>{escape(path.name)}</small></figcaption></figure>"
    )


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
