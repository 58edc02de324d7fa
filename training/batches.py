"""Batches read from disk as they are needed. Each image's augmentation follows from its own seed."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms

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


class Batches:
    """Normalised images on `device`."""

    def __init__(self, card: Card, device: torch.device, *folders: Dataset | None) -> None:
        self._card = card
        self._device = device
        self._scale = Scale([path for folder in folders if folder for path in folder.paths])

    def augmented(
        self, draws: Sequence[tuple[Path, int]], wanted: Augmentation, batch: int
    ) -> Iterator[Tensor]:
        return self._load(draws, partial(self._augmented, wanted), batch)

    def deployed(self, paths: Sequence[Path], size: tuple[int, int], batch: int = 64) -> Iterator[Tensor]:
        """The images are resized as the runtime will resize them."""
        return self._load(paths, partial(self._resized, size), batch)

    def _resized(self, size: tuple[int, int], path: Path) -> Picture:
        return resize(read_image(path, scale=self._scale), size, self._card.framing)

    def _augmented(self, wanted: Augmentation, draw: tuple[Path, int]) -> Picture:
        path, seed = draw
        crop = transforms.RandomResizedCrop(wanted.side, (wanted.smallest_crop, 1))
        flip = transforms.RandomHorizontalFlip(0.5 * wanted.flip)
        distort = transforms.RandomApply([transforms.RandAugment(2, 10)], wanted.distorted_share)
        picture = read_image(path, scale=self._scale)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            is_whole = False
            if self._card.framing.fit != "crop":
                is_whole = bool(torch.rand(()) < WHOLE_SHARE)
                side = wanted.side if is_whole else round(wanted.side / math.sqrt(wanted.smallest_crop))
                picture = resize(picture, (side, side), self._card.framing)
            image = Image.fromarray(picture[..., ::-1])
            return np.asarray(distort(flip(image if is_whole else crop(image))))[..., ::-1]

    def _load(self, items: Any, read: Callable[[Any], Picture], batch: int) -> Iterator[Tensor]:
        # Batches are of nearly equal sizes, so that batch norm never meets a stray last image.
        chunks = [each.tolist() for each in np.array_split(range(len(items)), math.ceil(len(items) / batch))]
        # On a CPU, workers would only take cores from training.
        workers = min(MAX_WORKERS, os.cpu_count() or 1) if self._device.type == "cuda" else 0
        stack = partial(_read_batch, read)
        for pictures in DataLoader(items, batch_sampler=chunks, num_workers=workers, collate_fn=stack):
            yield torch.from_numpy(self._card.normalise(pictures)).to(self._device)


def _read_batch(read: Callable[[Any], Picture], items: list[Any]) -> np.ndarray:
    return np.stack([read(item) for item in items])
