"""Five simulated ways in which the car park's camera changes for good."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from parking import SIDE

from gearshift.devices.vision import Picture

HALF_A_BAY = 15  # pixels

Change = Callable[[Picture], Picture]


def unchanged(picture: Picture) -> Picture:
    return picture


def dusk(picture: Picture) -> Picture:
    """A quarter of the light, bluer, and with the sensor's noise."""
    return _with_noise(picture * np.array([0.3, 0.24, 0.2]), 4)


def fog(picture: Picture) -> Picture:
    return _with_noise(0.3 * cv2.GaussianBlur(picture, (0, 0), 0.8) + 0.7 * 200, 3)


def dirty_lens(picture: Picture) -> Picture:
    smears = _smears()
    smeared = 0.6 * cv2.GaussianBlur(picture, (0, 0), 3) + 0.4 * np.array([70, 90, 110])
    return _with_noise((1 - smears) * picture + smears * smeared, 1)


def colour_cast(picture: Picture) -> Picture:
    """Magenta, as when an infrared filter sticks."""
    return _with_noise(picture * np.array([1.15, 0.6, 1.3]), 1)


def shift(picture: Picture) -> Picture:
    matrix = np.array([[1.0, 0, HALF_A_BAY], [0, 1, 0]])
    return cv2.warpAffine(picture, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)


CHANGES: list[Change] = [dusk, fog, dirty_lens, colour_cast, shift]


@cache
def _smears() -> np.ndarray:
    blotches = cv2.resize(
        np.random.default_rng(0).random((9, 9)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC
    )
    return (4 * (blotches - 0.3)).clip(0, 1)[..., None]


def _with_noise(picture: np.ndarray, levels: float) -> Picture:
    noise = np.random.default_rng(int(picture.sum())).normal(0, levels, picture.shape)
    return (picture + noise).clip(0, 255).astype(np.uint8)
