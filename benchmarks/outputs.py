"""Gears' outputs on the benchmark sets, computed once, so that adapters can be tried on many orders."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import small_photos
from common import WORK, data, resnet18_bundle, sized

from gearshift.bundle.reader import Bundle
from gearshift.calibration.dataset import Dataset
from gearshift.devices.backends.ort import open_session
from gearshift.devices.sources.files import read_video
from gearshift.devices.vision import read_image, resize

SETS = ("office31/webcam", "caltech101_imagenet", "imagenette_val")[sized(0, 1) :]
VIDEOS = {"cockatoo.mp4": 89, "bottle-detection.mp4": 898}
HELD_FRAMES = sized(1000, 20)

Pictures = Iterable[tuple[np.ndarray, int]]


class Outputs(NamedTuple):
    probs: np.ndarray
    features: np.ndarray
    truth: np.ndarray

    def take(self, order: Iterable[int]) -> "Outputs":
        return Outputs(*(array[list(order)] for array in self))


def bundle_for(name: str) -> Path:
    """ResNet-18 with its ImageNet head or, for another set, with a fitted head: on amazon for Office-31."""
    if name in small_photos.NAMES:
        return small_photos.bundle(name)
    if not name.startswith("office31"):
        return resnet18_bundle()
    from anyda import exported, frozen_heads

    return exported(frozen_heads())


def cached(name: str, gear: str, pictures: Callable[[Bundle], Pictures]) -> Outputs:
    path = WORK / f"{name.replace('/', '-')}-{gear}.npz"
    if not path.exists():
        bundle = Bundle(bundle_for(name))
        session = open_session(bundle.graph_file(gear, "cpu").path, small=True)
        size, framing = bundle.gear(gear).size, bundle.manifest.framing
        rows = [
            (
                *(output[0] for output in session.run(None, {"image": resize(picture, size, framing)[None]})),
                label,
            )
            for picture, label in pictures(bundle)
        ]
        np.savez(path, *map(np.array, zip(*rows, strict=True)))
    return Outputs(*np.load(path).values())


def dataset(name: str, bundle: Bundle) -> Dataset:
    return Dataset.scan(data(name)).labelled(bundle.manifest.labels, bundle.manifest.class_ids)


def of_set(name: str, gear: str = "r224-fp32") -> Outputs:
    def pictures(bundle: Bundle) -> Pictures:
        if name in small_photos.NAMES:
            return small_photos.pictures(name, "test", small_photos.TEST_EACH)
        images = dataset(name, bundle)
        return ((read_image(path), images.label_of(path)) for path in images.paths)

    return cached(name, gear, pictures)


def of_video(name: str) -> Outputs:
    frames = islice(read_video(data("videos") / name, name), sized(None, 20))
    return cached(name, "r224-int8", lambda _: ((frame.picture, VIDEOS[name]) for frame in frames))


def of_held_photo(rank: int) -> Outputs:
    """One of imagenette's most doubtful photos, through a noisy camera that trembles by a few pixels."""
    still = of_set("imagenette_val")
    second, first = np.sort(still.probs)[:, -2:].T
    contested = (np.argsort(still.probs)[:, -2:] == still.truth[:, None]).any(1)
    at = np.argsort(np.where(contested, first / second, np.inf))[rank]

    def pictures(bundle: Bundle) -> Iterator[tuple[np.ndarray, int]]:
        photo, random = read_image(dataset("imagenette_val", bundle).paths[at]), np.random.default_rng(rank)
        for _ in range(HELD_FRAMES):
            shift = np.hstack([np.eye(2), random.normal(0, 2, (2, 1))])
            moved = cv2.warpAffine(photo, shift, photo.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
            yield (moved + random.normal(0, 3, photo.shape)).clip(0, 255).astype(np.uint8), still.truth[at]

    return cached(f"held-{rank}", "r224-int8", pictures)
