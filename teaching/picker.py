"""Which crops are most worth a label: varied ones at first, and then those that trouble the model."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from math import ceil
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..bundle import Bundle, Gear
from ..calibration.dataset import UNLABELLED, ClassNames, class_folders
from ..calibration.dedupe import CELLS, Look, Looks, look_of, small_changes
from ..core import GearshiftError, track
from ..devices.backends import Backend
from ..devices.vision import Picture, decoded, find_images, read_image
from .examples import DISCARDED, Reason, as_kept, save_example
from .features import Outputs, outputs_of
from .sample_pool import Candidate, SamplePool

MOST_PICKS = 500
TYPICAL, UNKNOWN = 0.3, 0.15  # shares of a round. Only typical picks can show the everyday accuracy
DETAILS = 0.15  # likewise, for crops that differ from another only in something small
MOST_ALIKE, MOST_STATES = 24, 3  # such crops of one scene, and of one place in it
CHOICE = 3  # hard crops for each pick, among which variety decides
KNOWN = 100  # of the examples that are there, which varied picks keep away from
ROUNDS, TRIES = 10, 5  # of k-means, and for each of its first centres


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
    sights = _Sights(len(there) + len(sample) + len(hard))
    readable = []
    for path in track(there, "Reading the examples"):
        with suppress(GearshiftError):  # `teach` names them
            sights.remember(look_of(read_image(path)), partial(read_image, path))
            readable.append(path)
    sample = [each for each in sample if sights.takes(each)]
    candidates = sample + [each for each in hard if is_taught and sights.takes(each)]
    if not candidates:
        return []
    known = [] if is_taught else random.Random(0).sample(readable, min(len(readable), KNOWN))
    pictures = chain(_pictures(candidates), map(read_image, known))
    outputs = outputs_of(bundle, gear, backend, pictures, to_teach=not is_taught)
    # A model may not even see such a detail, so its features would never pick one.
    details = sights.details(candidates)[: ceil(DETAILS * count)]
    outputs.strangeness[: len(candidates)] += [
        each.is_unknown for each in candidates
    ]  # also for lack of colour
    reasons: dict[int, Reason] = (
        _hard_and_typical(outputs, len(sample), count)
        if is_taught
        else dict.fromkeys(_varied(outputs.features, count, len(known)), "typical")
    )
    for at in details[: count - 1]:
        reasons.setdefault(at, "doubtful")
    kept = sorted(reasons, key=lambda at: at not in details)[:count]
    return [_saved(candidates[at], reason, folder) for at, reason in reasons.items() if at in kept]


class _Sights:
    """Pictures that differ from each other: as a whole, or else in a detail."""

    def __init__(self, most: int) -> None:
        self._looks = Looks(most)
        self._alike = defaultdict[int, list[Callable[[], Picture]]](list)
        self._states = defaultdict[int, np.ndarray](
            lambda: np.zeros((CELLS, CELLS), int)
        )  # seen in each cell
        self._details: dict[int, tuple[int, np.ndarray]] = {}  # by a candidate's id: its scene, and its cells

    def remember(self, look: Look, read: Callable[[], Picture]) -> None:
        self._alike[self._looks.add(look)].append(read)

    def takes(self, candidate: Candidate) -> bool:
        scene = self._looks.add(candidate.look)
        read = partial(decoded, candidate.jpeg)
        if alike := self._alike[scene]:
            picture = read()
            new = (self._states[scene] < MOST_STATES) & (len(alike) < MOST_ALIKE)
            for other in alike:
                if not (new := new & small_changes(picture, as_kept(other()))).any():
                    return False
            self._states[scene] += new
            self._details[id(candidate)] = scene, new
        alike.append(read)
        return True

    def details(self, candidates: Sequence[Candidate]) -> list[int]:
        """The places of those that differ only in one. A lamp, with its few states, comes before a clock."""
        found = {
            at: self._details[id(each)] for at, each in enumerate(candidates) if id(each) in self._details
        }
        return sorted(found, key=lambda at: self._states[found[at][0]][found[at][1]].min())


def _knows_the_classes(bundle: Bundle, folder: Path) -> bool:
    """Then its doubts mean something."""
    manifest = bundle.manifest
    names = ClassNames(manifest.labels, manifest.class_ids)
    classes = [path.name for path in class_folders(folder)] if folder.is_dir() else []
    known = [bool(names.matching(name)) for name in classes]
    return (
        (any(known) or not classes) if manifest.taught else bool(manifest.trained_on and known and all(known))
    )


def _hard_and_typical(outputs: Outputs, sampled: int, count: int) -> dict[int, Reason]:
    features, probs, strangeness = outputs
    typical = random.Random(0).sample(range(sampled), min(int(TYPICAL * count), sampled))
    reasons: dict[int, Reason] = dict.fromkeys(typical, "typical")

    def add(reason: Reason, order: np.ndarray, most: int) -> None:
        hardest = [int(at) for at in order if at not in reasons][: CHOICE * most]
        for at in _varied(features[hardest], most) if hardest else ():
            reasons[hardest[at]] = "unknown" if strangeness[hardest[at]] > 1 else reason

    by_strangeness = np.argsort(-strangeness)
    add("unknown", by_strangeness[: (strangeness > 1).sum()], ceil(UNKNOWN * count))
    by_doubt = np.argsort(probs.max(1)) if probs.shape[1] > 1 else by_strangeness
    add("doubtful", by_doubt, count - len(reasons))
    return reasons


def _varied(features: np.ndarray, count: int, known: int = 0) -> list[int]:
    """The middle row of each of `count` clusters. The last `known` rows are taken, with what is near them."""
    if len(features) - known <= count:
        return list(range(len(features) - known))
    unit = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    rows, taken = unit[: len(unit) - known], unit[len(unit) - known :]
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
    """Each is the one of a few likely rows that best covers the rest (greedy k-means++)."""
    draw = np.random.default_rng(0)
    picks = []
    squared = (2 - 2 * rows @ taken.T).min(1, initial=4).clip(min=1e-9).astype(float)
    for _ in range(count):
        tried = draw.choice(len(rows), TRIES, p=squared / squared.sum())
        after = np.minimum(squared, (2 - 2 * rows[tried] @ rows.T).clip(min=1e-9))
        picks.append(tried[best := after.sum(1).argmin()])
        squared = after[best]
    return rows[picks]


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared, less a constant for each row."""
    return (others**2).sum(1) - 2 * rows @ others.T


def _pictures(candidates: Sequence[Candidate]) -> Iterator[Picture]:
    return (decoded(each.jpeg) for each in track(candidates, "Comparing crops"))


def _saved(crop: Candidate, reason: Reason, folder: Path) -> Picked:
    place = f"{Path(crop.source).stem} {crop.region or ''}"
    file = save_example(folder / UNLABELLED, crop.jpeg, crop.time, place, reason).relative_to(folder)
    return Picked(
        file=file.as_posix(), source=crop.source, frame=crop.frame, region=crop.region, reason=reason
    )
