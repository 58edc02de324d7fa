"""Noticing that a fixed camera was knocked, covered or put out of focus.

A frame is compared with the usual view by its edges, each scaled by those around it, so that light and
weather count for little. The usual view is a running mean, from which passing things fade.
"""

import math
from typing import Literal, NamedTuple

import cv2
import numpy as np

from .images import Picture

ViewChange = Literal["moved", "covered", "blurred"]

SIDE, TILES, GLANCE = 128, (8, 8), (32, 32)
LEARNING, MEMORY, CONFIRMING = 8, 50, 2  # in looks
LOOK_EVERY_S, JUMP_LEVELS = 1.0, 3  # and at once where the picture jumps
SWAY = 3  # cells that a camera may shift unreported, as on a pole in the wind
SAME, UNRELATED = 0.3, 0.16  # correlations with the usual view
FLAT, COVERED_SHARE = 0.35, 0.4  # of a tile's usual contrast; of the tiles
BLURRED = 0.75  # of the usual sharpness
WINDOW = cv2.sqrt(cv2.createHanningWindow((SIDE, SIDE), cv2.CV_32F))


class _Look(NamedTuple):
    edges: np.ndarray
    contrast: np.ndarray  # of each tile
    sharpness: float  # fine detail against coarse


class ViewWatch:
    """It says nothing until it has seen one view several times, which a pile of photos never shows."""

    def __init__(self) -> None:
        self.change: ViewChange | None = None
        self._usual: _Look | None = None
        self._learnt = self._suspected = 0
        self._looked, self._glance = -math.inf, None

    def see(self, picture: Picture, seconds: float) -> ViewChange | None:
        glance = cv2.resize(picture, GLANCE)
        if abs(seconds - self._looked) >= LOOK_EVERY_S or self._is_urgent(glance):
            self._looked, self._glance = seconds, glance
            self._judge(_look_at(picture))
        return self.change

    def _is_urgent(self, glance: Picture) -> bool:
        if self._learnt < LEARNING:
            return self._learnt > 0
        if self.change or self._glance is None:
            return False
        return self._suspected > 0 or cv2.norm(glance, self._glance, cv2.NORM_L1) > JUMP_LEVELS * glance.size

    def _judge(self, look: _Look) -> None:
        if not self._usual or (self._learnt < LEARNING and _correlation(look, self._usual) < SAME):
            self._usual, self._learnt = look, int(not self._usual)
        elif self._learnt >= LEARNING and (change := _change(look, self._usual)):
            self._suspected += 1
            self.change = self.change or (change if self._suspected >= CONFIRMING else None)
        else:
            self._learnt, self._suspected, self.change = self._learnt + 1, 0, None
            weight = 1 / min(self._learnt + 1, MEMORY)
            pairs = zip(self._usual, look, strict=True)
            self._usual = _Look._make(usual + (now - usual) * weight for usual, now in pairs)


def _look_at(picture: Picture) -> _Look:
    grey = cv2.cvtColor(cv2.resize(picture, (2 * SIDE, 2 * SIDE)), cv2.COLOR_BGR2GRAY)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    sharp = cv2.GaussianBlur(small, (5, 5), 0.7)
    soft = cv2.GaussianBlur(sharp, (9, 9), 1.4)
    light = cv2.blur(soft, (9, 9))
    fine, coarse = (sharp - soft) / (light + 10), abs(soft - light) / (light + 10)
    strength = abs(fine)
    edges = fine / (cv2.blur(strength, (7, 7)) + 0.004)  # which leaves noise on a blank wall small
    return _Look(edges * WINDOW, _tiles(coarse), float(strength.sum() / (coarse.sum() + 1e-6)))


def _change(look: _Look, usual: _Look) -> ViewChange | None:
    in_place, shifted = _correlation(look, usual), 0.0
    if in_place < 0.8:
        in_place, shifted = _best_correlations(look, usual)
    if shifted > max(1.25 * in_place, SAME):
        return "moved"
    if look.sharpness < BLURRED * usual.sharpness and in_place > UNRELATED:
        return "blurred"
    energy = _tiles(look.edges**2) * _tiles(usual.edges**2)
    unrelated = _tiles(look.edges * usual.edges) <= UNRELATED * np.sqrt(energy)
    if (unrelated & (look.contrast < FLAT * usual.contrast)).mean() >= COVERED_SHARE:
        return "covered"
    return "moved" if in_place < UNRELATED else None  # turned, or pointing somewhere else altogether


def _correlation(look: _Look, usual: _Look) -> float:
    return float((look.edges * usual.edges).sum()) / _lengths(look, usual)


def _best_correlations(look: _Look, usual: _Look) -> tuple[float, float]:
    """Among the shifts within the sway, and among those beyond it."""
    spectrum = cv2.mulSpectrums(cv2.dft(look.edges), cv2.dft(usual.edges), 0, conjB=True)
    by_shift = cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE) / _lengths(look, usual)
    by_shift, swaying = np.roll(by_shift, SWAY, (0, 1)), np.s_[: 2 * SWAY + 1, : 2 * SWAY + 1]
    within, by_shift[swaying] = float(by_shift[swaying].max()), 0
    return within, float(by_shift.max())


def _lengths(look: _Look, usual: _Look) -> float:
    return cv2.norm(look.edges) * cv2.norm(usual.edges) + 1e-6


def _tiles(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, TILES, interpolation=cv2.INTER_AREA)
