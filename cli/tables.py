"""Results as tables on stdout."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..bundle import UNTAUGHT
from ..runtime.tools.checkup import GearCheck, SourceCheck, Times
from ..runtime.tools.doctor import Diagnosis
from ..runtime.tools.inspect import BundleReport
from .plot import print_trade_off

if TYPE_CHECKING:
    from ..calibration.evaluation.comparison import Comparison
    from ..calibration.evaluation.parts import PartSummary
    from ..calibration.evaluation.summary import OodFigures, Summary
    from ..calibration.evaluation.tracks import TrackSummary
    from ..teaching.inspector_report import InspectorReport
    from ..teaching.report import Report
    from ..teaching.spot_check_report import SpotCheckReport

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
    backend = report["backend"]
    figure = "agreement" if gears[0]["accuracy"] is None and gears[0]["agreement"] is not None else "accuracy"
    timed = any(gear["latency_ms"] for gear in gears)
    classes = "no classes yet" if {*report["labels"]} == {UNTAUGHT} else f"{len(report['labels'])} classes"
    classes += ", whose objects it finds" * report["finds_objects"]
    print(f"{report['model']}: {classes}")
    if report["inspects"]:
        print(f"It inspects parts, and calls one that is unlike '{report['labels'][0]}' an anomaly")
    elif scorer := report["detector"]:
        print(f"{scorer['method']} flags unknown frames, at {scorer['false_alarms']:.1%} false alarms")
    for label, share in (report["recall"] or {}).items():
        print(f"'{label}' is the answer from a score that finds {100 * share:g}% of it")
    rows = []
    for gear in gears:
        ms = f"not for {backend}" if gear["runs_here"] is False else shown(gear["latency_ms"], ".2f")
        ms = "needs `teach`" if gear["needs_head"] else ms
        ms = "only if pinned" if gear["misses_too_much"] else ms
        star = "*" if gear["frontier"] else ""
        rows.append([gear["name"], f"{gear['macs'] / 1e6:,.1f}", shown(gear[figure], ".1%"), ms, star])
    print_table(["gear", "MMACs", figure, f"ms on {backend}" if timed else "ms", "frontier"], rows)
    print("* no better gear is as fast" if timed else "* no better gear is as small; `build` measures times")
    if images := gears[0]["images"]:
        print(f"From {images:,} images. A gear outranks a larger one only where its lead is more than luck.")
    if figure == "agreement":
        print("Agreement is with the largest gear. For INT8 and FP16 it may leave out near ties.")
    if classes != "no classes yet":
        print_trade_off([gear for gear in gears if gear["runs_here"] is not False], report["default"])
    print(report["why"])
    if report["can_inspect"] and not report["inspects"]:
        print("Taught from good parts alone, it becomes an inspector.")


def print_bundle(report: BundleReport) -> None:
    """Its gears, and its model card."""
    print_gears(report)
    card = report["card"]
    measured_on = card["measured_on"] and f" on {card['measured_on']:,} images"
    accuracy = card["accuracy"] is not None and f"{card['accuracy']:.1%}{measured_on or ''}"
    facts = {
        "version": report["version"],
        "made from": card["made_from"],
        "taught from": card["taught_from"],
        "made": card["made"] and f"{card['made']}, by gearshift {card['gearshift']}",
        "examples": card["examples"] and f"{card['examples']:,}",
        "accuracy": accuracy or "not measured",
        "licence": card["licence"] or "not stated; ask where the weights came from",
    }
    print()
    _print_facts({name: fact for name, fact in facts.items() if fact})


def print_comparison(comparison: "Comparison") -> None:
    rows = (
        [side, each["version"], each["gear"], shown(each["accuracy"], ".1%"), f"{each['unknown']:.1%}"]
        for side, each in (("old", comparison["old"]), ("new", comparison["new"]))
    )
    print_table(["bundle", "version", "gear", "accuracy", "unknown"], rows)
    print(comparison["in_words"])


def print_spot_checks(report: "SpotCheckReport") -> None:
    rows = (
        [each["period"], each["version"], f"{each['checked']:,}", each["in_words"], f"{each['unknown']:,}"]
        for each in report["periods"]
    )
    print_table(["week of", "version", "checked", "right", "unknown"], rows)
    print(f"{report['waiting']:,} more wait for a label.")


def print_fit_report(report: "Report | InspectorReport") -> None:
    """The tables of what `teach` returned."""
    from ..calibration.cross_validation import FEWEST

    if "misses" in report:
        return _print_inspector(report)
    examples = report["examples"]
    print(f"{report['gear']} on {report['held_back']:,} held-back examples: {report['in_words']}")
    print_table(
        ["class", "examples", "accuracy"],
        ([label, f"{examples[label]:,}", each["in_words"]] for label, each in report["classes"].items()),
    )
    print()
    print_table(["gear", "accuracy"], ([gear["name"], gear["in_words"]] for gear in report["gears"]))
    print_trade_off(report["gears"], report["gear"])
    print(report["why"])
    if report["held_back"] < FEWEST:
        print("It has seen few different pictures, so it may call many ordinary ones unknown.")
    else:
        print(
            f"Up to about {100 * report['false_alarms']:g} in 100 pictures like these will count as unknown."
        )
    if report["mislabelled"]:
        print("\nCheck the labels of these:")
    for each in report["mislabelled"]:
        print(f"  {each['file']} looks like '{each['guess']}'")


def _print_inspector(report: "InspectorReport") -> None:
    print(f"Taught an inspector from {report['held_back']:,} different good parts.")
    print(report["in_words"], end="\n\n")
    rows = (
        [
            gear["name"],
            f"{gear['agreement']:.0%}",
            shown(gear["missed"], "d"),
            "yes" if gear["is_used"] else "if pinned",
        ]
        for gear in report["gears"]
    )
    print_table(["gear", "same verdict", "missed", "runs"], rows)
    strangest = max(
        (each for each in report["scores"] if not each["is_faulty"]), key=lambda each: each["score"]
    )
    print(f"\nThe strangest good part is {strangest['file']}. If it is faulty, take it out and teach again.")
    for each in report["scores"]:
        if each["is_faulty"] and each["score"] <= 1:
            print(f"  {each['file']} is missed, at {each['score']:.2f} of the threshold")


def print_evaluation(summary: "Summary | TrackSummary | PartSummary") -> None:
    """The tables of what `evaluate` returned."""
    from ..calibration.evaluation.tables import part_tables_of, tables_of, track_tables_of

    if "frames" in summary:
        measured, tables = f"{summary['frames']} frames", track_tables_of(summary)
    elif "good" in summary:
        measured, tables = (
            f"{summary['images']} parts, {summary['good']} of them good,",
            part_tables_of(summary),
        )
    else:
        measured, tables = f"{summary['images']} images", tables_of(summary)
    print(f"{summary['model']}: {measured} on {summary['backend']}")
    for title, headers, rows in tables:
        print(f"\n{title}")
        print_table(headers, rows)
    if "frames" not in summary and (ood := summary["gears"][0].get("ood")):
        _print_histogram(summary["gears"][0]["name"], ood)


def _print_histogram(gear: str, ood: "OodFigures") -> None:
    def bars(counts: list[float]) -> list[str]:
        return [f"{'#' * math.ceil(BAR * count / max(counts))} {count}" for count in counts]

    histogram = ood["histogram"]
    print(f"\nScores of {gear}, whose threshold is {ood['threshold']:.3f}")
    edges = (f"{edge:.3f}" for edge in histogram["edges"])
    rows = zip(edges, bars(histogram["known"]), bars(histogram["unknown"]), strict=False)
    print_table(["from", "known", "unknown"], rows)


def print_fit(fit: dict[str, Any]) -> None:
    """The comparison that `fit_ood` returned."""
    rows = (
        [row["method"], row["settings"], f"{row['auroc']:.1%}", "*" * row["chosen"]]
        for row in fit["comparison"]
    )
    print_table(["method", "settings", f"AUROC on {fit['unknowns']}", "chosen"], rows)
    print(f"Added {fit['method']}. {fit['held_back']} held-back images set each gear's threshold.")


def print_diagnosis(report: Diagnosis) -> None:
    """What `doctor` returned."""

    def listed(values: dict[str, Any], unit: str = "") -> str:
        return ", ".join(f"{name} {value}{unit}" for name, value in values.items())

    clocks = {"GPU": report["gpu_max_mhz"], "CPU": report["cpu_max_mhz"]}
    caps = {name: f"{mhz:.0f}" for name, mhz in clocks.items() if mhz}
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
    if checkup := report["check"]:
        facts["checked on"] = checkup["backend"]
        if report["unpinned"]:
            remedy = " Run sudo jetson_clocks, and check again." * bool(report["l4t"])
            unpinned = " and ".join(report["unpinned"])
            facts["WARNING"] = f"The {unpinned} clocks are not pinned, so these times vary.{remedy}"
        facts |= {gear["name"]: _gear_verdict(gear) for gear in checkup["gears"]}
        if checkup["source"]:
            facts["source"] = _source_verdict(checkup["source"])
    _print_facts(facts)


def _print_facts(facts: Mapping[str, str | None]) -> None:
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, fact in facts.items():
        table.add_row(name, fact or "-")
    Console(markup=False, emoji=False, highlight=False).print(table)


def _gear_verdict(gear: GearCheck) -> str:
    def said(times: Times) -> str:
        return f"{times['alone_ms']:.2f} ms alone, {times['batched_ms']:.2f} each of {times['batch']}"

    if gear["problem"] or not gear["times"]:
        return f"NO: {gear['problem']}"
    verdict = f"works: {said(gear['times'])}, ready in {gear['ready_s']:.1f} s"
    if gear["uncaptured"]:
        verdict += f"\nwithout CUDA graphs: {said(gear['uncaptured'])}"
    if gear["failed_captures"]:
        verdict += f"\n{gear['failed_captures']} CUDA graphs could not be captured"
    return verdict


def _source_verdict(source: SourceCheck) -> str:
    if not source["frames"]:
        return f"NO: {source['problem']}"
    seen = (
        f"{source['frames']} frames of {source['size']} in {source['seconds']:.1f} s, "
        f"{source['latency_ms']:.2f} ms each on {source['gear']}, with {source['cpu_cores']:.1f} cores busy"
    )
    return f"NO: {source['problem']} It gave {seen}" if source["problem"] else f"works: {seen}"


def shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
