"""Where white lies in a 16-bit file. A machine-vision camera fills only 10, 12 or 14 of the bits."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

FULL = 65535
WHITES, SELDOM_WHITES = (4095, 16383, FULL), (255, 1023)  # the last only where a highlight shows them
SUFFIXES = (".pgm", ".png", ".ppm", ".tif", ".tiff")  # other formats say where white is
BITS_PER_SAMPLE = 258  # in TIFF
MOST_PIXELS = 40_000_000  # beyond any such camera


class Scale:
    """One for all the files of a source, so that a dark picture stays darker than a bright one."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    @cached_property
    def white(self) -> int:
        """Asked only once a 16-bit file is met, since it reads them all."""
        brightest = 0
        for path in (path for path in self._paths if path.suffix.lower() in SUFFIXES):
            with suppress(Exception), Image.open(path) as image:  # reading it will say what is wrong
                brightest = max(brightest, _brightest(samples_of(path.read_bytes())) if is_deep(image) else 0)
            if brightest > WHITES[-2]:
                break
        return _white_for(brightest)


def is_deep(image: ImageFile) -> bool:
    """Before it is decoded, as Pillow then keeps only the upper byte of each colour."""
    if image.width * image.height > MOST_PIXELS:
        return False
    if image.format == "TIFF":
        return image.mode != "I" and 16 in image.tag_v2.get(BITS_PER_SAMPLE, ())  # pyright: ignore
    layouts = str([tile[3] for tile in image.tile])
    return image.format in ("PNG", "PPM") and (";16" in layouts or str(FULL) in layouts)


def in_8_bits(data: bytes, scale: Scale | None) -> np.ndarray | None:
    """BGR and upright. None where it uses all 16 bits, and reads as any other file does."""
    if scale and scale.white == FULL:
        return None
    samples = samples_of(data)
    white = scale.white if scale else _white_for(_brightest(samples))
    if white == FULL or samples is None:
        return None
    picture = cv2.convertScaleAbs(samples, alpha=255 / white)
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)


def samples_of(data: bytes) -> np.ndarray | None:
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    return samples if samples is not None and samples.dtype == np.uint16 else None


def _brightest(samples: np.ndarray | None) -> int:
    """However dark it is, a picture that was spread over all 16 bits shows that by the gaps in its values."""
    if samples is None:
        return 0
    values = np.unique(samples[::3, ::3])
    is_spread = values[-1] > 256 and (not (values % 257).any() or not (values % 256).any())
    return FULL if is_spread else int(samples.max())


def _white_for(brightest: int) -> int:
    return brightest if brightest in SELDOM_WHITES else next(each for each in WHITES if brightest <= each)
