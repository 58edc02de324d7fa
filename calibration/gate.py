"""Whether a lower-precision copy of a gear keeps its original's answers."""

from dataclasses import dataclass

import numpy as np

from ..bundle import Figures, Gear
from ..core import GearshiftError, log
from .scores import accuracy_drop, answers_of, as_two_classes, share

LEAST_AGREEMENT = 90  # per cent
MOST_FEATURE_ERROR = 0.25
AGREEMENT_FOR_A_POINT = 5  # most changed answers were wrong before too, so they cost no accuracy


@dataclass(frozen=True)
class Gate:
    max_drop: float
    multi_label: bool = False

    def __post_init__(self) -> None:
        if not self.max_drop >= 0:
            raise GearshiftError(f"--max-drop is in points of accuracy, from 0 up, not {self.max_drop}.")

    def by_features(self, what: str, before: np.ndarray, after: np.ndarray) -> Figures | None:
        """For the copy of a gear that has no head yet. `teach` will measure its answers."""
        error = feature_error(after, before)
        if error > MOST_FEATURE_ERROR:
            log.warning("Left out %s: its features are %.0f%% from FP32's.", what, 100 * error)
            return None
        log.info("Added %s: its features are within %.0f%% of FP32's", what, 100 * error)
        return Figures(None, None, None)

    @property
    def least_agreement(self) -> float:
        return float(np.clip(100 - AGREEMENT_FOR_A_POINT * self.max_drop, 0, LEAST_AGREEMENT))

    def passes_by_boxes(self, what: str, alike: float, boxes: int) -> bool:
        """For a detector's copy, where it and its original agree on the share `alike` of their boxes."""
        found = f"it and FP32 agree on {alike:.1%} of their {boxes:,} sure boxes"
        if round(100 * alike, 6) < self.least_agreement:
            message = "Left out %s: %s. --max-drop %g asks for %g%%."
            log.warning(message, what, found, self.max_drop, self.least_agreement)
            return False
        log.info("Added %s: %s", what, found)
        return True

    def figures(
        self, what: str, original: Gear, before: np.ndarray, after: np.ndarray, truth: np.ndarray | None
    ) -> Figures | None:
        """None if the copy fails. Its accuracy is its original's less any drop, as a gain is only luck."""
        pair = (as_two_classes(before), as_two_classes(after)) if self.multi_label else (before, after)
        drop = accuracy_drop(*pair, truth)
        alike = share(answers_of(after, self.multi_label) == answers_of(before, self.multi_label))
        moved = 0 - round(100 * drop, 1)  # never -0.0
        found = f"{alike:.1%} of its answers are FP32's, and accuracy moves {moved:+.1f} points"
        least_agreement = self.least_agreement
        if round(100 * drop, 6) > self.max_drop or round(100 * alike, 6) < least_agreement:
            message = "Left out %s: on %d images, %s. --max-drop %g asks for %g%%, and allows -%g."
            log.warning(message, what, len(after), found, self.max_drop, least_agreement, self.max_drop)
            return None
        log.info("Added %s: on %d images, %s", what, len(after), found)
        accuracy, agreement = (
            None if each is None else share(each - max(drop, 0))
            for each in (original.accuracy, original.agreement)
        )
        return Figures(accuracy, agreement, alike)


def feature_error(features: np.ndarray, wanted: np.ndarray) -> float:
    """Beside their length. It judges the copy of a gear that has no answers of its own yet."""
    return float(
        np.nan_to_num(np.linalg.norm(features - wanted) / (np.linalg.norm(wanted) + 1e-20), nan=np.inf)
    )
