"""`eval`: each gear's accuracy and latency on labelled photos or a camera's frames."""

import importlib
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...bundle import Bundle, Gear
from ...core import Cache, GearshiftError, StrPath, needs_extra, track, write_atomically
from ...devices.backends import Backend, open_backend
from ...devices.camera_config import CameraConfig
from ...devices.shapes import NO_SHAPES, Shapes
from ...runtime import Classifier
from ...runtime.detectors import Bundles, with_detector
from ...runtime.governor.latency import Latencies
from ...runtime.governor.selection import built_gears, shortlist, suitable_gears
from ...runtime.inference.adapters import adapter_of
from ...runtime.model import chain_for, usual_gears
from ...runtime.options import ClassifierOptions
from ..dataset import Dataset, in_runs
from ..label_sets import classes_of
from .parts import Part, PartSummary, judge_all, part_figures, parts_in
from .summary import Summary, gated_share, summary_of
from .track_truth import TrackTruth
from .tracks import TrackSummary, follow, track_figures
from .trials import Footage, Photos


def evaluate(
    bundle: StrPath,
    images: StrPath,
    *,
    truth: StrPath | None = None,
    regions: StrPath | Mapping[str, Any] | None = None,
    lines: Mapping[str, Any] | None = None,
    detect_labels: str | list[str] | None = None,
    gear: str | None = None,
    run_length: int | None = None,
    views: int | None = None,
    augment: str | None = None,
    ood: StrPath | None = None,
    min_accuracy: float | None = None,
    max_misses: float | None = None,
    report: StrPath | None = None,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> Summary | TrackSummary | PartSummary:
    """Measure each gear, or only `gear`, on `images` (one folder a class), as `gearshift eval --json` prints.

    Gears come best ranked first. `passed` says whether the first, which runs when there is no budget,
    reaches `min_accuracy`; a model of one class must also flag that share of the unknown images.
    `report` names an HTML page to write. With `run_length`, `adapters` compares
    the adapters on that gear, with so many images of a class in a row; `views` and `augment` set TACT's.
    With `ood`, a folder of unknown images, each gear's `ood` says how well they are flagged.

    With `truth`, a CSV file, `images` is a camera's video or folder of frames, perhaps with `regions`.
    Each gear then also has its `adapted` answers and its `events` scored.

    A detector is measured on a video, against a `truth` of tracks or of counts. `lines` and `detect_labels`
    are as for `run`.

    An inspector is measured on a folder of good parts and one for each kind of fault. It has `passed` if no
    gear that may run misses more than the share `max_misses`.
    """
    if truth is None and regions is not None:
        raise GearshiftError("--regions cuts up a camera's frames. Give their labels with --truth.")
    if truth is not None and (run_length is not None or ood is not None):
        raise GearshiftError("--run-length and --ood need folders of photos. Drop them, or --truth.")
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
    manifest = opened.manifest
    if manifest.is_detector:
        if truth is None or (regions, report) != (None, None):
            raise GearshiftError(
                "A detector is measured on a video with --truth, and no --regions or --report."
            )
        config = ClassifierOptions(detect_labels=detect_labels).camera_config(Shapes.of(lines, None))
        return _of_detector(opened, config, images, Path(truth), gear, floor, backend, Cache(cache))
    if lines or detect_labels:
        raise GearshiftError(
            f"--line and --detect-labels are for a detector, and {opened.name} is a classifier."
        )
    if manifest.inspector:
        if (truth, run_length) != (None, None):
            raise GearshiftError(
                "An inspector is measured on folders of parts. Drop --truth and --run-length."
            )
        parts = parts_in(images, ood, manifest.labels[0])
        return _of_inspector(opened, parts, gear, floor, max_misses, report, backend, Cache(cache))
    if max_misses is not None:
        raise GearshiftError(f"--max-misses is for an inspector, and {opened.name} is none.")
    if run_length and manifest.multi_label:
        raise GearshiftError("--run-length compares adapters, and a multi-label model has none. Drop it.")
    with closing(open_backend(backend, Cache(cache), opened, gear)) as device:
        gears = [opened.gear(gear)] if gear else _offered(opened, device, Cache(cache))
    if ood is not None and not all(each.ood_scorer for each in gears):
        raise GearshiftError(f"{gear or bundle} does not flag unknown frames. Add that with `fit-ood`.")
    if truth is not None:
        source = Footage(images, truth, regions, opened)
    else:
        dataset = Dataset.listed(images, of_classes=True).readable()
        unknown = None if ood is None else Dataset.scan(ood)
        needs_labels = unknown is None or run_length or min_accuracy is not None
        classes = classes_of(manifest)
        match = dataset.matched_to if needs_labels else dataset.matched_if_possible
        if manifest.is_one_class and dataset.folders() == [""]:  # no other class could be meant
            source = Photos(replace(dataset, classes={"": 0}), unknown, classes, True)
        else:
            source = Photos(match(classes), unknown, classes, manifest.is_one_class)

    running = partial(Classifier, opened.folder, backend=device.name, cache=cache)
    trials = []
    for each in gears:
        with running(gear=each.name, **source.options) as classifier:
            trials.append(source.run(classifier, each))
    rows = [summary_of(trial, device.form) for trial in trials]
    best = trials[0]
    summary: Summary = {
        "model": manifest.model,
        "backend": device.name,
        "images": best.raw.confusion.total() or len(best.latencies_ms),
        "passed": gated_share(rows[0], manifest.is_one_class) >= floor,
        "gears": rows,
    }
    if run_length and isinstance(source, Photos):
        order = in_runs(source.images.truth(), run_length)
        settings: dict[str, dict[str, Any]] = {"off": {}, "stream": {}, "lame": {}}
        if opened.has_graph("tact"):
            settings["tact"] = {"views": views, "augment": augment}
        adapters = summary["adapters"] = []
        summary["run_length"] = run_length
        for adapt, options in settings.items():
            with running(gear=best.gear.name, adapt=adapt, **options) as classifier:
                accuracy, latency_ms = source.in_order(classifier, adapt, order)
            adapters.append({"name": adapt, "accuracy": accuracy, "latency_ms": latency_ms})
    if report is not None:
        from .report import render

        with running(gear=best.gear.name, adapt="off") as classifier:
            write_atomically(Path(report), render(summary, best, classifier).encode(errors="replace"))
    return summary


def _of_detector(
    bundle: Bundle,
    config: CameraConfig,
    video: StrPath,
    file: Path,
    gear: str | None,
    floor: float,
    backend: str,
    cache: Cache,
) -> TrackSummary:
    truth = TrackTruth.read(file, config.tracking.shapes if config.tracking else NO_SHAPES)
    bundles: Bundles = {None: bundle}
    config = with_detector(config, bundles)
    with closing(open_backend(backend, cache, bundle, gear)) as device:
        names = [gear] if gear else [each.name for each in _offered(bundle, device, cache)]
    rows = []
    frames = 0
    for name in track(names, "Following"):
        followed = follow(bundles, config, video, name, device.name, cache)
        rows.append(track_figures(name, followed, truth))
        frames = len(followed.boxes)
    passed = rows[0]["accuracy"] >= floor
    return TrackSummary(
        model=bundle.manifest.model, backend=device.name, frames=frames, passed=passed, gears=rows
    )


def _of_inspector(
    bundle: Bundle,
    parts: list[Part],
    gear: str | None,
    floor: float,
    max_misses: float | None,
    report: StrPath | None,
    backend: str,
    cache: Cache,
) -> PartSummary:
    good = sum(part.fault is None for part in parts)
    if max_misses is not None and not (0 <= max_misses < 1 and good < len(parts)):
        raise GearshiftError("--max-misses is a share such as 0.05, and needs pictures of faulty parts.")
    with closing(open_backend(backend, cache, bundle, gear)) as device:
        gears = [bundle.gear(gear)] if gear else _offered(bundle, device, cache)
        trials = [judge_all(bundle, each, device, parts) for each in gears]
    rows = [part_figures(each, judged, trials[0]) for each, judged in zip(gears, trials, strict=True)]
    misses = [row["miss_rate"] or 0 for row in rows]
    passed = min(rows[0]["accuracy"], 1 - misses[0]) >= floor and (
        max_misses is None or max(misses) <= max_misses
    )
    summary = PartSummary(
        model=bundle.manifest.model,
        backend=device.name,
        images=len(parts),
        good=good,
        passed=passed,
        gears=rows,
    )
    if report is not None:
        from .report import render_parts

        write_atomically(Path(report), render_parts(summary, trials[0]).encode(errors="replace"))
    return summary


def _offered(bundle: Bundle, backend: Backend, cache: Cache) -> list[Gear]:
    """The gears that `build` built or, failing that, those it would build."""
    gears = suitable_gears(bundle, backend)
    latencies = Latencies(chain_for(bundle, backend, adapter_of()), cache)
    offered = built_gears(bundle, backend, cache, gears) or shortlist(gears, backend, latencies.trial)
    return usual_gears(bundle, backend, cache, offered)


def _as_share(accuracy: float | None) -> float:
    if accuracy is None or 0 <= accuracy <= 1:
        return accuracy or 0
    if 2 <= accuracy <= 100:
        return accuracy / 100
    raise GearshiftError(
        f"--min-accuracy is a share such as 0.85 or a percentage such as 85, not {accuracy}."
    )
