"""Drawn parts to inspect: keys on a light table, some with a red stain."""

import cv2
import numpy as np
from helpers import write_image, write_video

SIDE, TABLE = 160, 215
FPS = 20


def key(seed, is_faulty=False, angle=None, scale=1.0):
    """Its picture, and where a stain is or would be. Good ones differ in their shade and their notch."""
    draw = np.random.default_rng(seed)
    shade = [int(level) for level in draw.integers(60, 90) + draw.integers(0, 8, 3)]
    picture = np.full((SIDE, SIDE, 3), TABLE, np.uint8)
    cv2.rectangle(picture, (45, 71), (130, 89), shade, -1)
    cv2.circle(picture, (48, 80), 20, shade, -1, cv2.LINE_AA)
    notch = int(draw.integers(100, 120))
    cv2.rectangle(picture, (notch, 71), (notch + 5, 75), (120, 120, 120), -1)
    stain = int(draw.integers(45, 95)), 81
    if is_faulty:
        cv2.circle(picture, stain, 4, (30, 30, 230), -1, cv2.LINE_AA)
    turn = cv2.getRotationMatrix2D((80, 80), draw.uniform(0, 360) if angle is None else angle, scale)
    turn[:, 2] += draw.uniform(-6, 6, 2)
    picture = cv2.warpAffine(picture, turn, (SIDE, SIDE), borderValue=(TABLE,) * 3)
    noise = draw.normal(0, 2, picture.shape)
    return cv2.add(picture, noise, dtype=cv2.CV_8U), turn @ (*stain, 1)


def write_keys(folder, seeds, is_faulty=False):
    for seed in seeds:
        write_image(folder / f"{seed:03}.png", key(seed, is_faulty)[0])
    return folder


def table(width=SIDE):
    return np.full((SIDE, width, 3), TABLE, np.uint8)


def belt_of(path, faults, first=200, step=16, width=480):
    """Keys pass from left to right, one for each of `faults`."""
    pictures = [key(first + at, is_faulty)[0] for at, is_faulty in enumerate(faults)]
    strip = np.hstack(
        [table(width), *(each for one in pictures[::-1] for each in (one, table(60))), table(width + 80)]
    )
    starts = range(strip.shape[1] - width, 0, -step)
    return write_video(path, [strip[:, start : start + width] for start in starts], FPS)
