"""How a camera finds and follows objects. It needs no OpenCV."""

import math
from dataclasses import dataclass
from numbers import Real

from ..core import GearshiftError
from .shapes import NO_SHAPES, Shapes

MOTION = "motion"  # stands for a detector, and is the label of what it finds
SURE_SCORE = 0.5  # of a box that starts a track, by default
LEAST_SCORE = 0.1  # of a box that keeps one alive


@dataclass(frozen=True)
class Tracking:
    detector: str | None = None  # a model's name or a bundle's path, or MOTION; None is the plain bundle
    labels: tuple[str, ...] = ()  # that are wanted; none means all
    score: float = SURE_SCORE
    fps: float | None = None  # the most that the detector runs at
    shapes: Shapes = NO_SHAPES
    classifies: bool = False  # the camera's model gives each track its label

    def __post_init__(self) -> None:
        if not (isinstance(self.score, Real) and LEAST_SCORE <= self.score <= 1):
            raise GearshiftError(f"--detect-score is from {LEAST_SCORE} to 1, not {self.score!r}.")
        if self.fps is not None and not (isinstance(self.fps, Real) and 0 < self.fps < math.inf):
            raise GearshiftError(f"--detect-fps must be a number above zero, not {self.fps!r}.")
