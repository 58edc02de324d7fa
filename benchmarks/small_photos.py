"""CIFAR-10 and Fashion-MNIST, each with a bundle from `train --frozen`. No setting was chosen on them."""

import gzip
from pathlib import Path

import cv2
import numpy as np
from common import WORK, data, sized

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
NAMES = ("cifar10", "fashion")[: sized(1 + FASHION.exists(), 1)]
SIDES = sized([96, 64], [32])
TRAIN_EACH, TEST_EACH = sized((200, 300), (5, 16))


def pictures(name: str, part: str, each: int) -> list[tuple[np.ndarray, int]]:
    """The first of each class, as BGR."""
    if name == "cifar10":
        arrays = np.load(data(f"cifar10/{part}.npz"))
        images, labels = arrays["images"][..., ::-1], arrays["labels"]
    else:
        files = sorted(FASHION.glob("train-*" if part == "train" else "t10k-*"))
        images, labels = (np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8) for file in files)
        images, labels = images[16:].reshape(-1, 28, 28, 1).repeat(3, 3), labels[8:]
    return [
        (images[at].copy(), label) for label in range(10) for at in np.flatnonzero(labels == label)[:each]
    ]


def bundle(name: str) -> Path:
    if not (folder := WORK / f"{name}.bundle").exists():
        from gearshift.export import export
        from gearshift.training import train

        for at, (picture, label) in enumerate(pictures(name, "train", TRAIN_EACH)):
            (photos := WORK / name / str(label)).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(photos / f"{at:05}.png"), picture)
        train(
            WORK / name, network := WORK / f"{name}.safetensors", frozen=True, resolutions=SIDES, depths=[1]
        )
        export(network, folder)
    return folder
