"""A summary as tables of text, for the terminal and for the report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .parts import PartSummary
from .summary import Summary
from .tracks import TrackSummary

CLASSES_SHOWN = 40
SHARE = ".1%"
TIME = ".2f"

Columns = Mapping[str, tuple[str, str]]  # by heading: a key, and its format


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]


def tables_of(summary: Summary) -> Iterator[Table]:
    gears = summary["gears"]
    best = gears[0]
    accuracy = {"accuracy": ("accuracy", SHARE), "mean recall": ("mean_recall", SHARE)}
    accuracy |= {"score error": ("calibration_error", SHARE)}
    latency = {"median ms": ("latency_ms", TIME), "p99 ms": ("p99_latency_ms", TIME)}
    yield _table("Raw answers" if "adapted" in best else "Gears", "gear", gears, accuracy | latency)
    if "adapted" in best:
        rows = [
            {**gear, **gear.get("adapted", {}), **gear.get("after_a_change", {"adapted": None})}
            for gear in gears
        ]
        changes = {"after a change": ("adapted", SHARE), "raw there": ("raw", SHARE)}
        yield _table("Adapted answers", "gear", rows, accuracy | changes)
        events = {name: (name, "d") for name in ("true", "missed", "false")}
        events |= {"mean delay, s": ("delay_s", TIME), "in frames": ("delay_frames", TIME)}
        yield _table("Events", "gear", [{**gear, **gear.get("events", {})} for gear in gears], events)
    if recall := best["recall"]:
        lowest = sorted(recall, key=lambda label: recall[label])[:CLASSES_SHOWN]
        rows = [{"name": key, "recall": recall[key], "precision": best["precision"][key]} for key in lowest]
        title = f"Classes of {best['name']}, lowest recall first"
        if len(rows) < len(recall):
            title += f" ({len(rows)} of {len(recall)})"
        yield _table(title, "class", rows, {"recall": ("recall", SHARE), "precision": ("precision", SHARE)})
    if "ood" in best:
        flagged = {
            "AUROC": ("auroc", SHARE),
            "false alarms": ("false_alarm_rate", SHARE),
            "missed": ("miss_rate", SHARE),
        }
        yield _table("Unknown frames", "gear", [{**gear, **gear.get("ood", {})} for gear in gears], flagged)
    if "adapters" in summary:
        title = f"Adapters on {best['name']}, in runs of {summary.get('run_length')} of a class"
        columns = {"accuracy": ("accuracy", SHARE), "median ms": ("latency_ms", TIME)}
        yield _table(title, "--adapt", summary["adapters"], columns)


def track_tables_of(summary: TrackSummary) -> Iterator[Table]:
    best = summary["gears"][0]
    columns = {"IDF1": ("idf1", SHARE), "tracks": ("tracks", "d"), "true tracks": ("true_tracks", "d")}
    if best["lines"]:
        columns |= {"true crossings": ("crossings", "d"), "count error": ("crossing_error", "d")}
    yield _table("Tracks", "gear", summary["gears"], columns | {"median ms": ("latency_ms", TIME)})
    if best["lines"]:
        columns = {"direction": ("direction", "s"), "true": ("true", "d"), "counted": ("counted", "d")}
        yield _table(f"Crossings by {best['name']}", "line", best["lines"], columns)


def part_tables_of(summary: PartSummary) -> Iterator[Table]:
    best = summary["gears"][0]
    columns = {"AUROC": ("auroc", SHARE), "missed": ("miss_rate", SHARE)}
    more = {"false alarms": ("false_alarm_rate", SHARE), "spot right": ("spot_hits", SHARE)}
    more |= {"same verdict": ("agreement", SHARE), "median ms": ("latency_ms", ".0f")}
    yield _table("Gears", "gear", summary["gears"], columns | more)
    if best["faults"]:
        yield _table(
            f"Faults, on {best['name']}", "kind", best["faults"], {"parts": ("images", "d")} | columns
        )
    if best["worst"]:
        rows = [
            [each["file"], "missed" if each["fault"] else "false alarm", f"{each['score']:.2f}"]
            for each in best["worst"]
        ]
        yield Table("Worst verdicts", ["picture", "verdict", "score"], rows)


def _table(title: str, first: str, rows: Sequence[Mapping[str, Any]], columns: Columns) -> Table:
    def cells(row: Mapping[str, Any]) -> list[str]:
        return ["-" if row.get(key) is None else format(row[key], style) for key, style in columns.values()]

    return Table(title, [first, *columns], [[row["name"], *cells(row)] for row in rows])
