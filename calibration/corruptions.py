"""Known pictures as a failing camera would give them: blurred, noisy, misted or over-compressed."""

from collections.abc import Iterable, Iterator
from itertools import cycle

import cv2
import numpy as np

from ..devices.vision import Picture

SIDE = 256  # larger pictures shrink to it first, or a gear's own resize would undo the noise


def spoilt(pictures: Iterable[Picture]) -> Iterator[Picture]:
    """Each in one way, from slightly to badly."""
    random = np.random.default_rng(0)
    for picture, spoil in zip(pictures, cycle((_blurred, _noisy, _misted, _compressed))):
        if (scale := SIDE / min(picture.shape[:2])) < 1:
            picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        yield spoil(picture, random.uniform(0.2, 1), random).clip(0, 255).astype(np.uint8)


def _blurred(picture: Picture, strength: float, _: np.random.Generator) -> np.ndarray:
    side = 3 + 2 * int(strength * min(picture.shape[:2]) / 60)
    return cv2.blur(picture, (side, side))


def _noisy(picture: Picture, strength: float, random: np.random.Generator) -> np.ndarray:
    return picture + strength * random.uniform(-90, 90, picture.shape)


def _misted(picture: Picture, strength: float, random: np.random.Generator) -> np.ndarray:
    return picture + 0.8 * strength * (random.uniform(60, 240) - picture)


def _compressed(picture: Picture, strength: float, _: np.random.Generator) -> np.ndarray:
    data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, round(30 - 26 * strength)])[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
