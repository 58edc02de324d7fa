"""The one resize, shared by export, calibration, training statistics, evaluation and the runtime."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ...bundle import Framing, Size
from ...core import Box
from .images import Picture

Edges = tuple[float, float, float, float]  # left, top, right, bottom, in source pixels

SHAPES_KEPT = 4096  # a region has the same in every frame
EXACT_BELOW = 1.2  # shrinking less than this, or enlarging, the model's own filter matters and is cheap
AVERAGE_FROM = 4  # halving by 2x2 means is fastest, but nearer the output size it would alias
PYRAMID_FROM = 2.5
BLUR = 0.48  # the antialiasing blur's standard deviation, in output pixels
SLIGHT = 0.15  # a blur of less variance adds little to the pyramid's, and costs a pass
LINEAR_VARIANCE = 1 / 6  # the blur that linear interpolation adds, in its own pixels squared


def resize(picture: Picture, size: Size, framing: Framing) -> Picture:
    """Frame `picture` as the model's own transform would, to a fraction of a pixel."""
    resample, box, kept, padding = _layout(picture.shape[:2], size, framing)
    out = resample(picture, box, kept, framing)
    return out if kept == size else cv2.copyMakeBorder(out, *padding, cv2.BORDER_CONSTANT, value=framing.fill)


def resize_into(target: memoryview, pictures: Sequence[Picture], size: Size, framing: Framing) -> None:
    """Fill the first rows of a batch."""
    for row, picture in zip(np.frombuffer(target, np.uint8).reshape(-1, *size, 3), pictures, strict=False):
        row[...] = resize(picture, size, framing)


def seen_part(source: Size, size: Size, framing: Framing) -> Box | None:
    """What `resize` keeps of a picture, in fractions of it. None where that is all."""
    left, top, right, bottom = np.array(_layout(source, size, framing).box) / (source[::-1] * 2)
    part = Box(*np.round([left, top, right - left, bottom - top], 4).tolist())
    return part if min(part.width, part.height) < 1 else None


class _Layout(NamedTuple):
    resample: Callable[[Picture, Edges, Size, Framing], Picture]
    box: Edges
    kept: Size
    padding: tuple[int, int, int, int]  # above, below, before and after


@functools.lru_cache(SHAPES_KEPT)
def _layout(source: Size, size: Size, framing: Framing) -> _Layout:
    height, width = source
    scaled_height, scaled_width = _scaled_size(source, size, framing)
    top, bottom, above, below = _centre(scaled_height, size[0])
    left, right, before, after = _centre(scaled_width, size[1])
    box = (
        left * width / scaled_width,
        top * height / scaled_height,
        right * width / scaled_width,
        bottom * height / scaled_height,
    )
    shrinking = min(width / scaled_width, height / scaled_height) >= EXACT_BELOW
    resample = _shrink if shrinking and framing.interpolation != "nearest" else _resample_exactly
    return _Layout(resample, box, (bottom - top, right - left), (above, below, before, after))


def _scaled_size(source: Size, size: Size, framing: Framing) -> Size:
    """The whole picture's size before the crop, rounded as timm and torchvision round it."""
    height, width = (max(1, math.floor(side / framing.crop)) for side in size)
    if framing.fit == "squash":
        return height, width
    if framing.fit == "crop" and height == width:
        short = min(source)
        return int(height * source[0] / short), int(width * source[1] / short)
    ratio = (max if framing.fit == "pad" else min)(source[0] / height, source[1] / width)
    return max(1, round(source[0] / ratio)), max(1, round(source[1] / ratio))


def _centre(length: int, wanted: int) -> tuple[int, int, int, int]:
    """Along one axis: the span to keep, and the padding on either side of it."""
    if length < wanted:
        return 0, length, (wanted - length) // 2, (wanted - length + 1) // 2
    start = round((length - wanted) / 2)
    return start, start + wanted, 0, 0


def _resample_exactly(picture: Picture, box: Edges, size: Size, framing: Framing) -> Picture:
    resample = Image.Resampling[framing.interpolation.upper()]
    height, width, _ = picture.shape
    image = Image.frombytes("RGB", (width, height), picture.tobytes())  # the channels' order is kept
    resized = image.resize((size[1], size[0]), resample, box)
    return np.frombuffer(resized.tobytes(), np.uint8).reshape(*size, 3)


def _shrink(picture: Picture, box: Edges, size: Size, framing: Framing) -> Picture:
    """Halve, blur, sample, then sharpen until the blur left equals that of the model's filter.

    Close to Pillow's antialiased resize, in a fraction of its time.
    """
    plan = _plan(box, size, framing.interpolation)
    picture = picture[plan.rows, plan.columns]
    for _ in range(plan.halvings):
        even = picture[: picture.shape[0] & ~1, : picture.shape[1] & ~1]
        picture = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    picture = cv2.pyrDown(picture) if plan.pyramid else picture
    blurred = cv2.sepFilter2D(picture, -1, *plan.blur) if plan.blur else picture
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(
        blurred, plan.to_source, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.sepFilter2D(sampled, -1, *plan.sharpen)


class _Plan(NamedTuple):
    rows: slice
    columns: slice
    halvings: int
    pyramid: bool
    blur: tuple[np.ndarray, np.ndarray] | None
    to_source: np.ndarray
    sharpen: tuple[np.ndarray, np.ndarray]


@functools.lru_cache(SHAPES_KEPT)
def _plan(box: Edges, size: Size, interpolation: str) -> _Plan:
    start = np.array(box[:2])  # these hold x, then y
    scale = (np.array(box[2:]) - start) / size[::-1]
    corner = np.maximum(start - 2 * scale, 0).astype(int)  # with a margin for the blur to read
    columns, rows = map(slice, corner, np.ceil(np.array(box[2:]) + 2 * scale).astype(int))
    start = start - corner
    variance = 0.0
    halvings = 0
    while scale.min() >= AVERAGE_FROM:
        start = start / 2
        scale = scale / 2
        variance = (variance + 0.25) / 4
        halvings += 1
    if pyramid := bool(scale.min() >= PYRAMID_FROM):
        start = (start + 0.5) / 2
        scale = scale / 2
        variance = (variance + 1) / 4

    blur = np.maximum((BLUR * scale) ** 2 - variance - LINEAR_VARIANCE, 0)
    blur *= not (pyramid and blur.max() < SLIGHT)
    first = start + scale / 2 - 0.5
    to_source = np.array([[scale[0], 0, first[0]], [0, scale[1], first[1]]])
    wanted = LINEAR_VARIANCE if interpolation == "bilinear" else 0
    sharpen = wanted - (variance + blur + LINEAR_VARIANCE) / scale**2
    blurs, sharpens = ((_kernel(across), _kernel(down)) for across, down in (blur, sharpen))
    return _Plan(rows, columns, halvings, pyramid, blurs if blur.any() else None, to_source, sharpens)


def _kernel(variance: float) -> np.ndarray:
    """A short filter of this variance; a negative one sharpens."""
    if variance <= 0.6:
        return np.array([variance / 2, 1 - variance, variance / 2], np.float32)
    sigma = math.sqrt(variance)
    return cv2.getGaussianKernel(2 * math.ceil(1.75 * sigma) + 1, sigma, cv2.CV_32F)
