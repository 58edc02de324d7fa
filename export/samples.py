"""Real photos for probes and the demo. They ship with scikit-image, so no user's photo enters a bundle."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from ..bundle import Framing, Size
from ..devices.vision import Picture, read_image, resize

# CC0: the cat (Stefan van der Walt) and the coffee (Rachel Michetti). Public domain: SpaceX's rocket.
PHOTOS = ("chelsea.png", "coffee.png", "rocket.jpg")


def sample_photos(names: Sequence[str] = PHOTOS) -> list[Picture]:
    return [read_image(Path(str(files("skimage.data") / name))) for name in names]


def gear_probes(size: Size, framing: Framing, name: str = "image") -> list[dict[str, np.ndarray]]:
    return as_probes(name, np.stack([resize(photo, size, framing) for photo in sample_photos()]))


def as_probes(name: str, rows: np.ndarray) -> list[dict[str, np.ndarray]]:
    """Two feeds for the input `name`: the first row alone, and the others in a batch."""
    return [{name: rows[:1]}, {name: rows[1:]}]
