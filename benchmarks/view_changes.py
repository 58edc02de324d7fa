"""A knocked, covered or blurred camera over the car park, and scenes that change while their camera does not.

Settings were chosen on the car park's earlier days.
"""

import copy
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import parking
from common import data, report, run_parts, sized
from parking import SIDE

from gearshift.core.box import Box
from gearshift.devices.sources.files import read_video
from gearshift.devices.vision import Picture, TamperDetector, find_images, read_image
from gearshift.devices.vision.timestamps import time_taken

WITHIN, EVERY = 3, 10  # frames
HELD_S = 3  # for which each part or photo stands before the camera
Spoil = Callable[[Picture], Picture]


def shift(draw: random.Random) -> Spoil:
    angle = draw.uniform(0, 2 * np.pi)
    return _warp(np.array([[1, 0, 0.05 * SIDE * np.cos(angle)], [0, 1, 0.05 * SIDE * np.sin(angle)]]))


def turn(draw: random.Random) -> Spoil:
    return _warp(
        cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), draw.choice((-1, 1)) * draw.uniform(10, 40), 1)
    )


def _warp(matrix: np.ndarray) -> Spoil:
    return lambda picture: cv2.warpAffine(picture, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)


def elsewhere(draw: random.Random) -> Spoil:
    other = cv2.resize(read_image(draw.choice(find_images(data("imagenette_val")))), (SIDE, SIDE))
    return lambda _: other


def cover(draw: random.Random) -> Spoil:
    """Something near the lens, of any shade, over 60% of the picture or more."""
    noise, width = np.random.default_rng(draw.getrandbits(32)), round(SIDE * draw.uniform(0.6, 1))
    thing = cv2.resize(noise.uniform(0, 255, 3) + noise.normal(0, 15, (3, 3, 1)), (width, SIDE))
    return lambda picture: np.hstack([_noisy(thing, noise), picture[:, width:]])


def blur(draw: random.Random) -> Spoil:
    sigma = SIDE * draw.uniform(0.007, 0.02)
    return lambda picture: cv2.GaussianBlur(picture, (0, 0), sigma)


def dark(draw: random.Random) -> Spoil:
    """The lights go out: a tenth to a third of the light, and the sensor's noise."""
    noise, gain = np.random.default_rng(draw.getrandbits(32)), draw.uniform(0.1, 0.33)
    return lambda picture: _noisy(gain * picture, noise)


def fog(draw: random.Random) -> Spoil:
    noise, thickness = np.random.default_rng(draw.getrandbits(32)), draw.uniform(0.4, 0.8)
    return lambda picture: _noisy(picture + thickness * (200.0 - picture), noise)


def _noisy(picture: np.ndarray, noise: np.random.Generator) -> Picture:
    return (picture + noise.normal(0, 3, picture.shape)).clip(0, 255).astype(np.uint8)


def car_park() -> None:
    bays = [Box(*box) for box in parking.bays().values()]
    for later in (False, True):
        paths = parking.photos(later)[: sized(None, 25)]
        frames = [(cv2.imread(str(path)), time_taken(path) or 0) for path in paths]
        for regions in (bays, []):
            _try_faults(f"{'Later' if later else 'Earlier'} days, {len(regions)} regions", frames, regions)


def _try_faults(title: str, frames: list[tuple[Picture, float]], regions: list[Box]) -> None:
    detector, draw, false = TamperDetector(), random.Random(0), 0
    trials = {fault: [] for fault in (shift, turn, elsewhere, cover, blur, dark, fog)}
    for at, frame in enumerate(frames):
        false += detector.see(*frame, regions) is not None
        for fault, found in trials.items() if at % EVERY == 0 and 0 < at < len(frames) - WITHIN else ():
            spoil, twin = fault(draw), copy.deepcopy(detector)
            found.append(
                [twin.see(spoil(each), when, regions) for each, when in frames[at + 1 :][:WITHIN]][-1]
            )
    report(f"{title}: frames reported falsely", f"{false} of {len(frames)}", "none")
    for fault, found in trials.items():
        figure, target = f"{sum(map(bool, found))} of {len(found)}", "none" if fault in (dark, fog) else "all"
        report(f"{title}, simulated {fault.__name__}: reported within 3 frames", figure, target)


def other_scenes() -> None:
    for video in sorted([*data("videos").glob("*.mp4"), *data("tracking").glob("*.mp4")])[: sized(None, 1)]:
        _count_false(video.name, ((frame.picture, frame.clock) for frame in read_video(video, "")))
    for part in ("bottle", "capsule", "screw")[: sized(None, 0)]:
        _count_false(f"One {part} after another", _held(find_images(data("inspection") / part / "test")))
    _count_false("One photo after another", _held(find_images(data("imagenette_val"))[::3]))


def _held(paths: list[Path]) -> Iterator[tuple[Picture, float]]:
    noise = np.random.default_rng(0)
    for at, path in enumerate(paths):
        picture = _noisy(cv2.resize(read_image(path), (SIDE, SIDE)), noise)
        yield from ((picture, HELD_S * (at + step / 15)) for step in range(15))


def _count_false(title: str, frames: Iterable[tuple[Picture, float]]) -> None:
    detector = TamperDetector()
    lost = [detector.see(*frame) is not None for frame in frames]
    report(f"{title}: frames reported falsely", f"{sum(lost)} of {len(lost)}", "none")


if __name__ == "__main__":
    run_parts(car_park, other_scenes)
