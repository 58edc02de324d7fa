"""What must travel with a network's weights: how to feed it, and what its outputs mean."""

from typing import cast, get_args

import numpy as np
from msgspec import Struct, structs

from ..bundle import Fit, Framing, Size
from ..core import GearshiftError

Channels = tuple[float, float, float]  # RGB, in 0-1 pixel units
TIMM_FITS: dict[str, Fit] = {"center": "crop", "squash": "squash", "border": "pad"}


class Card(Struct, frozen=True):
    """The defaults are the common ImageNet preprocessing."""

    name: str
    size: Size = (224, 224)
    framing: Framing = Framing("crop", 0.875, "bilinear")
    mean: Channels = (0.485, 0.456, 0.406)
    std: Channels = (0.229, 0.224, 0.225)
    labels: list[str] = []
    class_ids: list[str] = []
    bgr: bool = False  # the order that the network takes; `mean` and `std` stay RGB
    trained_on: list[str] = []  # fingerprints of a few of its training images
    examples: int | None = None  # how many of the user's images it learnt from
    licence: str | None = None

    def with_fit(self, fit: str) -> "Card":
        """A fit other than the card's own keeps the whole picture, or its whole middle square."""
        if fit not in get_args(Fit):
            raise GearshiftError(f"There is no fit '{fit}'. Choose {', '.join(get_args(Fit))}.")
        if fit == self.framing.fit:
            return self
        framing = Framing(cast(Fit, fit), 1.0, self.framing.interpolation, mean_colour(self.mean))
        return structs.replace(self, framing=framing)

    def normalise(self, pictures: np.ndarray) -> np.ndarray:
        """BGR uint8 [N, H, W, 3] as the network takes it: [N, 3, H, W]."""
        rgb = pictures[..., ::-1].astype(np.float32) / 255
        rgb = (rgb - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(rgb[..., :: -1 if self.bgr else 1]).transpose(0, 3, 1, 2)


def mean_colour(mean: Channels) -> tuple[int, int, int]:
    """As BGR bytes, to pad a picture with."""
    red, green, blue = (round(255 * value) for value in mean)
    return blue, green, red
