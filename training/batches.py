"""Batches read from disk as they are needed. Each image's augmentation follows from its own seed."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data
from torchvision import transforms

from ..bundle import Framing
from ..calibration.card import Card
from ..calibration.dataset import Dataset
from ..devices.vision import Picture, Scale, read_image, resize

MAX_WORKERS = 12
WHOLE_SHARE = 0.5  # of the draws show the picture to its edges, where the gears will see it so


class Augmentation(NamedTuple):
    side: int
    smallest_crop: float  # of an image's area
    distorted_share: float
    flip: bool


class _Augmented(data.Dataset[np.ndarray]):
    def __init__(
        self, draws: Sequence[tuple[Path, int]], framing: Framing, wanted: Augmentation, scale: Scale
    ) -> None:
        self.scale = scale
        self.draws = draws
        self.framing = framing
        self.side = wanted.side
        self.crop = transforms.RandomResizedCrop(wanted.side, (wanted.smallest_crop, 1))
        self.change = transforms.Compose(
            [
                transforms.RandomHorizontalFlip(0.5 * wanted.flip),
                transforms.RandomApply([transforms.RandAugment(2, 10)], wanted.distorted_share),
            ]
        )

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, index: int) -> np.ndarray:
        path, seed = self.draws[index]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return np.asarray(self.change(self._framed(read_image(path, scale=self.scale))))[..., ::-1]

    def _framed(self, picture: Picture) -> Image.Image:
        if self.framing.fit == "crop":
            return self.crop(Image.fromarray(picture[..., ::-1]))
        is_whole = bool(torch.rand(()) < WHOLE_SHARE)
        side = self.side if is_whole else round(self.side / math.sqrt(self.crop.scale[0]))
        image = Image.fromarray(resize(picture, (side, side), self.framing)[..., ::-1])
        return image if is_whole else self.crop(image)


class _Deployed(data.Dataset[np.ndarray]):
    def __init__(self, paths: Sequence[Path], size: tuple[int, int], card: Card, scale: Scale) -> None:
        self.paths = paths
        self.size = size
        self.framing = card.framing
        self.scale = scale

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return resize(read_image(self.paths[index], scale=self.scale), self.size, self.framing)


class Batches:
    """Normalised images on `device`."""

    def __init__(self, card: Card, device: torch.device, *folders: Dataset | None) -> None:
        self._card = card
        self._device = device
        self._scale = Scale([path for folder in folders if folder for path in folder.paths])

    def augmented(
        self, draws: Sequence[tuple[Path, int]], wanted: Augmentation, batch: int
    ) -> Iterator[Tensor]:
        return self._load(
            _Augmented(draws, self._card.framing, wanted, self._scale), _chunks(len(draws), batch)
        )

    def deployed(self, paths: Sequence[Path], size: tuple[int, int], batch: int = 64) -> Iterator[Tensor]:
        """Resized as the runtime will resize them."""
        return self._load(_Deployed(paths, size, self._card, self._scale), _chunks(len(paths), batch))

    def _load(self, images: data.Dataset[np.ndarray], chunks: list[list[int]]) -> Iterator[Tensor]:
        # On a CPU, workers would only take cores from training.
        workers = min(MAX_WORKERS, os.cpu_count() or 1) if self._device.type == "cuda" else 0
        for pictures in data.DataLoader(
            images, batch_sampler=chunks, num_workers=workers, collate_fn=np.stack
        ):
            yield torch.from_numpy(self._card.normalise(pictures)).to(self._device)


def _chunks(count: int, batch: int) -> list[list[int]]:
    """Of nearly equal sizes, so that batch norm never meets a stray last image."""
    return [chunk.tolist() for chunk in np.array_split(np.arange(count), -(-count // batch))]
