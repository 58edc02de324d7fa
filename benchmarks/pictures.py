"""Draws docs/counting.png and docs/inspection.png. The scenes are drawn too, so they hold nobody's photo."""

import sys

import cv2
import numpy as np
from common import CHECKOUT, DOCS, TINY, WORK, report, skip
from inspection import starter

from gearshift.calibration import explain
from gearshift.cli.drawn_car_park import ASPHALT, PAINTS, draw_car
from gearshift.runtime import run
from gearshift.teaching import teach

sys.path.append(str(CHECKOUT / "tests"))
from keys import key

SIZE = (960, 612)
FRAMES = 330


def counting() -> None:
    road = np.full((*SIZE[::-1], 3), (70, 120, 80), np.uint8)
    road[:, 240:720] = ASPHALT
    road[np.arange(SIZE[1]) % 80 < 45, 477:483] = 225
    video = cv2.VideoWriter(str(clip := WORK / "road.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 15, SIZE)
    for frame in range(FRAMES):
        scene = road.copy()
        for car in range(8):
            way = 11 * (frame - 5 - 42 * car)
            x, y = (310, way - 200) if car % 3 else (560, SIZE[1] - way)
            draw_car(scene, x, y, PAINTS[car % len(PAINTS)])
        video.write(scene)
    video.release()
    seen = WORK / "road.mp4"
    run(clip, detect="motion", lines={"gate": [0.2, 0.6, 0.8, 0.6]}, annotate=str(seen), jsonl="/dev/null")
    capture = cv2.VideoCapture(str(seen))
    capture.set(cv2.CAP_PROP_POS_FRAMES, FRAMES - 15)
    cv2.imwrite(
        str(DOCS / "counting.png"), cv2.resize(capture.read()[1], (640, 408), interpolation=cv2.INTER_AREA)
    )


def inspection() -> None:
    def part(seed: int, is_faulty: bool = False) -> np.ndarray:
        return cv2.resize(key(seed, is_faulty)[0], (448, 448), interpolation=cv2.INTER_CUBIC)

    (good := WORK / "keys/good").mkdir(parents=True, exist_ok=True)
    for seed in range(20):
        cv2.imwrite(str(good / f"{seed}.png"), part(seed))
    teach(starter(), good.parent, bundle := WORK / "keys.bundle")
    cv2.imwrite(str(photo := WORK / "key.png"), faulty := part(103, True))
    found = explain(bundle, photo, heat := WORK / "key-heat.png")
    sides = (cv2.resize(each, (408, 408))[:, 44:364] for each in (faulty, cv2.imread(str(heat))))
    cv2.imwrite(str(DOCS / "inspection.png"), np.hstack([*sides]))
    report("The drawn part's verdict", f"{found['label']} {found['score']:.2f}")


if __name__ == "__main__":
    if TINY:
        skip("It only draws pictures.")
    counting()
    inspection()
