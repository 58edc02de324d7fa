"""A short camera-like video made from the sample photos, for the demo."""

from pathlib import Path

import cv2
import numpy as np

from ..devices.vision import Picture
from ..export.samples import sample_photos

# Things that ImageNet has a class for. The third is CC0, by Lav Varshney.
PHOTOS = ("chelsea.png", "coffee.png", "camera.png")
SIZE = (640, 360)
FPS = 30
SWAY_S = 4


def write_clip(path: Path, seconds_each: float) -> None:
    """Each photo in turn, through a swaying, noisy camera that now and then loses focus."""
    random = np.random.default_rng(0)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, SIZE)
    for photo in sample_photos(PHOTOS):
        for frame in range(round(seconds_each * FPS)):
            view = _view(photo, frame / FPS / SWAY_S)
            if random.random() < 0.2:
                view = cv2.GaussianBlur(view, (0, 0), random.uniform(2, 5))
            noise = 4 * random.standard_normal(view.shape, np.float32)
            video.write((view + noise).clip(0, 255).astype(np.uint8))
    video.release()


def _view(photo: Picture, moment: float) -> Picture:
    angle = 2 * np.pi * moment
    centre = np.array(photo.shape[1::-1]) / 2
    zoom = SIZE[1] / photo.shape[0] * (1.15 + 0.1 * np.sin(angle))
    matrix = cv2.getRotationMatrix2D(tuple(centre), 4 * np.sin(2 * angle), zoom)
    matrix[:, 2] += np.array(SIZE) / 2 - centre + (30 * np.cos(angle), 10 * np.sin(3 * angle))
    return cv2.warpAffine(photo, matrix, SIZE, borderMode=cv2.BORDER_REFLECT)
