"""Holding examples back, each with its near copies, and what a test on them says of accuracy."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import compress, pairwise
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ..devices.vision import Picture, lacks_colour
from ..devices.vision.timestamps import time_taken
from .copies import Rings, originals_among, rings_of
from .dataset import Dataset
from .dedupe import NearDuplicateIndex, Signature, difference, signature_of

FOLDS = 5
FEWEST = 20  # distinct examples, for a figure
FEWEST_OF_A_CLASS = 10
FEWEST_TO_LEARN = 3  # of each of two classes
Z = 1.96  # a range holds the truth 19 times in 20
LONGEST_RUN = 10
HARD = re.compile(r"_(doubtful|unknown|wrong|differs)_[0-9a-f]{8}")  # in a name that `collect` gave
TOO_FEW = "too few to tell"


class Example(NamedTuple):
    path: Path
    label: str
    time: float | None
    signature: Signature
    rings: Rings
    lacks_colour: bool

    @property
    def is_hard(self) -> bool:
        """Picked because a model had trouble with it, so it says little of everyday accuracy."""
        return bool(HARD.search(self.path.stem))


class Estimate(TypedDict):
    held_back: int  # distinct examples, without those that were picked for being hard
    accuracy: float | None
    range: list[float] | None
    in_words: str


class Split(NamedTuple):
    """Each array has one value for each example."""

    truth: np.ndarray
    folds: np.ndarray  # stretches of time, within each class
    groups: np.ndarray  # near duplicates share a group
    is_tested: np.ndarray  # whether its class shows in other folds, other than as copies of it
    is_hard: np.ndarray

    def held_back(self) -> list[np.ndarray]:
        """For each fold, which examples are in it."""
        return [self.folds == fold for fold in np.unique(self.folds)]

    def estimate(self, right: np.ndarray, only: int | None = None) -> Estimate:
        """Of all classes, or of `only` one. Near copies count as one example."""
        counted = self.is_tested & ~self.is_hard & ((self.truth == only) | (only is None))
        _, group, copies = np.unique(self.groups[counted], return_inverse=True, return_counts=True)
        hits = float((right[counted] / copies[group]).sum())
        trials = len(copies)
        distinct = (len({*self.groups[self.truth == each]}) for each in np.unique(self.truth))
        can_err = sum(count >= FEWEST_TO_LEARN for count in distinct) > 1
        if not can_err or trials < (FEWEST if only is None else FEWEST_OF_A_CLASS):
            return Estimate(held_back=trials, accuracy=None, range=None, in_words=TOO_FEW)
        accuracy = (hits + 1) / (trials + 2)  # the rule of succession, which never gives 100%
        low, high = likely_range(hits, trials)
        words = f"{min(accuracy, 0.999):.1%} ({math.floor(100 * low)} to {math.ceil(100 * high)})"
        return Estimate(held_back=trials, accuracy=round(accuracy, 6), range=[low, high], in_words=words)


def likely_range(hits: float, trials: int) -> list[float]:
    """Of the true share: Wilson's interval."""
    middle = (hits + Z**2 / 2) / (trials + Z**2)
    spread = Z * math.sqrt(max(hits * (1 - hits / trials), 0) + Z**2 / 4) / (trials + Z**2)
    return [abs(round(middle - spread, 4)), round(middle + spread, 4)]


def examples_in(images: Dataset, labels: Mapping[str, str]) -> list[Example]:
    """The examples that can be read. `labels` gives each folder's label."""
    examples = []

    def add(path: Path, picture: Picture) -> None:
        seen = signature_of(picture), rings_of(picture), lacks_colour(picture)
        examples.append(Example(path, labels[images.folder_of(path)], time_taken(path), *seen))

    images.readable(add)
    return examples


def split_by_time(examples: Sequence[Example], labels: Sequence[str]) -> Split:
    index = {label: at for at, label in enumerate(labels)}
    truth = np.array([index[each.label] for each in examples])
    folds = np.zeros_like(truth)
    groups = np.zeros_like(truth)
    is_tested = np.zeros(len(truth), bool)
    for label in range(len(labels)):
        unordered: list[int] = np.flatnonzero(truth == label).tolist()
        members = np.array(sorted(unordered, key=lambda at: (examples[at].time or 0, examples[at].path.name)))
        distinct = NearDuplicateIndex(len(members))
        ordered = [examples[at] for at in members]
        originals = originals_among([each.path for each in ordered], [each.rings for each in ordered])
        own = np.array([distinct.add(ordered[first].signature) for first in originals])
        groups[members] = groups.max() + 1 + own
        is_tested[members] = len(distinct) > 1
        if len(distinct) > 1:  # copies follow the first of them
            firsts = members[np.unique(own, return_index=True)[1]]
            folds[members] = _stretches([examples[at] for at in firsts])[own]
        else:  # they still show how strange a fresh picture is
            folds[members] = _stretches(ordered)
        folds[members] = (folds[members] + label) % FOLDS  # or small classes would all leave together
    return Split(truth, folds, groups, is_tested, np.array([each.is_hard for each in examples]))


def _stretches(examples: Sequence[Example]) -> np.ndarray:
    """Folds of about equal length, cut at the longest pause nearby or else at the greatest change."""
    count = len(examples)
    if count <= FOLDS:
        return np.arange(count)
    pairs = pairwise(examples)
    breaks = [((b.time or 0) - (a.time or 0), difference(a.signature, b.signature)) for a, b in pairs]
    reach = count // (3 * FOLDS)
    starts = np.zeros(count, int)
    for fold in range(1, FOLDS):
        even = count * fold // FOLDS
        starts[max(range(even - reach, even + reach + 1), key=lambda at: breaks[at - 1])] = 1
    return starts.cumsum()


def in_held_runs(count: int, one_in: int) -> np.ndarray:
    """Whether each of a camera's frames is held back: one in `one_in`, in short runs.

    Consecutive frames are nearly copies, and a copy of a frame in the fit would set a threshold that fresh
    frames break. Whole stretches would leave out some of the day's light.
    """
    run = min(max(count // 100, 1), LONGEST_RUN)
    return np.arange(count) // run % one_in == one_in - 1


def hold_back(images: Dataset, one_in: int) -> tuple[Dataset, Dataset]:
    """The images to fit on, and those that are held back. Copies go where their original does."""
    originals = [path for path in images.paths if images.originals[path] == path]
    held = set(compress(originals, in_held_runs(len(originals), one_in)))
    return images.split_off(path for path in images.paths if images.originals[path] in held)
