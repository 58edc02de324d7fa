"""Noticing that a live camera sends the very same picture again and again.

A sensor's noise changes even where the scene does not. But an encoder may repeat a still picture until its
next key frame, and some addresses renew theirs only now and then, so a camera's own habits count.
"""

import cv2

from .images import Picture

FROZEN_S, FROZEN_IF_CALM_S = 10.0, 60.0  # an encoder calms down before it repeats, and a freeze is sudden
SUDDEN = 0.3  # levels by which the last pictures differed, on average
LEAST_REPEATS, LEAST_CHANGES = 4, 3
MARGIN = 3  # times the longest that it has ever repeated a picture and been well
HABIT_S = 60.0  # a freeze that ends sooner may be this camera's way


class FreezeDetector:
    def __init__(self) -> None:
        self._last: Picture | None = None
        self._before: Picture | None = None  # if that lasted only one frame
        self._since = self._held_s = self._longest_s = 0.0
        self._repeats = self._changes = 0
        self._was_sudden = self._is_frozen = False

    def is_frozen(self, picture: Picture, seconds: float) -> bool:
        if self._last is not None and _are_equal(picture, self._last):
            if not self._repeats:
                self._was_sudden = _differ_clearly(picture, self._before)
            self._repeats += 1
            self._held_s = seconds - self._since
            least_s = max(FROZEN_S if self._was_sudden else FROZEN_IF_CALM_S, MARGIN * self._longest_s)
            has_evidence = self._repeats >= LEAST_REPEATS and self._changes > LEAST_CHANGES
            self._is_frozen = has_evidence and self._held_s > least_s
            return self._is_frozen
        if not self._is_frozen or self._held_s < HABIT_S:
            self._longest_s = max(self._longest_s, self._held_s)
        self._before = None if self._repeats else self._last
        self._last = picture
        self._since = seconds
        self._changes += 1
        self._repeats = 0
        self._held_s = 0.0
        self._is_frozen = False
        return False


def _differ_clearly(picture: Picture, other: Picture | None) -> bool:
    if other is None or other.shape != picture.shape:
        return False
    return cv2.norm(picture, other, cv2.NORM_L1) > SUDDEN * picture.size


def _are_equal(picture: Picture, other: Picture) -> bool:
    """One row tells most frames apart."""
    middle = len(picture) // 2
    return picture.shape == other.shape and not (
        cv2.norm(picture[middle], other[middle], cv2.NORM_INF) or cv2.norm(picture, other, cv2.NORM_INF)
    )
