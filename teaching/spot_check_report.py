"""How right a model was on the spot checks that have a label.

Each answer was given when its crop was new, so no version is scored on a picture that it learnt from.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, TypedDict

from msgspec import structs
from scipy.special import betaincinv

from ..calibration.dataset import class_folders
from ..core import UNLABELLED, GearshiftError, StrPath, label_of_folder, plain
from ..service.local_time import local
from ..service.spot_check import Said, SpotCheck, read_spot_check, spot_checks_in
from .examples import renamed_classes

TAIL = 0.025  # a range holds the truth at least 19 times in 20


class Accuracy(TypedDict):
    checked: int
    accuracy: float
    range: list[float]
    in_words: str
    unknown: int  # whose nearest class is what counts as their answer


class Period(Accuracy):
    period: str  # its Monday
    version: str


class SpotCheckReport(TypedDict):
    waiting: int
    periods: list[Period]  # the oldest first


class Checked(NamedTuple):
    check: SpotCheck
    label: str
    path: Path


def spot_checks(folder: StrPath) -> SpotCheckReport:
    """The accuracy of each week and version, from the spot checks that were moved to a label's folder."""
    root = Path(folder)
    if not spot_checks_in(root):
        raise GearshiftError(f"There are no spot checks in {root}. `run --spot-checks` sets some aside.")
    if (inner := next(root.glob(f"*/{UNLABELLED}"), None)) and not (root / UNLABELLED).exists():
        raise GearshiftError(f"Each model has a folder of its own. Name one, such as {inner.parent}.")
    return SpotCheckReport(waiting=len(spot_checks_in(root / UNLABELLED)), periods=periods_in(root))


def periods_in(examples: Path) -> list[Period]:
    weeks = defaultdict[tuple[str, str], list[Checked]](list)
    for each in sorted(labelled(examples, "spot"), key=lambda each: each.check.time):
        day = local(each.check.time).date()
        weeks[(day - timedelta(day.weekday())).isoformat(), each.check.said.version].append(each)
    return [Period(period=week, version=version, **_accuracy(own)) for (week, version), own in weeks.items()]


def labelled(examples: Path, reason: str) -> list[Checked]:
    """Labels are plain, and a class that has been renamed since goes by its new name."""
    classes = {plain(label_of_folder(folder)) for folder in _class_folders(examples)}
    renamed = {old: new for old, new in renamed_classes(examples).items() if old not in classes}

    def today(answer: Said) -> Said:
        return structs.replace(answer, label=renamed.get(plain(answer.label), plain(answer.label)))

    def renewed(check: SpotCheck) -> SpotCheck:
        return structs.replace(check, said=today(check.said), shadow=check.shadow and today(check.shadow))

    return [each._replace(check=renewed(each.check)) for each in _labelled(examples, reason)]


def exact_range(right: int, count: int) -> tuple[float, float]:
    """Clopper and Pearson's, which keeps its promise on ten labels too."""
    low = float(betaincinv(right, count - right + 1, TAIL)) if right else 0.0
    high = float(betaincinv(right + 1, count - right, 1 - TAIL)) if right < count else 1.0
    return low, high


def _labelled(examples: Path, reason: str) -> Iterator[Checked]:
    for folder in _class_folders(examples):
        for path in folder.rglob(f"*_{reason}_*.jpg"):
            if check := read_spot_check(path):
                yield Checked(check, plain(label_of_folder(folder)), path)


def _class_folders(examples: Path) -> list[Path]:
    return class_folders(examples) if examples.is_dir() else []


def _accuracy(checked: Sequence[Checked]) -> Accuracy:
    count = len(checked)
    right = sum(each.check.said.label == each.label for each in checked)
    low, high = exact_range(right, count)
    return Accuracy(
        checked=count,
        accuracy=round(right / count, 4),
        range=[round(low, 4), round(high, 4)],
        in_words=f"{right / count:.0%} ({math.floor(100 * low)} to {math.ceil(100 * high)})",
        unknown=sum(each.check.said.is_unknown for each in checked),
    )
