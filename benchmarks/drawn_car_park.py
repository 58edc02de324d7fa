"""A car park from above, drawn in flat colours, for the manual's picture."""

import random
from collections.abc import Iterator

import cv2
import numpy as np

WIDTH, DEPTH, ROWS, COLUMNS = 110, 190, (25, 325), range(40, 920, 110)
BAYS = {
    f"{row}{number}": [left + 8, top + 6, WIDTH - 16, DEPTH - 12]
    for row, top in zip("AB", ROWS, strict=True)
    for number, left in enumerate(COLUMNS, 1)
}
ASPHALT, GLASS = 78, (45, 35, 28)
PAINTS = [(50, 50, 200), (190, 110, 40), (235, 235, 235), (60, 190, 230), (90, 140, 60), (170, 170, 175)]


def scenes() -> Iterator[np.ndarray]:
    """In each, one car comes or goes."""
    draw = random.Random(1)
    cars = {bay: draw.choice(PAINTS) for bay in draw.sample([*BAYS], 9)}
    wear = cv2.resize(
        np.random.default_rng(0).normal(0, 7, (27, 48)), (960, 540), interpolation=cv2.INTER_CUBIC
    )
    while True:
        scene = (ASPHALT + wear[..., None] + np.zeros(3)).astype(np.uint8)
        for top in ROWS:
            for left in (*COLUMNS, COLUMNS[-1] + WIDTH):
                cv2.line(scene, (left, top), (left, top + DEPTH), (225, 225, 225), 3)
        for bay, paint in cars.items():
            _car(scene, *BAYS[bay][:2], paint)
        yield scene
        if not cars.pop(bay := draw.choice([*BAYS]), None):
            cars[bay] = draw.choice(PAINTS)


def label_of(crop: np.ndarray) -> str:
    return "occupied" if crop.std() > 15 else "free"


def _car(scene: np.ndarray, x: int, y: int, paint: tuple[int, int, int]) -> None:
    body, windows, roof = (paint, 28, 30, 148, 32), (GLASS, 24, 55, 142, 8), (paint, 24, 80, 124, 6)
    for colour, side, top, bottom, rounding in (body, windows, roof):
        for thickness in (cv2.FILLED, rounding):
            cv2.rectangle(
                scene, (x + side, y + top), (x + 94 - side, y + bottom), colour, thickness, cv2.LINE_AA
            )
