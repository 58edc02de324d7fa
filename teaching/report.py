"""What `teach` says of its work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ..calibration.cross_validation import Estimate, Example, Split
from ..calibration.dataset import Dataset
from ..core import printable

SUSPECT_BELOW = 0.15  # an example's own label, in the mean of the gears' held-back scores
MOST_SUSPECTS = 50


class GearReport(Estimate):
    name: str
    classes: dict[str, Estimate]


class Suspect(TypedDict):
    file: str
    label: str
    guess: str
    score: float


class Report(Estimate):
    """The figures are those of `gear`, which runs where no budget asks for a faster one."""

    gear: str
    examples: dict[str, int]  # by label
    classes: dict[str, Estimate]
    gears: list[GearReport]
    false_alarms: float
    mislabelled: list[Suspect]  # examples whose label is probably wrong


class FitResult(NamedTuple):
    images: Dataset
    examples: Sequence[Example]
    labels: list[str]
    split: Split
    probs: Mapping[str, np.ndarray]  # held back, by gear, with the one that runs by default first
    false_alarms: float

    def guesses(self) -> list[str]:
        return [self.labels[at] for at in next(iter(self.probs.values())).argmax(1)]

    def report(self, folder: Path) -> Report:
        right = {name: probs.argmax(1) == self.split.truth for name, probs in self.probs.items()}
        gears = [
            GearReport(**self.split.estimate(each), name=name, classes=self.by_class(each))
            for name, each in right.items()
        ]
        return Report(
            **self.split.estimate(right[gears[0]["name"]]),
            gear=gears[0]["name"],
            examples=dict(zip(self.labels, np.bincount(self.split.truth).tolist(), strict=True)),
            classes=gears[0]["classes"],
            gears=gears,
            false_alarms=self.false_alarms,
            mislabelled=self._suspects(folder),
        )

    def by_class(self, right: np.ndarray) -> dict[str, Estimate]:
        return {label: self.split.estimate(right, at) for at, label in enumerate(self.labels)}

    def _suspects(self, folder: Path) -> list[Suspect]:
        probs = np.mean(list(self.probs.values()), axis=0)
        own = np.where(self.split.is_tested, probs[np.arange(len(probs)), self.split.truth], 1)
        # Among many classes, a low score is no sign unless another is high.
        worst = [at for at in np.argsort(own) if own[at] < SUSPECT_BELOW and probs[at].max() > 0.5]
        return [
            Suspect(
                file=printable(self.examples[at].path.relative_to(folder).as_posix()),
                label=self.examples[at].label,
                guess=self.labels[probs[at].argmax()],
                score=round(float(probs[at].max()), 4),
            )
            for at in worst[:MOST_SUSPECTS]
        ]
