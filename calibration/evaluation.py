"""`eval`: each gear's accuracy and latency on labelled images, through the real runtime."""

import heapq
import importlib
import os
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..bundle.manifest import Form, Gear
from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.errors import GearshiftError, needs_extra
from ..core.files import StrPath, write_atomically
from ..core.progress import track
from ..devices.backends import open_backend
from ..runtime import Classifier
from ..runtime.chaining.adapters import adapter_of
from ..runtime.governing.budget import Budget
from ..runtime.governing.selection import offered_gears
from .dataset import NO_LABEL, Dataset, in_runs
from .detection import auroc

WORST_KEPT = 24
BINS = 16

Flag = tuple[float | None, bool | None]  # a result's `ood_score` and `ood`


@dataclass
class Trial:
    """What one gear answered."""

    gear: Gear
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)  # by truth, then answer
    latencies_ms: list[float] = field(default_factory=list)
    worst: list[tuple[float, Path, int, int]] = field(default_factory=list)  # score, file, truth, answer
    known: list[Flag] = field(default_factory=list)
    unknown: list[Flag] = field(default_factory=list)

    def recalls(self) -> dict[int, float]:
        totals = Counter[int]()
        for (truth, _), count in self.confusion.items():
            totals[truth] += count
        return {
            truth: self.confusion[truth, truth] / totals[truth]
            for truth in sorted(totals)
            if truth != NO_LABEL
        }

    def summary(self, labels: list[str], form: Form) -> dict[str, Any]:
        right = sum(count for (truth, answer), count in self.confusion.items() if truth == answer)
        recalls = self.recalls()
        shared = Counter(labels[index] for index in recalls)
        median, p99 = np.percentile(self.latencies_ms, [50, 99]).round(3).tolist()
        return {
            "name": self.gear.name,
            "macs": self.gear.macs,
            "accuracy": right / self.confusion.total() if recalls else None,
            "mean_recall": sum(recalls.values()) / len(recalls) if recalls else None,
            "recall": {
                labels[index] + (f" ({index})" if shared[labels[index]] > 1 else ""): recall
                for index, recall in recalls.items()
            },
            "latency_ms": median,
            "p99_latency_ms": p99,
        } | ({"ood": self._detection(form)} if self.unknown else {})

    def _detection(self, form: Form) -> dict[str, Any]:
        (known, alarms), (unknown, flagged) = (
            np.array(flags, float).T for flags in (self.known, self.unknown)
        )
        known, unknown = (
            np.nan_to_num(scores, nan=np.nanmax([*known, *unknown])) for scores in (known, unknown)
        )
        edges = np.histogram_bin_edges([*known, *unknown], BINS)
        return {
            "auroc": auroc(known, unknown),
            "threshold": self.gear.thresholds[form],
            "false_alarm_rate": float(alarms.mean()),
            "miss_rate": 1 - float(flagged.mean()),
            "histogram": {
                "edges": edges.tolist(),
                "known": np.histogram(known, edges)[0].tolist(),
                "unknown": np.histogram(unknown, edges)[0].tolist(),
            },
        }


def evaluate(
    bundle: StrPath,
    images: StrPath,
    *,
    gear: str | None = None,
    run_length: int | None = None,
    views: int | None = None,
    augment: str | None = None,
    ood: StrPath | None = None,
    min_accuracy: float | None = None,
    report: StrPath | None = None,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> dict[str, Any]:
    """Measure each gear, or only `gear`, on `images` (one folder a class), as `gearshift eval --json` prints.

    Gears come best ranked first. `passed` says whether the first, which runs when there is no budget,
    reaches `min_accuracy`. `report` names an HTML page to write. With `run_length`, `adapters` compares
    the adapters on that gear, with so many images of a class in a row; `views` and `augment` set TACT's.
    With `ood`, a folder of unknown images, each gear's `ood` says how well they are flagged.
    """
    floor = _as_share(min_accuracy)
    adapter_of("tact", None, views, augment)
    if (run_length is None and (views or augment)) or (run_length is not None and run_length < 1):
        raise GearshiftError(
            "Comparing adapters needs a --run-length of at least 1, which is a shuffled order."
        )
    if report is not None:
        with needs_extra("export"):
            importlib.import_module("matplotlib")  # before the measuring, not after it
        if Path(report).is_dir() or not os.access(Path(report).parent, os.W_OK):
            raise GearshiftError(f"Cannot write {report}. Name an .html file in a folder that exists.")
    opened = Bundle(bundle)
    labels = opened.manifest.labels
    with closing(open_backend(backend, Cache(cache))) as device:
        gears = [opened.gear(gear)] if gear else offered_gears(opened, device, Cache(cache), Budget())
    if ood is not None and not all(each.detector for each in gears):
        raise GearshiftError(f"{gear or bundle} has no detector of unknown frames. Add one with `fit-ood`.")
    dataset, unknown = Dataset.scan(images), None if ood is None else Dataset.scan(ood)
    needs_labels = unknown is None or run_length or min_accuracy is not None
    dataset = (dataset.labelled if needs_labels else dataset.labelled_if_possible)(
        labels, opened.manifest.class_ids
    )

    trials = []
    for each in sorted(gears, key=lambda each: each.rank, reverse=True):
        with Classifier(
            opened.folder, gear=each.name, backend=device.name, adapt="off", cache=cache
        ) as classifier:
            trials.append(_try_gear(classifier, each, dataset, unknown))
    rows = [trial.summary(labels, device.form) for trial in trials]
    summary: dict[str, Any] = {
        "model": opened.manifest.model,
        "backend": device.name,
        "images": len(dataset),
        "passed": (rows[0]["accuracy"] or 0) >= floor,
        "gears": rows,
    }
    if run_length:
        order = in_runs([dataset.label_of(path) for path in dataset.paths], run_length)
        settings: dict[str, dict[str, Any]] = {"off": {}, "stream": {}, "lame": {}}
        if opened.has_graph("tact"):
            settings["tact"] = {"views": views, "augment": augment}
        summary |= {"run_length": run_length, "adapters": []}
        for adapt, options in settings.items():
            options |= {"gear": rows[0]["name"], "backend": device.name, "adapt": adapt, "cache": cache}
            with Classifier(opened.folder, **options) as classifier:
                summary["adapters"].append(_try_adapter(classifier, adapt, dataset, order))
    if report is not None:
        from .report import render

        write_atomically(Path(report), render(summary, trials[0], labels).encode(errors="replace"))
    return summary


def _try_gear(classifier: Classifier, gear: Gear, dataset: Dataset, unknown: Dataset | None) -> Trial:
    trial = Trial(gear)
    for path in track(dataset.paths, f"Evaluating {gear.name}"):
        result, truth = classifier(path), dataset.label_of(path)
        trial.confusion[truth, result.index] += 1
        trial.latencies_ms.append(result.latency_ms)
        trial.known.append((result.ood_score, result.ood))
        if truth not in (result.index, NO_LABEL):
            trial.worst = heapq.nlargest(
                WORST_KEPT, [*trial.worst, (result.score, path, truth, result.index)]
            )
    if unknown:
        results = map(classifier, track(unknown.paths, f"Unknown images on {gear.name}"))
        trial.unknown = [(result.ood_score, result.ood) for result in results]
    return trial


def _try_adapter(classifier: Classifier, adapt: str, dataset: Dataset, order: list[int]) -> dict[str, Any]:
    paths = [dataset.paths[at] for at in order]
    right, latencies_ms = 0, []
    for path, result in zip(track(paths, f"Trying --adapt {adapt}"), classifier.stream(*paths), strict=True):
        right += result.index == dataset.label_of(path)
        latencies_ms.append(result.latency_ms)
    return {
        "name": adapt,
        "accuracy": right / len(paths),
        "latency_ms": round(float(np.median(latencies_ms)), 3),
    }


def _as_share(accuracy: float | None) -> float:
    if accuracy is None or 0 <= accuracy <= 1:
        return accuracy or 0
    if 2 <= accuracy <= 100:
        return accuracy / 100
    raise GearshiftError(
        f"--min-accuracy is a share such as 0.85 or a percentage such as 85, not {accuracy}."
    )
