"""What `evaluate` returns. The keys that are not required come with the option that measures them."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from ...bundle import Form
from ...runtime.types import UNKNOWN
from ..ood import auroc
from .events import EventFigures
from .tally import Figures
from .trials import Trial

BINS = 16

Flags = Sequence[tuple[float | None, bool | None]]  # each image's OOD score, and whether it was flagged


class OodFigures(TypedDict):
    auroc: float
    threshold: float
    false_alarm_rate: float
    miss_rate: float
    histogram: dict[str, list[float]]


class _GearExtras(TypedDict, total=False):
    ood: OodFigures
    adapted: Figures
    after_a_change: dict[str, float]  # raw and adapted accuracy on a region's first frame with a new label
    events: EventFigures


class GearSummary(Figures, _GearExtras):
    name: str
    macs: int
    latency_ms: float
    p99_latency_ms: float


class AdapterSummary(TypedDict):
    name: str
    accuracy: float
    latency_ms: float


class _Extras(TypedDict, total=False):
    run_length: int
    adapters: list[AdapterSummary]


class Summary(_Extras):
    model: str
    backend: str
    images: int  # on a camera, crops with a label
    passed: bool
    gears: list[GearSummary]


def summary_of(trial: Trial, form: Form) -> GearSummary:
    median, p99 = np.percentile(trial.latencies_ms, [50, 99]).round(3).tolist()
    row: GearSummary = {
        "name": trial.gear.name,
        "macs": trial.gear.macs,
        **trial.raw.figures(),
        "latency_ms": median,
        "p99_latency_ms": p99,
    }
    if trial.unknown:
        row["ood"] = ood_figures(trial.known, trial.unknown, trial.gear.thresholds[form])
    if trial.adapted and trial.events:
        row["adapted"] = trial.adapted.figures()
        row["events"] = trial.events.figures()
    if trial.after_changes:
        raw, adapted = np.mean(trial.after_changes, 0).tolist()
        row["after_a_change"] = {"raw": raw, "adapted": adapted}
    return row


def gated_share(gear: GearSummary, is_one_class: bool) -> float:
    """What --min-accuracy applies to. Among many good parts, accuracy alone would hide the misses."""
    flagged = gear["recall"].get(UNKNOWN, 1) if is_one_class else 1
    return min(gear["accuracy"] or 0, flagged)


def ood_figures(of_known: Flags, of_unknown: Flags, threshold: float) -> OodFigures:
    (known, alarms), (unknown, flagged) = (np.array(flags, float).T for flags in (of_known, of_unknown))
    known, unknown = (np.nan_to_num(scores, nan=np.nanmax([*known, *unknown])) for scores in (known, unknown))
    edges = np.histogram_bin_edges([*known, *unknown], BINS)
    return {
        "auroc": auroc(known, unknown),
        "threshold": threshold,
        "false_alarm_rate": float(alarms.mean()),
        "miss_rate": 1 - float(flagged.mean()),
        "histogram": {
            "edges": edges.tolist(),
            "known": np.histogram(known, edges)[0].tolist(),
            "unknown": np.histogram(unknown, edges)[0].tolist(),
        },
    }
