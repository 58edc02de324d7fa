"""`teach`: new classes for a bundle, from a folder of examples."""

import dataclasses
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from ..bundle import ANOMALY, Bundle, Gear, OodScorer, best_first
from ..calibration.cross_validation import Split, split_by_time
from ..calibration.heads import best_pooling, cross_validated_threshold
from ..calibration.neighbours import fill_bank
from ..calibration.ood import FEWEST_WITHOUT_COLOUR, check_false_alarms
from ..calibration.recall import checked_share
from ..calibration.shortfall import compare_gears
from ..core import Cache, GearshiftError, StrPath
from ..devices.backends import Backend, open_backend, runs_on
from ..export.taught import Fitted, keep_gears, write_taught
from ..export.writer import check_nothing_taught_is_lost, write_bundle
from ..runtime.model import usual_gears
from .examples import classes_in, read_examples, unlabelled_sample
from .features import FeatureCache, Progress, built_engines
from .inspector import fit_inspector, is_inspection
from .inspector_report import InspectorReport
from .report import FitResult, Report

FALSE_ALARMS = 0.01


def teach(
    bundle: StrPath,
    examples: StrPath,
    out: StrPath,
    *,
    false_alarms: float | None = None,
    recall: float | str | None = None,
    replace: bool = False,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> Report | InspectorReport:
    """Write a bundle with the gears of `bundle` and the classes of `examples`, one folder a class.

    It flags the share `false_alarms` of fresh known pictures as unknown, by default 0.01. Returns the
    accuracy on held-back examples, and those that look mislabelled.
    One class, of good parts, makes an inspector, with 0.05. Faulty parts in a folder `anomaly` measure its
    misses, and with `recall`, the share of them to catch, they set its threshold.
    A bundle at `out` that was taught none of these classes is kept, unless `replace` is true.
    """
    folder = Path(examples)
    labels = classes_in(folder)
    if not replace:
        check_nothing_taught_is_lost(out, labels)
    if false_alarms is not None:
        check_false_alarms(false_alarms)
    opened = Bundle(bundle)
    opened.check_is_no_detector("teach")
    if is_inspection(labels):
        return fit_inspector(opened, folder, Path(out), false_alarms, _share_to_catch(recall, false_alarms))
    if recall is not None:
        raise GearshiftError("--recall is for an inspector. With several classes, give it to `calibrate`.")
    return fit_bundle(opened, folder, Path(out), false_alarms, backend, Cache(cache)).report(folder)


def _share_to_catch(recall: float | str | None, false_alarms: float | None) -> float | None:
    if recall is None:
        return None
    if false_alarms is not None:
        raise GearshiftError("--recall and --false-alarms both set the threshold. Give one.")
    try:
        return checked_share(float(str(recall).removeprefix(f"{ANOMALY}=")))
    except ValueError:
        raise GearshiftError(f"--recall is a share such as 0.95, not '{recall}'.") from None


def fit_bundle(
    start: Bundle,
    folder: Path,
    out: Path,
    false_alarms: float | None,
    backend: str,
    cache: Cache,
    progress: Progress = lambda _: None,
    link: bool = False,
) -> FitResult:
    if start.manifest.inspector:
        raise GearshiftError(f"{start.name} is an inspector. For several classes, teach its starter.")
    with write_bundle(out) as writer, ExitStack() as stack:
        copying = stack.enter_context(ThreadPoolExecutor(1)).submit(keep_gears, writer, start, link)
        images, examples = read_examples(folder)
        labels = sorted({each.label for each in examples})
        if len(labels) == 1:
            raise GearshiftError(f"Only the pictures of '{labels[0]}' can be read. Mend the other classes.")
        false_alarms = false_alarms or FALSE_ALARMS
        device = stack.enter_context(closing(open_backend(backend, cache, start)))
        cpu = device if device.form == "cpu" else stack.enter_context(closing(open_backend("cpu", cache)))
        split = split_by_time(examples, labels)
        unlabelled = unlabelled_sample(folder, images) if len(start.manifest.gears) > 1 else []
        store = FeatureCache(cache, dataclasses.replace(images, paths=images.paths + unlabelled))
        passes = _passes(start, device, cpu)

        def on_progress(passes_done: int, part: float) -> None:
            progress((passes_done + part) / len(passes))

        fitted: dict[str, Fitted] = {}
        answers: dict[str, np.ndarray] = {}
        for done, (gears, reader) in enumerate(passes):
            features = store.features(start, gears, reader, partial(on_progress, done))
            for gear, rows in zip(gears, features, strict=True):
                fitted[gear.name], answers[gear.name] = _fit(gear, rows, split, false_alarms)
        probs = {name: each.validated.probs for name, each in fitted.items()}
        read = [gear for gears, _ in passes for gear in gears]
        compared_on = 0
        if all(each.validated.estimate["accuracy"] for each in fitted.values()):
            guesses = {name: each.argmax(1) for name, each in probs.items()}
            losses, disagreements, compared_on = compare_gears(read, split, guesses, answers)
            fitted = {
                name: each._replace(shortfall=losses[name], disagreement=disagreements[name])
                for name, each in fitted.items()
            }
        by_stem = {gear.stem: fitted[gear.name] for gear in reversed(read)}
        fitted = {gear.name: fitted.get(gear.name) or by_stem[gear.stem] for gear in start.manifest.gears}
        copying.result()
        without_colour = Counter(each.label for each in examples if each.lacks_colour)
        colour_only = [at for at, label in enumerate(labels) if without_colour[label] < FEWEST_WITHOUT_COLOUR]
        scorer = OodScorer("knn", false_alarms, colour_only=colour_only)
        write_taught(writer, start, fitted, labels, scorer, images, compared_on)
        taught = Bundle(out)
        usual = usual_gears(taught, device, cache)
    probs = {name: probs[name] for name in (*(fitted[gear.name].gear for gear in usual), *probs)}
    return FitResult(images, examples, labels, split, probs, false_alarms, taught.manifest)


def _fit(gear: Gear, rows: np.ndarray, split: Split, false_alarms: float) -> tuple[Fitted, np.ndarray]:
    """Also gives its answers for the rows that follow the examples', which have no labels."""
    features, unlabelled = np.split(rows, [len(split.truth)])
    validated = best_pooling(features, split, gear.class_token)
    threshold = cross_validated_threshold(features, split, false_alarms)
    fitted = Fitted(gear.name, validated, fill_bank(features), threshold, features.mean(0))
    return fitted, validated.head.logits(unlabelled).argmax(1)


def _passes(bundle: Bundle, device: Backend, cpu: Backend) -> list[tuple[list[Gear], Backend]]:
    """The gears whose features are computed, together and by what. The others learn with a copy.

    A GPU takes minutes to build an engine, so it reads with those that it has and the CPU does the rest.
    """
    gears = best_first(
        [structs.replace(g, accuracy=None, agreement=None, shortfall=None) for g in bundle.manifest.gears]
    )
    here = [gear for gear in gears if runs_on(bundle, gear, device)]
    built = [gear for gear in here if built_engines(bundle, gear, device)] or here[:1]
    stems = {gear.stem for gear in built}
    others = [gear for gear in gears if gear.precision == "fp32" and gear.stem not in stems]
    has_depths = any(gear.depth < 1 for gear in gears)
    passes = defaultdict[tuple[Backend, object], list[Gear]](list)
    for gear in built + others:
        reader = device if gear in built else cpu
        passes[reader, (gear.size, gear.precision) if has_depths and reader is cpu else gear.name].append(
            gear
        )
    return [(together, reader) for (reader, _), together in passes.items()]
