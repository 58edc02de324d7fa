"""Which crops are most worth a label: varied ones at first, and then those that trouble the model."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from math import ceil
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..bundle import Bundle, Gear
from ..calibration.dataset import ClassNames, class_folders
from ..calibration.dedupe import CELLS, NearDuplicateIndex, Signature, signature_of, small_changes
from ..calibration.neighbours import unit_rows
from ..core import UNLABELLED, GearshiftError, track
from ..devices.backends import Backend
from ..devices.vision import Picture, decoded, find_images, read_image
from ..devices.vision.examples import Reason, as_kept, save_example
from .examples import DISCARDED, keep_sample
from .features import Outputs, outputs_of
from .sample_pool import Candidate, SamplePool

MOST_PICKS = 500
TYPICAL = 0.3  # a share of the picks. Only typical picks can show the everyday accuracy
UNKNOWN = 0.15
DETAILS = 0.15  # the share for crops that differ from another only in something small
MOST_ALIKE = 24  # such crops in one duplicate group
MOST_STATES = 3  # such crops for one cell of a group
CHOICE = 3  # hard crops for each pick, among which variety decides
KNOWN = 100  # of the examples that are there, which varied picks keep away from
ROUNDS = 10  # of k-means
TRIES = 5  # for each of its first centres


class Picked(TypedDict):
    file: str  # relative to the folder
    source: str
    frame: int
    region: str | None
    reason: Reason


def check_count(count: int) -> None:
    if not 1 <= count <= MOST_PICKS:
        raise GearshiftError(f"--count is from 1 to {MOST_PICKS}, not {count}.")


def pick(
    pool: SamplePool, bundle: Bundle, gear: Gear, backend: Backend, folder: Path, count: int
) -> list[Picked]:
    """Save up to `count` crops in the folder's `_unlabelled`, none a near copy of what the folder holds."""
    there = [path for each in (folder, folder / DISCARDED) if each.is_dir() for path in find_images(each)]
    sample, hard = pool.take()
    is_taught = _knows_the_classes(bundle, folder)
    if bundle.manifest.inspector:  # each crop takes it long
        sample = sample[-CHOICE * count :]
        hard = sorted(hard, key=lambda each: not each.is_unknown)[: CHOICE * count]
    elif len(bundle.manifest.gears) > 1:
        keep_sample(folder, [each.jpeg for each in sample])
    groups = _DuplicateGroups(len(there) + len(sample) + len(hard))
    readable = []
    for path in track(there, "Reading the examples"):
        with suppress(GearshiftError):  # `teach` names them
            groups.add(signature_of(read_image(path)), partial(read_image, path))
            readable.append(path)
    sample = [each for each in sample if groups.add_if_new(each)]
    candidates = sample + [each for each in hard if is_taught and groups.add_if_new(each)]
    if not candidates:
        return []
    known = [] if is_taught else random.Random(0).sample(readable, min(len(readable), KNOWN))
    crops = (decoded(each.jpeg) for each in track(candidates, "Comparing crops"))
    pictures = chain(crops, map(read_image, known))
    outputs = outputs_of(bundle, gear, backend, pictures, to_teach=not is_taught)
    # A model may not even see such a detail, so its features would never pick one.
    details = groups.details(candidates)[: ceil(DETAILS * count)]
    # A crop that was unknown for its lack of colour may have a low OOD score.
    outputs.ood_ratios[: len(candidates)] += [each.is_unknown for each in candidates]
    reasons: dict[int, Reason] = (
        _hard_and_typical(outputs, len(sample), count)
        if is_taught
        else dict.fromkeys(_varied(outputs.features, count, len(known)), "typical")
    )
    for at in details[: count - 1]:
        reasons.setdefault(at, "doubtful")
    kept = sorted(reasons, key=lambda at: at not in details)[:count]
    return [_saved(candidates[at], reason, folder) for at, reason in reasons.items() if at in kept]


class _DuplicateGroups:
    """Pictures in groups of near duplicates. A crop joins a group only if it shows a new detail."""

    def __init__(self, most: int) -> None:
        self._index = NearDuplicateIndex(most)
        self._alike = defaultdict[int, list[Callable[[], Picture]]](list)
        self._states = defaultdict[int, np.ndarray](partial(np.zeros, (CELLS, CELLS), int))  # for each cell
        self._details: dict[int, tuple[int, np.ndarray]] = {}  # by a candidate's id: its group, and its cells

    def add(self, signature: Signature, read: Callable[[], Picture]) -> None:
        self._alike[self._index.add(signature)].append(read)

    def add_if_new(self, candidate: Candidate) -> bool:
        group = self._index.add(candidate.signature)
        read = partial(decoded, candidate.jpeg)
        if alike := self._alike[group]:
            picture = read()
            new = (self._states[group] < MOST_STATES) & (len(alike) < MOST_ALIKE)
            for other in alike:
                new &= small_changes(picture, as_kept(other()))
                if not new.any():
                    return False
            self._states[group] += new
            self._details[id(candidate)] = group, new
        alike.append(read)
        return True

    def details(self, candidates: Sequence[Candidate]) -> list[int]:
        """The places of crops that differ only in a detail. A lamp, with few states, precedes a clock."""
        found = {
            at: self._details[id(each)] for at, each in enumerate(candidates) if id(each) in self._details
        }
        return sorted(found, key=lambda at: self._states[found[at][0]][found[at][1]].min())


def _knows_the_classes(bundle: Bundle, folder: Path) -> bool:
    """A model's doubts mean something only if it knows the folder's classes."""
    manifest = bundle.manifest
    names = ClassNames(manifest.labels, manifest.class_ids)
    classes = [path.name for path in class_folders(folder)] if folder.is_dir() else []
    known = [bool(names.matching(name)) for name in classes]
    if manifest.taught:
        return any(known) or not classes
    return bool(manifest.trained_on and known and all(known))


def _hard_and_typical(outputs: Outputs, sampled: int, count: int) -> dict[int, Reason]:
    features, probs, ood_ratios = outputs
    typical = random.Random(0).sample(range(sampled), min(int(TYPICAL * count), sampled))
    reasons: dict[int, Reason] = dict.fromkeys(typical, "typical")

    def add(reason: Reason, order: np.ndarray, most: int) -> None:
        hardest = [int(at) for at in order if at not in reasons][: CHOICE * most]
        for at in _varied(features[hardest], most) if hardest else ():
            reasons[hardest[at]] = "unknown" if ood_ratios[hardest[at]] > 1 else reason

    by_ood = np.argsort(-ood_ratios)
    add("unknown", by_ood[: (ood_ratios > 1).sum()], ceil(UNKNOWN * count))
    by_doubt = np.argsort(probs.max(1)) if probs.shape[1] > 1 else by_ood
    add("doubtful", by_doubt, count - len(reasons))
    return reasons


def _varied(features: np.ndarray, count: int, known: int = 0) -> list[int]:
    """The middle row of each of `count` clusters. The last `known` rows are taken, with what is near them."""
    if len(features) - known <= count:
        return list(range(len(features) - known))
    rows, taken = np.split(unit_rows(features), [len(features) - known])
    centres = _far_apart(rows, taken, count)
    for _ in range(ROUNDS):
        nearest = _distances(rows, np.concatenate([centres, taken])).argmin(1)
        for at in np.unique(nearest[nearest < count]):
            centres[at] = rows[nearest == at].mean(0)
    distances = _distances(centres, rows)
    picks = []
    for row in distances:
        row[picks] = np.inf
        picks.append(int(row.argmin()))
    return picks


def _far_apart(rows: np.ndarray, taken: np.ndarray, count: int) -> np.ndarray:
    """Each centre is the one of a few likely rows that best covers the rest (greedy k-means++)."""
    draw = np.random.default_rng(0)
    picks = []
    squared = (2 - 2 * rows @ taken.T).min(1, initial=4).clip(min=1e-9).astype(float)
    for _ in range(count):
        tried = draw.choice(len(rows), TRIES, p=squared / squared.sum())
        after = np.minimum(squared, (2 - 2 * rows[tried] @ rows.T).clip(min=1e-9))
        best = after.sum(1).argmin()
        picks.append(tried[best])
        squared = after[best]
    return rows[picks]


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared distances, less a constant for each row."""
    return (others**2).sum(1) - 2 * rows @ others.T


def _saved(crop: Candidate, reason: Reason, folder: Path) -> Picked:
    place = f"{Path(crop.source).stem} {crop.region or ''}"
    file = save_example(folder / UNLABELLED, crop.jpeg, crop.time, place, reason).relative_to(folder)
    return Picked(
        file=file.as_posix(), source=crop.source, frame=crop.frame, region=crop.region, reason=reason
    )
