"""Testing each example on a head that saw neither it nor its near copies, and what that says of accuracy."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np

from ..calibration.copies import originals_among
from .examples import Example
from .looks import Looks, difference

FOLDS = 5
FEWEST, FEWEST_OF_A_CLASS = 20, 10  # distinct examples, for a figure
FEWEST_TO_LEARN = 3  # of each of two classes
Z = 1.96  # a range holds the truth 19 times in 20
TOO_FEW = "too few to tell"


class Estimate(TypedDict):
    held_back: int  # distinct examples, without those that were picked for being hard
    accuracy: float | None
    range: list[float] | None
    in_words: str


class Split(NamedTuple):
    """A number of each kind for each example."""

    truth: np.ndarray
    folds: np.ndarray  # stretches of time, within each class
    sights: np.ndarray  # equal for near copies
    is_tested: np.ndarray  # whether its class shows in other folds, other than as copies of it
    is_hard: np.ndarray

    def estimate(self, right: np.ndarray, only: int | None = None) -> Estimate:
        """Of all classes, or of `only` one. Near copies count as one example."""
        counted = self.is_tested & ~self.is_hard & ((self.truth == only) | (only is None))
        _, sight, copies = np.unique(self.sights[counted], return_inverse=True, return_counts=True)
        hits, trials = float((right[counted] / copies[sight]).sum()), len(copies)
        distinct = (len({*self.sights[self.truth == each]}) for each in np.unique(self.truth))
        can_err = sum(count >= FEWEST_TO_LEARN for count in distinct) > 1
        if not can_err or trials < (FEWEST if only is None else FEWEST_OF_A_CLASS):
            return Estimate(held_back=trials, accuracy=None, range=None, in_words=TOO_FEW)
        # The rule of succession, which never gives 100%, and Wilson's interval.
        accuracy, middle = (hits + 1) / (trials + 2), (hits + Z**2 / 2) / (trials + Z**2)
        spread = Z * math.sqrt(max(hits * (1 - hits / trials), 0) + Z**2 / 4) / (trials + Z**2)
        low, high = round(middle - spread, 4), round(middle + spread, 4)
        words = f"{min(accuracy, 0.999):.1%} ({math.floor(100 * low)} to {math.ceil(100 * high)})"
        return Estimate(held_back=trials, accuracy=round(accuracy, 6), range=[low, high], in_words=words)


def split_by_time(examples: Sequence[Example], labels: Sequence[str]) -> Split:
    index = {label: at for at, label in enumerate(labels)}
    truth = np.array([index[each.label] for each in examples])
    folds, sights, is_tested = np.zeros_like(truth), np.zeros_like(truth), np.zeros(len(truth), bool)
    for label in range(len(labels)):
        unordered: list[int] = np.flatnonzero(truth == label).tolist()
        members = np.array(sorted(unordered, key=lambda at: (examples[at].time or 0, examples[at].path.name)))
        looks = Looks(len(members))
        ordered = [examples[at] for at in members]
        originals = originals_among([each.path for each in ordered], [each.rings for each in ordered])
        own = np.array([looks.add(ordered[first].look) for first in originals])
        sights[members], is_tested[members] = sights.max() + 1 + own, len(looks) > 1
        if len(looks) > 1:  # copies follow the first of them
            firsts = members[np.unique(own, return_index=True)[1]]
            folds[members] = _stretches([examples[at] for at in firsts])[own]
        else:  # they still show how strange a fresh picture is
            folds[members] = _stretches(ordered)
        folds[members] = (folds[members] + label) % FOLDS  # or small classes would all leave together
    return Split(truth, folds, sights, is_tested, np.array([each.is_hard for each in examples]))


def _stretches(examples: Sequence[Example]) -> np.ndarray:
    """Of about equal length, each cut at the longest pause nearby or else at the greatest change."""
    count = len(examples)
    if count <= FOLDS:
        return np.arange(count)
    breaks = [((b.time or 0) - (a.time or 0), difference(a.look, b.look)) for a, b in pairwise(examples)]
    reach, starts = count // (3 * FOLDS), np.zeros(count, int)
    for fold in range(1, FOLDS):
        even = count * fold // FOLDS
        starts[max(range(even - reach, even + reach + 1), key=lambda at: breaks[at - 1])] = 1
    return starts.cumsum()
