"""What every OOD scorer needs: a threshold, stand-ins for the unknown, and a measure of success."""

import math
from collections.abc import Iterator

import numpy as np

from ..core import GearshiftError
from ..devices.vision import Picture
from .dataset import Dataset

FALSE_ALARMS = (0.001, 0.5)
MOST_STRETCH = 1.25  # images that are all alike would make it anything
FEWEST_WITHOUT_COLOUR = 2  # examples, to show what infrared does to a class
STAND_INS = 200
STRIPS = 6  # along each side


def check_false_alarms(share: float) -> None:
    if not FALSE_ALARMS[0] <= share <= FALSE_ALARMS[1]:
        raise GearshiftError(
            f"--false-alarms is a share from {FALSE_ALARMS[0]} to {FALSE_ALARMS[1]}, not {share:g}. "
            "Write 0.05 for 5%."
        )


def threshold(known: np.ndarray, false_alarms: float) -> float:
    """The score that a fresh known image exceeds this often, on average (split conformal prediction)."""
    return float(np.quantile(known.astype(float), 1 - false_alarms, method="weibull"))


def carried_threshold(threshold: float, scores: np.ndarray, other_scores: np.ndarray) -> float:
    """The same point among other scores of the same images: as many spreads above their mean."""
    stretch = np.clip((other_scores.std() + 1e-9) / (scores.std() + 1e-9), 1 / MOST_STRETCH, MOST_STRETCH)
    return float(np.nan_to_num(other_scores.mean() + stretch * (threshold - scores.mean()), nan=threshold))


def fewest_for_threshold(false_alarms: float) -> int:
    return math.ceil(1 / false_alarms)


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    """How often an unknown image scores above a known one. Ties count half."""
    ordered = np.sort(known)
    below = np.searchsorted(ordered, unknown, "left") + np.searchsorted(ordered, unknown, "right")
    return float(below.mean() / 2 / len(known))


def stand_ins(images: Dataset) -> Iterator[Picture]:
    """Known images spoilt until they show nothing known: small patches, and shuffled tiles."""
    random = np.random.default_rng(0)
    for at, path in enumerate(images.sample(STAND_INS).paths):
        yield (_shuffled if at % 2 else _patch)(images.read(path), random)


def _patch(picture: Picture, random: np.random.Generator) -> Picture:
    side = math.ceil(min(picture.shape[:2]) * random.uniform(0.1, 0.3))
    top, left = (random.integers(length - side + 1) for length in picture.shape[:2])
    return picture[top : top + side, left : left + side]


def _shuffled(picture: Picture, random: np.random.Generator) -> Picture:
    for axis in (0, 1):
        strips = np.array_split(picture, STRIPS, axis)
        picture = np.concatenate([strips[at] for at in random.permutation(len(strips))], axis)
    return picture
