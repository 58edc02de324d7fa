"""A frozen backbone under a head for each depth and size. Its features differ with both."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from torch import nn
from torchvision.models import VisionTransformer

from ..bundle import Gear, Size, size_name
from ..calibration.cross_validation import examples_in, split_by_time
from ..calibration.dataset import Dataset
from ..calibration.heads import FitHead, best_pooling, fit_head
from ..calibration.shortfall import compare_gears
from ..core import GearshiftError, first_line, log
from .batches import Batches
from .depth import DEPTHS, Cut, Pooled, checked_depths, cuts_at
from .head import cache_features, layer_of

SIDES = (224, 192, 160, 128, 96, 64)


class Shape(NamedTuple):
    depth: float
    size: Size


class FrozenHead(NamedTuple):
    layer: nn.Linear
    temperature: float | None = None
    accuracy: float | None = None  # on images that were held back, where it was fitted just now
    shortfall: float | None = None


class Frozen(nn.Module):
    def __init__(self, backbone: nn.Module, heads: dict[Shape, FrozenHead]) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = heads


@torch.no_grad()
def at_size(module: nn.Module, size: Size) -> nn.Module:
    """The module, proved at this size. A transformer is copied, to resample its position embedding."""
    try:
        if _resizable(module):
            module = copy.deepcopy(module)
            _resizable(module).set_input_size(img_size=size)
        elif isinstance(module, VisionTransformer) and size != (module.image_size,) * 2:
            module = _resampled(module, size)
        device = next(module.parameters(), torch.empty(0)).device
        module.eval()(torch.zeros(1, 3, *size, device=device))
    except Exception as error:  # whatever the user's forward pass raises
        raise GearshiftError(
            f"The model cannot run an RGB image at resolution {size_name(size)}: "
            f"{first_line(error)}. Choose other resolutions."
        ) from error
    return module


def sizes_for(backbone: nn.Module, own: Size, sides: Sequence[int] | None) -> list[Size]:
    """By default its own size, and those of the usual smaller ones that it can run."""
    sizes = [(side, side) for side in sorted(set(sides), reverse=True)] if sides else [own]
    for size in sizes:
        at_size(backbone, size)
    for side in () if sides else SIDES:
        with suppress(GearshiftError):
            if side < min(own):
                at_size(backbone, (side, side))
                sizes.append((side, side))
    return sizes


def depths_for(backbone: nn.Module, size: Size, asked: Sequence[float] | None) -> list[float]:
    """By default the usual ones, if it can be cut short."""
    try:
        return list(
            cuts_at(at_size(backbone, size), size, checked_depths(DEPTHS if asked is None else asked))
        )
    except GearshiftError:
        if asked is not None:
            raise
        return [1.0]


def cut_short(backbone: nn.Module, shape: Shape) -> tuple[nn.Module, int]:
    """A module that gives the features of that shape, and the width of the class token that starts them."""
    sized = at_size(backbone, shape.size)
    [cut] = cuts_at(sized, shape.size, [shape.depth]).values()
    return Pooled(sized, [cut]) if cut.block else sized, cut.class_token


@torch.no_grad()
def _features_by_depth(
    backbone: nn.Module, size: Size, depths: Sequence[float], batches: Batches, paths: list[Path]
) -> Iterator[tuple[float, Cut, np.ndarray]]:
    sized = at_size(backbone, size)
    cuts = [next(iter(cuts_at(sized, size, [depth]).values())) for depth in depths]
    pooled = Pooled(sized, cuts)
    widths = [part.shape[1] for part in pooled.parts(next(iter(batches.deployed(paths[:1], size))))]
    parts = cache_features(pooled, batches, paths, size).split(widths, 1)
    return zip(depths, cuts, (part.numpy() for part in parts), strict=True)


def fit_heads_at(
    backbone: nn.Module,
    depths: Sequence[float],
    sizes: Sequence[Size],
    batches: Batches,
    images: Dataset,
    fit: FitHead = fit_head,
) -> dict[Shape, FrozenHead]:
    """The heads are fitted and ranked as `teach` does its own. `images` must have every class."""
    examples = examples_in(images, {folder: str(index) for folder, index in images.classes.items()})
    split = split_by_time(examples, [str(index) for index in range(max(images.classes.values()) + 1)])
    paths = [each.path for each in examples]
    fitted = {}
    for size in sizes:
        for depth, cut, features in _features_by_depth(backbone, size, depths, batches, paths):
            fitted[Shape(depth, size)] = found = best_pooling(features, split, cut.class_token, fit)
            message = "Right on held-back images, at depth %g and %s pixels: %s"
            log.info(message, depth, size_name(size), found.estimate["in_words"])
    # Only the order of the MACs matters.
    gears = [
        Gear(str(s), s.size, "fp32", int(100 * s.depth * math.prod(s.size)), depth=s.depth) for s in fitted
    ]
    guesses = {str(shape): each.probs.argmax(1) for shape, each in fitted.items()}
    losses = compare_gears(gears, split, guesses, {}).shortfalls
    return {
        shape: FrozenHead(layer_of(head), temperature, accuracy, losses[str(shape)] if accuracy else None)
        for shape, (head, temperature, estimate, _) in fitted.items()
        for accuracy in [estimate["accuracy"]]
    }


def takes_any_size(module: nn.Module) -> bool:
    """A transformer does not, so `at_size` must copy it."""
    return not _resizable(module)


def _resizable(module: nn.Module) -> Any:
    return next((part for part in module.modules() if hasattr(part, "set_input_size")), None)


def _resampled(module: VisionTransformer, size: Size) -> VisionTransformer:
    module = copy.deepcopy(module)
    grid = [side // module.patch_size for side in size]
    module.encoder.pos_embedding = nn.Parameter(resample_abs_pos_embed(module.encoder.pos_embedding, grid))
    module.image_size = size[0]
    return module
