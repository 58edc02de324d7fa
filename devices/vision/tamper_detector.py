"""Noticing that a fixed camera was knocked, covered or put out of focus.

A frame is compared with the usual view by its edges, each scaled by those around it, so that light and
weather count for little. The usual view is a running mean, from which passing things fade.

What lies in a region is meant to change, so the view is judged by what lies around the regions. Where there
is too little of that, the whole picture is the subject. One that is simply different is then another subject,
unless the camera has only ever had one view, and nothing of that is left.
"""

import math
from collections.abc import Iterable
from io import BytesIO
from typing import Literal, NamedTuple

import cv2
import numpy as np

from ...core import Box
from .geometry import cropped
from .images import Picture

ViewChange = Literal["moved", "covered", "blurred", "frozen"]

SIDE = 128
TILES = (8, 8)
THUMBNAIL = (32, 32)
LEARNING, MEMORY, CONFIRMING = 8, 50, 2  # in samples
STEADY_S = 2.0  # for which a camera without regions must keep still to have a view
FIXED_S = 15.0  # for which it must show one subject and no other to count as watching just that
MOST_VIEWS = 4
SAMPLE_EVERY_S = 1.0
JUMP_LEVELS = 3  # a picture that changes by more is sampled at once
SWAY = 3  # cells that a camera may shift unreported, as on a pole in the wind
SAME, TURNED, UNRELATED = 0.3, 0.25, 0.16  # correlations with the usual view
PLAIN = 0.25  # the strength of edges that are only noise
FLAT = 0.35  # of a tile's usual contrast
BLURRED = 0.8  # of the usual sharpness
LITTLE, SOME, NEARLY_ALL = 0.2, 0.4, 0.8  # shares of the picture
LEAST_AROUND = 0.25  # of the picture, outside the regions
TURNS = (*range(-45, 46, 2), 90, 180, 270)  # degrees that are tried before a picture counts as another scene
WINDOW = cv2.sqrt(cv2.createHanningWindow((SIDE, SIDE), cv2.CV_32F))


class _Features(NamedTuple):
    edges: np.ndarray
    contrast: np.ndarray  # of each tile
    detail: np.ndarray  # likewise, but finer
    aspect: np.ndarray  # the picture's width over its height


class TamperDetector:
    """It says nothing until it has seen one view several times, which a pile of photos never shows."""

    def __init__(self) -> None:
        self.change: ViewChange | None = None
        self.revision = 0  # rises with all that is worth storing at once
        self._views: list[_Features] = []  # the last that was seen first
        self._is_settled = False  # on the first of them
        self._is_fixed = False
        self._other_since: float | None = None  # when what may be another subject came
        self._new: _Features | None = None  # a view that is being learnt
        self._samples = self._suspicions = 0
        self._since = 0.0
        self._sampled = -math.inf
        self._thumbnail = None
        self._is_accepted = self._was_accepted = False  # until the next frame; until that view is learnt

    @property
    def has_a_view(self) -> bool:
        return bool(self._views)

    @property
    def is_in_doubt(self) -> bool:
        """The view is lost, or the next frame may show that it is."""
        return bool(self.change or self._suspicions)

    def see(self, picture: Picture, seconds: float, regions: Iterable[Box] = ()) -> ViewChange | None:
        thumbnail = cv2.resize(picture, THUMBNAIL)
        if self._is_accepted:
            self._is_accepted = False
            if self.change:
                self._was_accepted = True
                self._unsettle()
        if abs(seconds - self._sampled) >= SAMPLE_EVERY_S or self._is_urgent(thumbnail):
            self._sampled = seconds
            self._thumbnail = thumbnail
            self._judge(_features_of(picture), _around(regions, picture.shape))
        return self.change

    def accept(self) -> None:
        """From any thread: if the view is lost, what the camera shows now is a usual view too."""
        self._is_accepted = True

    def to_bytes(self) -> bytes:
        parts = zip(_Features._fields, zip(*self._views, strict=True), strict=False)
        arrays = {name: np.array(part, np.float16) for name, part in parts}
        state = {"change": self.change or "", "is_settled": self._is_settled, "is_fixed": self._is_fixed}
        np.savez(file := BytesIO(), **state, **arrays)  # pyright: ignore
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "TamperDetector":
        detector = cls()
        stored = np.load(BytesIO(data))
        parts = (stored[name].astype(np.float32) for name in _Features._fields)
        detector._views = [*map(_Features._make, zip(*parts, strict=True))]
        detector._is_settled = bool(stored["is_settled"])
        detector._samples = MEMORY
        detector._is_fixed = bool(stored["is_fixed"])
        detector._was_accepted = not detector._is_settled
        detector.change = stored["change"].item() or None
        return detector

    def _is_urgent(self, thumbnail: Picture) -> bool:
        if self._new and 0 < self._samples < LEARNING:
            return True
        if self.change or self._thumbnail is None or not self._views:
            return False
        return (
            self._suspicions > 0
            or cv2.norm(thumbnail, self._thumbnail, cv2.NORM_L1) > JUMP_LEVELS * thumbnail.size
        )

    def _judge(self, sample: _Features, around: np.ndarray | None) -> None:
        verdicts = []
        for at, view in enumerate(self._views):
            verdicts.append(_verdict(sample, view, around))
            if verdicts[-1] is None:
                return self._settle_on(self._views.pop(at), sample)
        if not self._is_settled:
            return self._learn(sample, STEADY_S if around is None else 0)
        verdict = verdicts[0]
        if verdict == "other" and self.change in (None, "covered"):
            if not (_is_gone if self._is_fixed else _is_turned)(sample, self._views[0]):
                return self._wait_for_the_subject()
            verdict = "moved"
        self._suspicions += 1
        if verdict != "other" and self.change not in (verdict, "moved") and self._suspicions >= CONFIRMING:
            self.change = verdict
            self.revision += 1

    def _wait_for_the_subject(self) -> None:
        """Only a lasting picture is a subject, as a hand precedes a cover. A "cover" may be a subject."""
        since = self._other_since = self._sampled if self._other_since is None else self._other_since
        if not self._is_fixed and (self.change or abs(self._sampled - since) >= STEADY_S):
            self._unsettle()
        elif not self.change:
            self._suspicions = 0

    def _learn(self, sample: _Features, steady_s: float) -> None:
        if not self._new or _correlation(sample.edges, self._new.edges) < SAME:
            self._samples = int(not self._new)
            self._new = sample
            self._since = self._sampled
        elif self._samples + 1 < LEARNING or abs(self._sampled - self._since) < steady_s:
            self._new = self._blended(self._new, sample)
        else:
            self._settle_on(self._new, sample)

    def _settle_on(self, view: _Features, sample: _Features) -> None:
        self.revision += bool(self.change) or not self._is_settled or self._was_accepted
        self._was_accepted = False
        self._samples = max(self._samples, LEARNING)
        self._views = [self._blended(view, sample), *self._views][:MOST_VIEWS]
        self._is_settled = True
        self._new = None
        self._suspicions = 0
        self.change = None
        self._other_since = None
        if not self._is_fixed and len(self._views) == 1 and abs(self._sampled - self._since) >= FIXED_S:
            self._is_fixed = True
            self.revision += 1

    def _unsettle(self) -> None:
        self.revision += bool(self.change)
        self._is_settled = False
        self._new = None
        self._suspicions = 0
        self.change = None
        self._sampled = -math.inf

    def _blended(self, view: _Features, sample: _Features) -> _Features:
        self._samples += 1
        weight = 1 / min(self._samples + 1, MEMORY)
        return _Features._make(
            usual + (now - usual) * weight for usual, now in zip(view, sample, strict=True)
        )


def _features_of(picture: Picture) -> _Features:
    grey = cv2.cvtColor(cv2.resize(picture, (2 * SIDE, 2 * SIDE)), cv2.COLOR_BGR2GRAY).astype(np.float32)
    sharp = cv2.GaussianBlur(cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA), (5, 5), 0.7)
    soft = cv2.GaussianBlur(sharp, (9, 9), 1.4)
    light = cv2.blur(soft, (9, 9))
    fine = (sharp - soft) / (light + 10)
    coarse = abs(soft - light) / (light + 10)
    strength = abs(fine)
    edges = fine / (cv2.blur(strength, (7, 7)) + 0.004)  # which leaves noise on a blank wall small
    aspect = np.array(picture.shape[1] / picture.shape[0])
    return _Features(edges * WINDOW, _tiles(coarse), _tiles(strength), aspect)


def _around(regions: Iterable[Box], shape: tuple[int, ...]) -> np.ndarray | None:
    """1 outside the regions, and 0 within. None where the whole picture is the subject."""
    mask = np.ones((SIDE, SIDE), np.float32)
    for box in regions:
        cropped(mask, box.in_pixels(mask.shape, shape))[...] = 0
    return mask if LEAST_AROUND <= mask.mean() < 1 else None


def _verdict(
    sample: _Features, usual: _Features, around: np.ndarray | None
) -> ViewChange | Literal["other"] | None:
    mask = np.ones_like(WINDOW) if around is None else around
    edges = sample.edges * mask
    usual_edges = usual.edges * mask
    weights = _tiles(mask)

    def share(tiles: np.ndarray) -> float:
        return float(np.average(tiles, weights=weights))

    in_place = _correlation(edges, usual_edges)
    if in_place < 0.8:
        in_place, shifted, shift = _best_correlations(edges, usual_edges)
        if shifted > max(1.25 * in_place, SAME):
            is_moved = around is not None or share(_matching(edges, usual_edges, shift)) >= SOME
            return "moved" if is_moved else "other"
    related = _tile_correlations(edges, usual_edges) > UNRELATED
    softer = sample.detail * usual.contrast < BLURRED * usual.detail * sample.contrast
    if in_place > UNRELATED and share(softer & related) >= max(SOME, share(related) / 2):
        return "blurred"
    hidden = share(~related & (sample.contrast < FLAT * usual.contrast))
    if hidden >= SOME and (around is not None or hidden + share(related) >= NEARLY_ALL):
        return "covered"
    if in_place >= UNRELATED:
        return None
    return "other" if around is None else "moved"


def _is_gone(sample: _Features, usual: _Features) -> bool:
    """A view of something plain, such as an empty tray, has nothing that could be left."""
    has_edges = _tiles(abs(usual.edges)) > PLAIN * _tiles(WINDOW)
    is_left = _matching(sample.edges, usual.edges, (0, 0))
    return bool(has_edges.mean() >= SOME and is_left[has_edges].mean() < LITTLE)


def _is_turned(sample: _Features, usual: _Features) -> bool:
    def turned(degrees: int) -> np.ndarray:
        matrix = cv2.getRotationMatrix2D((0, 0), degrees, 1)
        matrix[0, 1] /= usual.aspect
        matrix[1, 0] *= usual.aspect
        matrix[:, 2] = SIDE / 2 * (1 - matrix[:, :2].sum(1))
        return cv2.warpAffine(usual.edges, matrix, (SIDE, SIDE))

    for edges in map(turned, TURNS):
        in_place, shifted, shift = _best_correlations(sample.edges, edges)
        shift = shift if shifted > in_place else (0, 0)
        if max(in_place, shifted) > TURNED and _matching(sample.edges, edges, shift).mean() >= SOME:
            return True
    return False


def _matching(edges: np.ndarray, usual: np.ndarray, shift: tuple[int, int]) -> np.ndarray:
    """Which tiles match after a shift. Where they are few, only the subject has moved."""
    return _tile_correlations(edges, np.roll(usual, shift, (0, 1))) > TURNED


def _correlation(edges: np.ndarray, usual: np.ndarray) -> float:
    return float((edges * usual).sum()) / _lengths(edges, usual)


def _tile_correlations(edges: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return _tiles(edges * usual) / np.sqrt(_tiles(edges**2) * _tiles(usual**2) + 1e-12)


def _best_correlations(edges: np.ndarray, usual: np.ndarray) -> tuple[float, float, tuple[int, int]]:
    """The best correlation within the sway, the best beyond it, and the shift that gives the latter."""
    spectrum = cv2.mulSpectrums(cv2.dft(edges), cv2.dft(usual), 0, conjB=True)
    by_shift = cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE) / _lengths(edges, usual)
    by_shift = np.roll(by_shift, SWAY, (0, 1))
    swaying = np.s_[: 2 * SWAY + 1, : 2 * SWAY + 1]
    within = float(by_shift[swaying].max())
    by_shift[swaying] = 0
    down, across = divmod(int(by_shift.argmax()), SIDE)
    return within, float(by_shift.max()), (down - SWAY, across - SWAY)


def _lengths(edges: np.ndarray, usual: np.ndarray) -> float:
    return cv2.norm(edges) * cv2.norm(usual) + 1e-6


def _tiles(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, TILES, interpolation=cv2.INTER_AREA)
