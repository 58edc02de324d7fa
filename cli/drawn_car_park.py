"""A car park from above, drawn in flat colours, for the demo."""

import math
import random
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

SIZE = (960, 540)
FPS = 10
WIDTH, DEPTH, ROWS, COLUMNS = 110, 190, (25, 325), range(40, 920, 110)
BAYS = {
    f"{row}{number}": [left + 8, top + 6, WIDTH - 16, DEPTH - 12]
    for row, top in zip("AB", ROWS, strict=True)
    for number, left in enumerate(COLUMNS, 1)
}
ASPHALT, GLASS = 78, (45, 35, 28)
PAINTS = [(50, 50, 200), (190, 110, 40), (235, 235, 235), (60, 190, 230), (90, 140, 60), (170, 170, 175)]


class Scene(NamedTuple):
    picture: np.ndarray
    labels: dict[str, str]  # by bay


def scenes(seed: int) -> Iterator[Scene]:
    """In each, one car comes or goes."""
    draw = random.Random(seed)
    cars = {bay: draw.choice(PAINTS) for bay in draw.sample([*BAYS], 9)}
    wear = cv2.resize(np.random.default_rng(seed).normal(0, 7, (27, 48)), SIZE, interpolation=cv2.INTER_CUBIC)
    while True:
        scene = (ASPHALT + wear[..., None] + np.zeros(3)).astype(np.uint8)
        for top in ROWS:
            for left in (*COLUMNS, COLUMNS[-1] + WIDTH):
                cv2.line(scene, (left, top), (left, top + DEPTH), (225, 225, 225), 3)
        for bay, paint in cars.items():
            left, top = BAYS[bay][:2]
            draw_car(scene, left, top, paint)
        yield Scene(scene, {bay: "occupied" if bay in cars else "free" for bay in BAYS})
        if not cars.pop(bay := draw.choice([*BAYS]), None):
            cars[bay] = draw.choice(PAINTS)


def write_examples(folder: Path, count: int) -> None:
    """Each from a scene and a light of its own, and a little off its bay, in a folder for its label."""
    draw = random.Random(0)
    for number, (bay, (x, y, width, height)) in zip(range(count), cycle(BAYS.items())):
        picture, labels = next(scenes(seed=100 + number))
        left, top = x + draw.randint(-10, 10), y + draw.randint(-10, 10)
        crop = cv2.convertScaleAbs(
            picture[top : top + height, left : left + width], alpha=draw.uniform(0.6, 1.4)
        )
        (own := folder / labels[bay]).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(own / f"{number}.jpg"), crop)


def write_clip(path: Path, seconds: float) -> list[dict[str, str]]:
    """A scene a second. Returns each frame's labels."""
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, SIZE)
    frames = [scene for scene in islice(scenes(seed=1), math.ceil(seconds)) for _ in range(FPS)]
    for picture, _ in frames:
        video.write(picture)
    video.release()
    return [labels for _, labels in frames]


def draw_car(scene: np.ndarray, x: int, y: int, paint: tuple[int, int, int]) -> None:
    body, windows, roof = (paint, 28, 30, 148, 32), (GLASS, 24, 55, 142, 8), (paint, 24, 80, 124, 6)
    for colour, side, top, bottom, rounding in (body, windows, roof):
        for thickness in (cv2.FILLED, rounding):
            cv2.rectangle(
                scene, (x + side, y + top), (x + 94 - side, y + bottom), colour, thickness, cv2.LINE_AA
            )
