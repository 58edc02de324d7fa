"""One network at one size, whichever framework it came from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import onnx_ir as ir

from ...bundle import MAX_SIDE, Size, size_name
from ...calibration.card import Card
from ...calibration.dataset import Dataset
from ...core import GearshiftError

if TYPE_CHECKING:
    from torch import nn

Scores = Callable[[np.ndarray], np.ndarray]  # normalised RGB [N, 3, H, W] to [N, outputs]
Doubt = Literal["range", "order", "framing"]  # --mean and --std; --bgr; --fit and --crop

DOUBTS: tuple[Doubt, ...] = get_args(Doubt)
LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)
DEFAULT_SCALES = (6 / 7, 5 / 7, 4 / 7)  # below 224: 192, 160 and 128


@dataclass(frozen=True)
class Variant:
    card: Card
    size: Size
    outputs: int
    scores: Scores  # by the original, in its own framework
    graph: Callable[[], ir.Model]  # the same function, at our opset
    family: str = "network"  # variants of one family share a weights file
    prefix: str = ""
    grey: bool = False
    doubts: frozenset[Doubt] | None = None  # the card's guessed parts; None if it came with the model
    multi_label: bool = False
    is_ours: bool = False  # from `train`
    temperature: float | None = None
    accuracy: float | None = None  # on held-back images, where its head was fitted just now
    shortfall: float | None = None
    depth: float = 1
    class_token: int = 0
    needs_head: bool = False  # its head is arbitrary, unless it can be refitted
    refit: Callable[[Card, Dataset], "Variant"] | None = None  # where its head is another size's
    backbone: "nn.Module | None" = None  # of a PyTorch model

    @property
    def name(self) -> str:
        return f"{self.prefix}{f'd{self.depth:g}-' * (self.depth < 1)}r{size_name(self.size)}-fp32"

    def with_card(self, card: Card) -> "Variant":
        return replace(self, card=card)


def at_sizes(make: Callable[[Size], Variant], sizes: Sequence[Size] | None, native: Size) -> list[Variant]:
    """By default the model's own size, and those smaller ones that it can run."""
    variants = [make(size) for size in sizes or [native]]
    for scale in () if sizes else DEFAULT_SCALES:
        height, width = (max(32, round(side * scale / 32) * 32) for side in native)
        if height < variants[-1].size[0]:
            with suppress(GearshiftError):
                variants.append(make((height, width)))
    return variants


def parse_sizes(resolutions: Sequence[int | str | Size] | None) -> list[Size] | None:
    if isinstance(resolutions, int | str):
        resolutions = [resolutions]
    sizes = None if resolutions is None else list(dict.fromkeys(map(parse_size, resolutions)))
    if sizes == []:
        raise GearshiftError("No resolution was given. Name at least one, such as 224.")
    return sizes


def parse_size(resolution: int | str | Size) -> Size:
    """224, "224", "128x416" or (128, 416), the height first."""
    parts = resolution if isinstance(resolution, tuple | list) else str(resolution).lower().split("x")
    sides = [str(part).strip() for part in parts]
    valid = all(side.isdecimal() and len(side) < 9 and 1 <= int(side) <= MAX_SIDE for side in sides)
    if len(sides) not in (1, 2) or not valid:
        raise GearshiftError(
            f"'{resolution}' is not a resolution. Write a side from 1 to {MAX_SIDE}, or HEIGHTxWIDTH."
        )
    return int(sides[0]), int(sides[-1])


def is_one_row(shape: Sequence[int]) -> bool:
    """Whether an output for one image is a list of scores, and not a map or a table."""
    return sum(side > 1 for side in shape) <= 1
