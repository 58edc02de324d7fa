"""What `teach` says of its work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ..bundle import Manifest, estimated_costs, why_chosen
from ..calibration.cross_validation import Estimate, Example, Split
from ..calibration.dataset import Dataset
from ..core import printable

SUSPECT_BELOW = 0.15  # an example's own label, in the mean of the gears' held-back scores
NEAR_THE_BEST = 0.03  # the shortfall of the gears whose scores count in that
MOST_SUSPECTS = 50


class GearReport(Estimate):
    name: str
    shortfall: float | None  # the accuracy that it is expected to lose against the best gear
    relative_time: float  # estimated, as a share of the slowest gear's
    classes: dict[str, Estimate]


class Suspect(TypedDict):
    file: str
    label: str
    guess: str
    score: float


class Report(Estimate):
    """The figures are those of `gear`, which runs where no budget asks for a faster one."""

    gear: str
    why: str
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
    manifest: Manifest  # of the new bundle

    def guesses(self) -> list[str]:
        return [self.labels[at] for at in next(iter(self.probs.values())).argmax(1)]

    def report(self, folder: Path) -> Report:
        right = {name: probs.argmax(1) == self.split.truth for name, probs in self.probs.items()}
        taught = {gear.name: gear for gear in self.manifest.gears}
        costs = estimated_costs(self.manifest.gears)
        gears = [
            GearReport(
                **self.split.estimate(each),
                name=name,
                shortfall=taught[name].shortfall,
                relative_time=round(costs[name] / max(*costs.values(), 1), 4),
                classes=self.by_class(each),
            )
            for name, each in right.items()
        ]
        return Report(
            **self.split.estimate(right[gears[0]["name"]]),
            gear=gears[0]["name"],
            why=why_chosen(taught[gears[0]["name"]], self.manifest),
            examples=dict(zip(self.labels, np.bincount(self.split.truth).tolist(), strict=True)),
            classes=gears[0]["classes"],
            gears=gears,
            false_alarms=self.false_alarms,
            mislabelled=self._suspects(folder),
        )

    def by_class(self, right: np.ndarray) -> dict[str, Estimate]:
        return {label: self.split.estimate(right, at) for at, label in enumerate(self.labels)}

    def _suspects(self, folder: Path) -> list[Suspect]:
        near = {gear.name for gear in self.manifest.gears if (gear.shortfall or 0) <= NEAR_THE_BEST}
        probs = np.mean([each for name, each in self.probs.items() if name in near], axis=0)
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
