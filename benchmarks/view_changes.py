"""A knocked, covered or blurred camera over the car park. Settings were chosen on its earlier days."""

import copy
import random
from collections.abc import Callable

import cv2
import numpy as np
import parking
from common import report, sized

from gearshift.devices.pixels import Picture, ViewWatch
from gearshift.devices.pixels.timestamps import time_taken

WITHIN, EVERY = 3, 10  # frames
Spoil = Callable[[Picture], Picture]


def shift(draw: random.Random) -> Spoil:
    angle = draw.uniform(0, 2 * np.pi)
    matrix = np.array([[1, 0, 0.05 * 416 * np.cos(angle)], [0, 1, 0.05 * 416 * np.sin(angle)]])
    return lambda picture: cv2.warpAffine(picture, matrix, (416, 416), borderMode=cv2.BORDER_REFLECT)


def cover(draw: random.Random) -> Spoil:
    """Something near the lens, of any shade, over 60% of the picture or more."""
    noise, width = np.random.default_rng(draw.getrandbits(32)), round(416 * draw.uniform(0.6, 1))
    thing = cv2.resize(noise.uniform(0, 255, 3) + noise.normal(0, 15, (3, 3, 1)), (width, 416))
    return lambda picture: np.hstack(
        [(thing + noise.normal(0, 3, thing.shape)).clip(0, 255).astype(np.uint8), picture[:, width:]]
    )


def blur(draw: random.Random) -> Spoil:
    sigma = 416 * draw.uniform(0.007, 0.02)
    return lambda picture: cv2.GaussianBlur(picture, (0, 0), sigma)


def main() -> None:
    for days, later in (("Earlier", False), ("Later", True)):
        paths = parking.photos(later)[: sized(None, 25)]
        frames = [(cv2.imread(str(path)), time_taken(path) or 0) for path in paths]
        watch, draw, false = ViewWatch(), random.Random(0), 0
        trials = {(shift, "moved"): [], (cover, "covered"): [], (blur, "blurred"): []}
        for at, frame in enumerate(frames[:-WITHIN]):
            false += watch.see(*frame) is not None
            for (fault, _), said in trials.items() if at and at % EVERY == 0 else ():
                spoil, twin = fault(draw), copy.deepcopy(watch)
                said.append([twin.see(spoil(each), when) for each, when in frames[at + 1 :][:WITHIN]][-1])
        false += sum(watch.see(*frame) is not None for frame in frames[-WITHIN:])
        report(f"{days} days: frames reported falsely", f"{false} of {len(frames)}", "under 1 in 500")
        for (fault, name), said in trials.items():
            figure = f"{sum(map(bool, said))}; {said.count(name)} of {len(said)}"
            report(f"{days} days, {fault.__name__}: found within 3 frames; called '{name}'", figure, "all")


if __name__ == "__main__":
    main()
