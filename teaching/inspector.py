"""`teach` from good parts: a bank for each gear, its threshold, and which gears can be trusted."""

import math
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..bundle import ANOMALY, Bundle, Gear, Inspector, best_first
from ..calibration import ood, recall
from ..calibration.cross_validation import Example
from ..calibration.dataset import Dataset
from ..calibration.patch_bank import distinct_parts, fit_bank
from ..calibration.scores import run_graph, session_of
from ..core import GearshiftError, log, plain, track
from ..devices.vision import Picture, detail_of, shrunk, view_of
from ..devices.vision.pose import pose_of
from ..export.inspector import Bank, write_inspector
from ..export.writer import write_bundle
from .examples import read_examples
from .features import Progress
from .inspector_report import InspectorReport, Trial, report_of

STARTER = (
    "gearshift export hf:facebook/dinov2-small --resolutions 84,42 --depths 0.25,0.5,1 --out start.bundle"
)
FALSE_ALARMS = 0.05
FEWEST, MOST = 5, 300  # good parts; and as many faulty ones
POSE_SIDE = 320
SAME_SHAPE = 0.8  # of the pictures, that are photos or a region's crops
# For a gear to stand in for the best one:
AGREEMENT = 0.95  # of their verdicts
FAULTY_FOR_A_SIZE = 20  # since good parts cannot show what fewer pixels miss
SCORES_APART = 0.03  # of the threshold, for a copy in another precision


class Parts(NamedTuple):
    images: Dataset
    good: list[Example]  # in the order of their times
    faulty: list[Example]


def is_inspection(labels: Collection[str]) -> bool:
    return len({*map(plain, labels)} - {ANOMALY}) <= 1


def fit_inspector(
    start: Bundle,
    folder: Path,
    out: Path,
    false_alarms: float | None = None,
    caught: float | None = None,
    progress: Progress = lambda _: None,
    link: bool = False,
) -> InspectorReport:
    """The threshold flags the share `false_alarms` of good parts, or the share `caught` of faulty ones."""
    with write_bundle(out) as writer:
        parts = _parts_in(folder, caught)
        if not start.manifest.patch_gears:
            raise GearshiftError(
                f"One class makes an inspector, which needs a starter that shows patches, and {start.name} "
                f"is none. Make one on a workstation with `{STARTER}`, and teach that."
            )
        inspector, aspect = _inspector_of(parts)
        gears = _gears_for(start, aspect)
        trials: list[Trial] = []
        banks = []
        for gear in gears:
            good = _patches(start, gear, inspector, parts.images, parts.good)
            grid = good.shape[1], good.shape[2]
            good = good.reshape(len(good), math.prod(grid), -1)
            if not trials:
                kept = _distinct(good, folder)
                parts = parts._replace(good=[parts.good[at] for at in kept])
                good = good[kept]
            bank, held_back = fit_bank(good)
            faulty = _patches(start, gear, inspector, parts.images, parts.faulty)
            scores = bank.scores(faulty.reshape(len(faulty), *good.shape[1:]))
            threshold = _threshold(held_back[_everyday(parts.good)], scores, false_alarms, caught)
            banks.append(Bank(gear, bank, grid, threshold))
            trials.append(Trial(gear, held_back / threshold, scores / threshold))
            progress(len(trials) / len(gears))
        trusted = [trial.gear.name for trial in trials if _can_stand_in(trial, trials[0])]
        alarms = float((trials[0].good > 1).mean()) if caught else false_alarms or FALSE_ALARMS
        write_inspector(
            writer, start, banks, trusted, parts.good[0].label, inspector, alarms, len(parts.good), link
        )
    return report_of(folder, parts.good, parts.faulty, trials, trusted, alarms)


def _parts_in(folder: Path, caught: float | None) -> Parts:
    images, examples = read_examples(folder)
    examples.sort(key=lambda each: (each.time or 0, each.path.name))
    good = [each for each in examples if plain(each.label) != ANOMALY]
    faulty = [each for each in examples if plain(each.label) == ANOMALY]
    if len(good) < FEWEST:
        raise GearshiftError(
            f"There is one class, with {len(good)} examples of good parts. Add another class or, to flag "
            f"whatever differs from this one, give at least {FEWEST} examples; 20 are better."
        )
    if caught and not faulty:
        raise GearshiftError(f"--recall needs pictures of faulty parts. Put some in {folder / ANOMALY}.")
    if caught and len(faulty) < (needed := recall.fewest_images(caught)):
        message = "The threshold catches all %d faulty parts. It takes %d to be sure of %g%% of fresh ones."
        log.warning(message, len(faulty), needed, 100 * caught)
    return Parts(images, _at_most(good), _at_most(faulty))


def _at_most(examples: list[Example]) -> list[Example]:
    """Spread over their time. Those that were added for being misjudged come first."""
    if len(examples) <= MOST:
        return examples
    log.info("Using %d of the %d pictures of '%s'.", MOST, len(examples), examples[0].label)
    drawn = np.random.default_rng(0).permutation(len(examples))
    return [examples[at] for at in sorted(sorted(drawn, key=lambda at: not examples[at].is_hard)[:MOST])]


def _inspector_of(parts: Parts) -> tuple[Inspector, float]:
    """With the length of what it will look at, over its width."""
    shapes = []
    small: list[Picture] = []
    for each in parts.good:
        picture = parts.images.read(each.path)
        shapes.append(picture.shape[:2])
        small.append(shrunk(picture, POSE_SIDE))
    rows, columns = statistics.mode(shapes)
    are_photos = shapes.count((rows, columns)) >= SAME_SHAPE * len(shapes)
    pose = pose_of(small, are_photos)
    detail = min(map(detail_of, small))
    inspector = Inspector(pose, columns / rows if are_photos else None, max(map(min, shapes)), detail)
    sides = np.ptp(pose.outline, axis=0) if pose else (rows, columns)
    return inspector, max(sides) / min(sides)


def _gears_for(start: Bundle, aspect: float) -> list[Gear]:
    """Those of the nearest shape, the best first."""
    gears = [gear for gear in start.manifest.patch_gears if gear.precision != "fp16"]
    is_long = aspect**2 > max(gear.size[1] / gear.size[0] for gear in gears)
    return best_first([gear for gear in gears if (gear.size[1] > gear.size[0]) == is_long])


def _patches(
    start: Bundle, gear: Gear, inspector: Inspector, images: Dataset, examples: Sequence[Example]
) -> np.ndarray:
    """[parts, rows, columns, features], on the CPU: a GPU would take minutes to build the engine."""
    if not examples:
        return np.zeros(0, np.float16)
    session = session_of(start.graph_file(gear.name, "cpu").path)
    patches = np.empty((len(examples), *session.get_outputs()[0].shape[1:]), np.float16)
    for at, each in enumerate(track(examples, f"Patches of {gear.name}")):
        view, _ = view_of(images.read(each.path), inspector, gear.size, is_box=False)
        patches[at] = run_graph(session, [view], "patches")[0]
    return patches


def _distinct(good: np.ndarray, folder: Path) -> list[int]:
    """A second picture of a part would make a fresh part look stranger than it is."""
    kept = distinct_parts(good)
    if len(kept) < FEWEST:
        raise GearshiftError(
            f"Only {len(kept)} of the good pictures in {folder} differ from each other. Show at least "
            f"{FEWEST} parts; 20 are better."
        )
    return kept


def _everyday(good: Sequence[Example]) -> np.ndarray:
    """A part that was added for being a false alarm teaches, but must not raise the threshold."""
    is_everyday = np.array([not each.is_hard for each in good])
    return is_everyday | (is_everyday.sum() < FEWEST)


def _threshold(
    good: np.ndarray, faulty: np.ndarray, false_alarms: float | None, caught: float | None
) -> float:
    found = recall.threshold(faulty, caught) if caught else ood.threshold(good, false_alarms or FALSE_ALARMS)
    return max(found, 1e-6)


def _can_stand_in(trial: Trial, best: Trial) -> bool:
    """Late is better than wrong, so without evidence a gear is left out."""
    if trial.agreement(best) < AGREEMENT or trial.missed > best.missed:
        return False
    if trial.gear.stem == best.gear.stem and np.abs(trial.good - best.good).mean() <= SCORES_APART:
        return True
    return len(trial.faulty) >= FAULTY_FOR_A_SIZE
