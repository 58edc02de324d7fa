"""TACT's views of a resized frame. The same changes are made to every frame, so answers repeat."""

import functools
from collections.abc import Callable

import cv2
import numpy as np

from ...bundle import Size

Change = Callable[[np.ndarray], np.ndarray]

LUMA = np.array([0.114, 0.587, 0.299])  # BGR


def add_views(images: memoryview, size: Size, augment: str, even: bool = True) -> None:
    """Fill the rows of `images` after the first with changed copies of it."""
    original, *views = np.frombuffer(images, np.uint8).reshape(-1, *size, 3)
    for view, change in zip(views, changes_for(augment, len(views), even), strict=True):
        view[...] = change(original)


@functools.cache
def changes_for(augment: str, count: int, even: bool = True) -> list[Change]:
    """A few views cover a nuisance better when evenly spaced than when drawn at random."""
    if even and augment in EVEN:
        return [functools.partial(cv2.transform, m=EVEN[augment](at, count)) for at in range(count)]
    random = np.random.default_rng(0)
    return [RANDOM[augment](random) for _ in range(count)]


def _even_light(at: int, count: int) -> np.ndarray:
    """A ring of white balances, darker and brighter by turns."""
    cast = 0.5 * np.cos(2 * np.pi * (at / count + np.arange(3) / 3))
    return np.diag(np.exp(cast + (0.3 if at % 2 else -0.3)))


def _even_colour(at: int, count: int) -> np.ndarray:
    """With the original, they go once round the hues."""
    return _hue_turn(2 * np.pi * (at + 1) / (count + 1))


def _hue_turn(angle: float) -> np.ndarray:
    return cv2.Rodrigues(np.full(3, angle / np.sqrt(3)))[0]


def _light(random: np.random.Generator) -> Change:
    """Another exposure and white balance."""
    gains = np.exp(random.uniform(-0.3, 0.3) + random.uniform(-0.5, 0.5, 3))
    return lambda picture: cv2.transform(picture, np.diag(gains))


def _colour(random: np.random.Generator) -> Change:
    """Any hue, at up to three times the saturation: the range of the paper's colour jitter."""
    turn = _hue_turn(random.uniform(-np.pi, np.pi))
    grey = np.tile(LUMA, (3, 1))
    matrix = turn @ (grey + random.uniform(0, 3) * (np.eye(3) - grey))
    return lambda picture: cv2.transform(picture, matrix)


def _pose(random: np.random.Generator) -> Change:
    """Turned, magnified and moved a little."""
    angle, zoom, shift = random.uniform(-15, 15), random.uniform(1, 1.25), random.uniform(-0.08, 0.08, 2)

    def change(picture: np.ndarray) -> np.ndarray:
        height, width = picture.shape[:2]
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, zoom)
        matrix[:, 2] += shift * (width, height)
        return cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)

    return change


EVEN = {"light": _even_light, "colour": _even_colour}
RANDOM = {"light": _light, "colour": _colour, "pose": _pose}
