"""Finding what differs from a fixed camera's background, with no model.

Pictures are compared as logarithms, in which a change of light adds the same to all that it falls on.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ...core import Box
from ..tracking import LEAST_SCORE
from .images import Picture
from .tracker import Detection

SIDE = 320
LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + 24)  # the offset keeps the noise of dark parts down
CHANGED = 0.12
RESTLESS = 4  # times its usual change, by which a pixel must change
LEAST_AREA = 0.0006  # of the picture
MOST_OBJECTS = 64
# Seconds to become background: elsewhere, and under a track.
BACKGROUND_S, STOPPED_S = 8.0, 120.0
PASSING_S = 5.0  # for which an object leaves no mark, or one after another would stain a belt
LEAST_BARE = 0.05  # of the picture, to judge the light by
# What light cannot do to a surface:
TINTED = 0.14  # change one colour much more than another,
RETEXTURED = 0.05  # change its pattern,
DARKEST = 0.95  # or, by day, darken it this much.
OWN_SHARE = 0.3  # of a blob's inside, that must show one of those
PATTERNED = 0.012  # a background whose pattern would be missed if it were covered
SHARP = 0.25  # of a blob's change, that its outline makes in one step
GHOST = 2  # times as clear in the background, an outline is of something that has left
NEW_SHARE = 0.25  # of a blob, for it to start a track

SPECK, GAP, SWAY = (np.ones((side, side), np.uint8) for side in (3, 5, 17))


class MovingObjects:
    def __init__(self) -> None:
        self._start_from(np.empty((0, 0, 3), np.float32))
        self._clock = 0.0

    def find(self, picture: Picture, clock: float, tracked: Sequence[Box]) -> list[Detection]:
        """The background is slow to take in what is `tracked`."""
        rows, columns = picture.shape[:2]
        scale = min(SIDE / max(rows, columns), 1)
        double = cv2.resize(picture, [2 * max(round(scale * side), 1) for side in (columns, rows)])
        small = cv2.LUT(cv2.resize(double, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), LOGARITHMS)
        if small.shape != self._background.shape:
            self._start_from(small)
        self._follow_the_light(small)
        self._heal(small)
        change = _change(small, self._background)
        limit = np.maximum(RESTLESS * self._unrest, CHANGED)
        found = self._objects(small, small - self._background, (change > limit).astype(np.uint8))

        seconds = abs(clock - self._clock)
        self._clock = clock
        rate = np.full_like(change, 1 - math.exp(-seconds / BACKGROUND_S))
        for box in tracked:
            x, y, width, height = (scale * each for each in box)
            reach = max(width, height) / 2  # it has moved since
            top, left = (max(int(each - reach), 0) for each in (y, x))
            rate[top : int(y + height + reach), left : int(x + width + reach)] *= BACKGROUND_S / STOPPED_S
        # While nothing at all moves, as on a belt that has stopped, its objects stay objects.
        is_moving = (_change(small, self._last) > limit).mean() > LEAST_AREA
        self._last = small
        self._covered_s = (self._covered_s + (seconds if is_moving else 1e-6)) * (change > limit)
        for x, y, width, height in (each.box for each in found if each.score > LEAST_SCORE):
            own = np.s_[y : y + height, x : x + width]
            is_fading = (self._covered_s[own] > PASSING_S) & is_moving
            rate[own] *= is_fading
            is_new = is_fading & ~self._is_stained[own]
            self._hidden[own][is_new] = self._background[own][is_new]
            self._is_stained[own] |= is_fading
        self._background += rate[..., None] * (small - self._background)
        self._unrest += rate * (np.minimum(change, limit) - self._unrest)
        return [each._replace(box=each.box.in_pixels((rows, columns), small.shape)) for each in found]

    def _start_from(self, small: np.ndarray) -> None:
        self._last = small
        self._background = small.copy()
        self._hidden = small.copy()
        self._is_stained = np.zeros(small.shape[:2], bool)
        self._unrest = np.zeros(small.shape[:2], np.float32)
        self._covered_s = np.zeros(small.shape[:2], np.float32)

    def _follow_the_light(self, small: np.ndarray) -> None:
        is_bare = self._covered_s[::8, ::8] == 0  # since parts may cover most of a belt
        is_bare |= is_bare.mean() < LEAST_BARE
        light = np.array([*np.median((small[::8, ::8] - self._background[::8, ::8])[is_bare], 0), 0], float)
        self._background = cv2.add(self._background, light)
        self._hidden = cv2.add(self._hidden, light)

    def _heal(self, small: np.ndarray) -> None:
        """Where an object that had faded into the background has gone, what it hid is back at once."""
        if self._is_stained.any():
            is_back = self._is_stained & (_change(small, self._hidden) < CHANGED)
            self._background[is_back] = self._hidden[is_back]
            self._unrest[is_back] = 0
            self._is_stained &= ~is_back

    def _objects(self, small: np.ndarray, difference: np.ndarray, changed: np.ndarray) -> list[Detection]:
        changed = cv2.morphologyEx(cv2.morphologyEx(changed, cv2.MORPH_OPEN, SPECK), cv2.MORPH_CLOSE, GAP)
        outlines, _ = cv2.findContours(changed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        found = []
        if not outlines:
            return found
        is_new = _is_new(small, self._background)
        is_gone = _is_new(self._background, small)
        for outline in sorted(outlines, key=cv2.contourArea, reverse=True)[:MOST_OBJECTS]:
            if cv2.contourArea(outline) < LEAST_AREA * changed.size:
                break
            x, y, width, height = cv2.boundingRect(outline)
            around = np.s_[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2]
            blob = cv2.drawContours(np.zeros_like(changed), [outline], 0, (1,), cv2.FILLED)[around]
            background = self._background[around]
            rim = cv2.morphologyEx(blob, cv2.MORPH_GRADIENT, SPECK) > 0
            is_ghost = (
                rim.any() and _edges(background)[rim].mean() > GHOST * _edges(small[around])[rim].mean()
            )
            if is_ghost and is_gone[around][blob > 0].mean() > NEW_SHARE:
                covered = cv2.dilate(blob, SPECK) > 0
                background[covered] = small[around][covered]
            elif not (is_ghost or _is_light(difference[around], background, blob, rim)):
                is_sure = is_new[around][blob > 0].mean() > NEW_SHARE
                found.append(Detection(Box(x, y, width, height), 1.0 if is_sure else LEAST_SCORE, 0))
        return found


def _change(small: np.ndarray, other: np.ndarray) -> np.ndarray:
    blue, green, red = cv2.split(cv2.absdiff(small, other))
    return np.maximum(np.maximum(blue, green), red)


def _is_new(small: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Which pixels have a colour that the background lacks near them. What sways brings none."""
    beyond = np.maximum(small - cv2.dilate(background, SWAY), cv2.erode(background, SWAY) - small)
    return np.maximum.reduce(cv2.split(beyond)) > CHANGED


def _edges(logarithms: np.ndarray) -> np.ndarray:
    """How much each pixel's neighbours differ."""
    return cv2.morphologyEx(np.ascontiguousarray(logarithms), cv2.MORPH_GRADIENT, SPECK).max(2) / 2


def _is_light(difference: np.ndarray, background: np.ndarray, blob: np.ndarray, rim: np.ndarray) -> bool:
    """Or a shadow. On a plain surface, only a soft outline tells those from a plain object."""
    inside = cv2.erode(blob, GAP) > 0
    if not (inside.any() and rim.any()):
        return not rim.any()
    edges = _edges(difference)
    values = difference[inside]
    is_own = (np.ptp(values, 1) > TINTED) | (edges[inside] > RETEXTURED) | (values.max(1) < -DARKEST)
    if is_own.mean() > OWN_SHARE:
        return False
    pattern = np.median(_edges(background)[inside])
    shows_through = pattern > PATTERNED and np.median(edges[inside]) < 0.7 * pattern
    return bool(shows_through or edges[rim].mean() < SHARP * np.abs(values).mean())
