"""What `teach` says of an inspector."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ..bundle import ANOMALY, Gear
from ..calibration.cross_validation import Example, likely_range
from ..core import printable

UNKNOWN = "Misses are unknown, as there is no picture of a faulty part. Put a few in the class 'anomaly'."


class Trial(NamedTuple):
    """One gear's scores for parts that its bank had not seen, as shares of its threshold."""

    gear: Gear
    good: np.ndarray
    faulty: np.ndarray

    @property
    def missed(self) -> int:
        return int((self.faulty <= 1).sum())

    def agreement(self, other: "Trial") -> float:
        own, theirs = (np.concatenate([each.good, each.faulty]) > 1 for each in (self, other))
        return float((own == theirs).mean())


class Misses(TypedDict):
    faulty: int
    missed: int
    range: list[float]  # of the share of fresh faulty parts that it will miss


class GearVerdicts(TypedDict):
    name: str
    is_used: bool  # the governor may shift to it
    agreement: float  # of its verdicts with the best gear's
    missed: int | None


class Scored(TypedDict):
    file: str
    label: str
    is_faulty: bool
    score: float  # above 1 is a reject


class InspectorReport(TypedDict):
    gear: str
    examples: dict[str, int]  # by label
    held_back: int
    false_alarms: float
    misses: Misses | None
    in_words: str
    gears: list[GearVerdicts]
    scores: list[Scored]


def report_of(
    folder: Path,
    good: Sequence[Example],
    faulty: Sequence[Example],
    trials: Sequence[Trial],
    trusted: Collection[str],
    false_alarms: float,
) -> InspectorReport:
    best = trials[0]
    misses = None
    words = UNKNOWN
    if faulty:
        low, high = likely_range(best.missed, len(faulty))
        misses = Misses(faulty=len(faulty), missed=best.missed, range=[low, high])
        words = (
            f"It misses {best.missed} of the {len(faulty)} faulty parts, so of others like them "
            f"{math.floor(100 * low)} to {math.ceil(100 * high)} in 100."
        )
    expected = max(false_alarms, 1 / (len(good) + 1))  # the strangest of so few sets the threshold
    return InspectorReport(
        gear=best.gear.name,
        examples={good[0].label: len(good)} | ({ANOMALY: len(faulty)} if faulty else {}),
        held_back=len(good),
        false_alarms=false_alarms,
        misses=misses,
        in_words=f"It rejects about {100 * expected:.0f} in 100 good parts. {words}",
        gears=[
            GearVerdicts(
                name=trial.gear.name,
                is_used=trial.gear.name in trusted,
                agreement=round(trial.agreement(best), 4),
                missed=trial.missed if faulty else None,
            )
            for trial in trials
        ],
        scores=[
            Scored(
                file=printable(each.path.relative_to(folder).as_posix()),
                label=each.label,
                is_faulty=at >= len(good),
                score=round(float(score), 4),
            )
            for at, (each, score) in enumerate(zip([*good, *faulty], [*best.good, *best.faulty], strict=True))
        ],
    )
