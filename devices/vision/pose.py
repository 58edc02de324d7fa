"""Finding a part on a plain background, and bringing it to the same place and angle every time.

An inspector then spends all its pixels on the part, and twenty good ones cover every angle.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...bundle import ANGLES, RINGS, Pose, Size
from .images import Picture

SIDE = 160  # at which parts are looked for
LEAST_CONTRAST = 16
AS_LARGE = 0.4  # of the largest thing's area
SPECK = np.ones((3, 3), np.uint8)
REACH = 2.5  # radii, of a signature's outermost ring
MARGIN = 0.05  # of the outline's length
ALIASES_FROM = 1.2  # pixels of the picture for each of a view
FEATHER = 0.012  # of a view's width
# What the good parts must show, for a pose to be used:
SHARES = (0.01, 0.9)  # of the picture, that a part covers
AREA_SPREAD = 0.15
TURNING_HELPS = 0.6  # of their signatures' difference, that turning them leaves
PLAIN = 0.002  # of the pixels around the outline, that may lie on an edge
MOSTLY = 0.9  # of the pictures, as a speck of dust hides nothing
EDGE = 20  # levels
LONG = 1.2  # times its width, from which a part is laid on its side

Colour = tuple[int, int, int]


class Part(NamedTuple):
    """In the pixels of its picture."""

    middle: np.ndarray
    radius: float
    contour: np.ndarray
    rings: np.ndarray  # [RINGS, ANGLES]


def posed(picture: Picture, pose: Pose, size: Size, keeps_size: bool) -> tuple[Picture, np.ndarray]:
    """The part alone, and the affine map from the picture's pixels to that view's.

    Unless it `keeps_size`, a part is scaled to the size of the good ones.
    """
    part = _part_in(picture, pose.background)
    radius = pose.radius * math.hypot(*picture.shape[:2]) if keeps_size else part.radius
    angle = pose.angle
    if pose.signature:
        angle += _angle_between(part.rings, np.frombuffer(pose.signature, np.uint8).reshape(RINGS, ANGLES))
    outline = np.array(pose.outline)
    scale = size[::-1] / np.ptp(outline, axis=0)
    to_view = _to_radii(part.middle, radius, angle) * scale[:, None]
    to_view[:, 2] -= outline.min(0) * scale

    shrink = radius / scale.max()
    warp = to_view
    if shrink > ALIASES_FROM:
        picture = cv2.resize(picture, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        warp = to_view * (shrink, shrink, 1)
    view = cv2.warpAffine(picture, warp, size[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    corners = np.round((outline - outline.min(0)) * scale).astype(np.int32)
    inside = cv2.fillConvexPoly(np.zeros(size, np.float32), corners, (1,))
    rim = cv2.morphologyEx(inside, cv2.MORPH_GRADIENT, SPECK) > 0
    inside *= cv2.warpAffine(np.ones(picture.shape[:2], np.uint8), warp, size[::-1])
    inside = cv2.blur(inside, (1 + 2 * round(FEATHER * size[1]),) * 2, borderType=cv2.BORDER_CONSTANT)
    around = view[rim & (inside > 0.3)]  # its own background, or a change of light would draw a seam
    flat = np.full_like(view, np.median(around, 0) if len(around) else pose.background)
    return cv2.blendLinear(view, flat, inside, 1 - inside), to_view


def pose_of(pictures: Sequence[Picture], keeps_size: bool) -> Pose | None:
    """None unless each shows one part of about the same size, and nothing else."""
    blue, green, red = np.median([_corners(each) for each in pictures], (0, 1)).round().astype(int).tolist()
    background = blue, green, red
    parts = [_part_in(each, background) for each in pictures]
    shapes = np.array([each.shape[:2] for each in pictures])
    radii = np.array([part.radius for part in parts])
    diagonals = np.hypot(*shapes.T)
    shares = math.pi * radii**2 / shapes.prod(1)
    spread = min(np.log(shares).std(), np.log(radii**2).std())  # boxes differ in size, and cameras may
    if not (shares.min() > SHARES[0] and shares.max() < SHARES[1] and spread < AREA_SPREAD):
        return None
    signature, angles = _turning(parts)
    usual = float(np.median(radii / diagonals))
    radii = usual * diagonals if keeps_size else radii

    def maps(angle: float) -> list[np.ndarray]:
        turns = zip(parts, radii, angles, strict=True)
        return [_to_radii(part.middle, radius, own + angle) for part, radius, own in turns]

    def points(angle: float) -> np.ndarray:
        return np.concatenate([*map(cv2.transform, (part.contour for part in parts), maps(angle))])[:, 0]

    angle = _lying_angle(points(0), is_free=signature is not None)
    outline = _around(points(angle))
    if np.mean([*map(_is_plain_around, pictures, maps(angle), [outline] * len(parts))]) < MOSTLY:
        return None
    corners = [(x, y) for x, y in outline.astype(float).round(4).tolist()]
    return Pose(background, corners, usual, angle, signature)


def _small(picture: Picture) -> Picture:
    scale = SIDE / max(picture.shape[:2])
    sides = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    double = cv2.resize(picture, [2 * side for side in sides])
    return cv2.resize(double, sides, interpolation=cv2.INTER_AREA)


def _corners(picture: Picture) -> np.ndarray:
    return cv2.resize(_small(picture), (24, 24), interpolation=cv2.INTER_AREA)[::23, ::23].reshape(4, 3)


def _part_in(picture: Picture, background: Colour) -> Part:
    """The largest thing that differs from the background or, without one, the whole picture.

    A second part is taken with it, or a faulty one could pass beside a good one.
    """
    small = _small(picture)
    scale = np.divide(picture.shape[1::-1], small.shape[1::-1])
    contrast = np.maximum.reduce(cv2.split(cv2.absdiff(small, np.full_like(small, background))))
    level, _ = cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)
    differs = (contrast > max(1.1 * level, LEAST_CONTRAST)).astype(np.uint8)
    contours, _ = cv2.findContours(differs, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rows, columns = differs.shape
    whole = np.array([[[0, 0]], [[columns, 0]], [[columns, rows]], [[0, rows]]], np.int32)
    least = max(AS_LARGE * max(map(cv2.contourArea, contours), default=0), 1)
    large = [each for each in contours if cv2.contourArea(each) >= least] or [whole]
    contour = cv2.convexHull(np.concatenate(large)) if large[1:] else large[0]
    moments = cv2.moments(contour)
    middle = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    radius = math.sqrt(moments["m00"] / math.pi)
    distances = np.linspace(0.2, REACH, RINGS)[:, None] * radius
    turns = np.linspace(0, 2 * math.pi, ANGLES, endpoint=False)
    across, down = (middle[:, None, None] + [distances * np.cos(turns), distances * np.sin(turns)]).astype(
        np.float32
    )
    rings = cv2.remap(cv2.blur(contrast, (3, 3)), across, down, cv2.INTER_LINEAR)
    in_picture = ((contour + 0.5) * scale - 0.5).astype(np.float32)
    return Part((middle + 0.5) * scale - 0.5, radius * scale.mean(), in_picture, rings.astype(np.float32))


def _to_radii(middle: np.ndarray, radius: float, angle: float) -> np.ndarray:
    turn = cv2.getRotationMatrix2D(middle.tolist(), angle, 1 / radius)
    turn[:, 2] -= middle
    return turn


def _angle_between(rings: np.ndarray, signature: np.ndarray) -> float:
    """Where their circular correlation peaks, between two of its steps."""
    weights = np.arange(1, RINGS + 1)[:, None]  # an outer ring is longer
    match = np.fft.irfft((np.fft.rfft(rings) * np.fft.rfft(signature).conj() * weights).sum(0))
    at = int(match.argmax())
    before, peak, after = match[at - 1], match[at], match[(at + 1) % ANGLES]
    return float((at + (before - after) / (2 * min(before - 2 * peak + after, -1e-9))) * 360 / ANGLES)


def _turning(parts: Sequence[Part]) -> tuple[bytes | None, list[float]]:
    """The parts' signature and angles, if turning makes them much more alike."""
    rings = np.array([part.rings for part in parts])
    signature = rings[0]
    angles: list[float] = []
    turned = rings
    for _ in range(2):
        angles = [_angle_between(each, signature) for each in rings]
        steps = (-round(angle * ANGLES / 360) for angle in angles)
        turned = np.array([np.roll(each, step, 1) for each, step in zip(rings, steps, strict=True)])
        signature = turned.mean(0)
    if turned.std(0).mean() >= TURNING_HELPS * rings.std(0).mean():
        return None, [0.0] * len(parts)
    signature = signature.round().astype(np.uint8)
    return signature.tobytes(), [_angle_between(each, signature) for each in rings]


def _lying_angle(points: np.ndarray, is_free: bool) -> float:
    """That lays a long part on its side. One that never turns is turned by a right angle at most."""
    if not is_free:
        width, height = np.ptp(points, axis=0)
        return 90.0 * bool(height > LONG * width)
    _, axes = np.linalg.eigh(np.cov(points.T))
    return math.degrees(math.atan2(axes[1, -1], axes[0, -1]))


def _around(points: np.ndarray) -> np.ndarray:
    """Their convex hull, with a margin."""
    hull = cv2.convexHull(points)[:, 0]
    turns = np.linspace(0, 2 * math.pi, 8, endpoint=False)
    steps = MARGIN * np.ptp(points, axis=0).max() * np.stack([np.cos(turns), np.sin(turns)], 1)
    wider = cv2.convexHull((hull[:, None] + steps).reshape(-1, 2).astype(np.float32))
    return cv2.approxPolyDP(wider, 0.005, closed=True)[:, 0]


def _is_plain_around(picture: Picture, to_radii: np.ndarray, outline: np.ndarray) -> bool:
    """Or the outline would hide something, such as a faint piece of the part."""
    small = _small(picture)
    corners = cv2.transform(outline[:, None], cv2.invertAffineTransform(to_radii))
    corners = np.round(corners * len(small) / len(picture)).astype(np.int32)
    edges = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, SPECK).max(2) > EDGE
    return cv2.fillConvexPoly(edges.astype(np.uint8), corners, (0,)).mean() <= PLAIN
