"""Results as tables on stdout."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..runtime.diagnosis import Diagnosis
from ..runtime.inspection import BundleReport

CLASSES_SHOWN = 40
BAR = 24


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    first, *rest = headers
    columns = [Column(first, overflow="fold"), *(Column(header, justify="right") for header in rest)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_gears(report: BundleReport) -> None:
    """The table of what `inspect` returned."""
    gears = report["gears"]
    figure = "agreement" if gears[0]["accuracy"] is None and gears[0]["agreement"] is not None else "accuracy"
    timed = any(gear["latency_ms"] for gear in gears)
    print(f"{report['model']}: {len(report['labels'])} classes")
    if detector := report["detector"]:
        print(f"{detector['method']} flags unknown frames, at {detector['false_alarms']:.1%} false alarms")
    print_table(
        ["gear", "MMACs", figure, f"ms on {report['backend']}" if timed else "ms", "frontier"],
        (
            [
                gear["name"],
                f"{gear['macs'] / 1e6:,.1f}",
                shown(gear[figure], ".1%"),
                shown(gear["latency_ms"], ".2f"),
                "*" if gear["frontier"] else "",
            ]
            for gear in gears
        ),
    )
    print("* no faster gear is as good" if timed else "* no smaller gear is as good; `build` measures times")


def print_evaluation(summary: dict[str, Any]) -> None:
    """The tables of what `evaluate` returned."""
    gears = summary["gears"]
    print(f"{summary['model']}: {summary['images']} images on {summary['backend']}")
    styles = {"accuracy": ".1%", "mean_recall": ".1%", "latency_ms": ".2f", "p99_latency_ms": ".2f"}
    print_table(
        ["gear", "accuracy", "mean recall", "median ms", "p99 ms"],
        ([gear["name"], *(shown(gear[key], style) for key, style in styles.items())] for gear in gears),
    )
    if recalls := sorted(gears[0]["recall"].items(), key=lambda item: item[1]):
        print(f"\nRecall of {gears[0]['name']}, lowest first (--json has every gear and class)")
        print_table(
            ["class", "recall"], ([label, f"{share:.1%}"] for label, share in recalls[:CLASSES_SHOWN])
        )
    if "ood" in gears[0]:
        _print_detection(gears)
    if "adapters" in summary:
        print(f"\nAdapters on {gears[0]['name']}, in runs of {summary['run_length']} of a class")
        rows = (
            [row["name"], f"{row['accuracy']:.1%}", f"{row['latency_ms']:.2f}"] for row in summary["adapters"]
        )
        print_table(["--adapt", "accuracy", "median ms"], rows)


def _print_detection(gears: list[dict[str, Any]]) -> None:
    keys = ("auroc", "false_alarm_rate", "miss_rate")
    print("\nUnknown frames")
    rows = ([gear["name"], *(f"{gear['ood'][key]:.1%}" for key in keys)] for gear in gears)
    print_table(["gear", "AUROC", "false alarms", "missed"], rows)

    def bars(counts: list[int]) -> list[str]:
        return [f"{'#' * math.ceil(BAR * count / max(counts))} {count}" for count in counts]

    histogram = gears[0]["ood"]["histogram"]
    print(f"\nScores of {gears[0]['name']}, whose threshold is {gears[0]['ood']['threshold']:.3f}")
    edges = (f"{edge:.3f}" for edge in histogram["edges"])
    print_table(
        ["from", "known", "unknown"],
        zip(edges, bars(histogram["known"]), bars(histogram["unknown"]), strict=False),
    )


def print_fit(fit: dict[str, Any]) -> None:
    """The comparison that `fit_ood` returned."""
    print_table(
        ["method", "settings", f"AUROC on {fit['unknowns']}", "chosen"],
        (
            [row["method"], row["settings"], f"{row['auroc']:.1%}", "*" * row["chosen"]]
            for row in fit["comparison"]
        ),
    )
    print(f"Added {fit['method']}. {fit['held_back']} held-back images set each gear's threshold.")


def print_diagnosis(report: Diagnosis) -> None:
    """What `doctor` returned."""

    def listed(values: dict[str, Any], unit: str = "") -> str:
        return ", ".join(f"{name} {value}{unit}" for name, value in values.items())

    caps = {
        name: f"{report[key]:.0f}"
        for name, key in (("GPU", "gpu_max_mhz"), ("CPU", "cpu_max_mhz"))
        if report[key]
    }
    facts = {
        "model": report["model"],
        "L4T": report["l4t"],
        "power mode": report["power_mode"],
        "clock caps": listed(caps, " MHz"),
        "temperatures": listed(report["temperatures_c"], " C"),
        "throttles at": listed(report["throttle_c"], " C"),
        "power": listed(report["rails_w"], " W"),
        "software": listed({"Python": report["python"], **report["packages"]}),
    }
    for name, check in (*report["backends"].items(), ("pixels", report["opencv"])):
        facts[name] = f"{'works' if check['ok'] else 'NO'}: {check['detail']}"
    table = Table.grid(Column(no_wrap=True), Column(), padding=(0, 2))
    for name, fact in facts.items():
        table.add_row(name, fact or "-")
    Console(markup=False, emoji=False, highlight=False).print(table)


def shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
