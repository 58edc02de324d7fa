"""Finding turned, mirrored and brightened copies of one photo, as augmented data sets have.

A picture's detail is unrolled around its middle, where a turn is a shift and a mirror a reversal. Pictures
that match as they lie must do so almost exactly, since all those of a fixed camera are alike.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..devices.vision import Picture, in_cells

SIDE = 48
RINGS = 12
ANGLES = 64
SAME_PHOTO = 0.7  # a correlation
BY_TURNING = 0.15  # how much of that correlation the turn must bring
AS_IT_LIES = 0.98
SAME_HUE = 0.015
LEAST_DETAIL = 0.25  # of a picture
NEIGHBOURS = 8
AT_ONCE = 256
EXPORTED = ".rf."  # in a name from Roboflow, after that of the photo


class Rings(NamedTuple):
    detail: np.ndarray  # [ANGLES, RINGS], of length 1
    hue: np.ndarray  # each channel's share of the light


def rings_of(picture: Picture) -> Rings:
    small = in_cells(picture, SIDE)
    grey = cv2.GaussianBlur(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY).astype(np.float32), (0, 0), 0.8)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 2.5)
    detail *= (abs(detail) > 0.5).mean() > LEAST_DETAIL  # a few marks on a plain ground match by chance
    even = detail / (cv2.blur(abs(detail), (9, 9)) + 1)
    middle = (SIDE - 1) / 2
    rings = cv2.warpPolar(even, (RINGS, ANGLES), (middle, middle), 0.44 * SIDE, cv2.INTER_LINEAR)
    rings = (rings - rings.mean(0)) * np.sqrt(np.arange(RINGS))  # outer ones hold more of the picture
    light = small.mean((0, 1)) + 1
    return Rings((rings / (np.linalg.norm(rings) + 1e-6)).astype(np.float16), light / light.sum())


def originals_among(paths: Sequence[Path], rings: Sequence[Rings]) -> list[int]:
    """For each picture of one class, the place of the first that shows the same photo."""
    places = np.arange(len(paths))
    firsts = places.copy()
    for one, other in (*_named_alike(paths), *_matching(rings)):
        earlier, later = sorted((firsts[one], firsts[other]))
        if earlier != later:
            firsts[firsts == later] = earlier
    sizes = np.bincount(firsts)[firsts]  # parts that lie at any angle all match, and are no copies
    return np.where(2 * sizes <= len(paths), firsts, places).tolist()


def _named_alike(paths: Sequence[Path]) -> Iterator[tuple[int, int]]:
    seen: dict[str, int] = {}
    for at, path in enumerate(paths):
        if EXPORTED in path.name:
            yield seen.setdefault(path.name.partition(EXPORTED)[0], at), at


def _matching(rings: Sequence[Rings]) -> Iterator[tuple[int, int]]:
    """No turn changes a spectrum's magnitudes, so those pick the few pairs that are worth a comparison."""
    details, hues = (np.array(part, np.float32) for part in zip(*rings, strict=True))
    spectra = np.fft.rfft(details, axis=1).astype(np.complex64)
    magnitudes = abs(spectra).reshape(len(rings), -1)
    magnitudes /= np.linalg.norm(magnitudes, axis=1, keepdims=True) + 1e-9
    count = min(NEIGHBOURS + 1, len(rings))
    for start in range(0, len(rings), AT_ONCE):
        rows = slice(start, start + AT_ONCE)
        nearest = np.argpartition(-magnitudes[rows] @ magnitudes.T, count - 1)[:, :count]
        turned, mirrored = (
            2 * np.fft.irfft(np.einsum("iar,ijar->ija", own, spectra[nearest]), 2 * ANGLES)
            for own in (spectra[rows].conj(), spectra[rows])
        )
        best = np.maximum(turned.max(2), mirrored.max(2))
        in_place = turned[..., 0]
        are_brightened = (in_place > AS_IT_LIES) & (abs(hues[rows, None] - hues[nearest]).max(2) < SAME_HUE)
        are_copies = are_brightened | (best > np.maximum(SAME_PHOTO, in_place + BY_TURNING))
        for row, column in np.argwhere(are_copies):
            yield start + int(row), int(nearest[row, column])
