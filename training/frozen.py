"""A frozen backbone under a head for each size. Its features differ with the size, so one would not do."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from timm.layers import resample_abs_pos_embed
from torch import nn
from torchvision.models import VisionTransformer

from ..bundle import Size, size_name
from ..calibration.cross_validation import examples_in, split_by_time
from ..calibration.dataset import Dataset
from ..calibration.heads import FitHead, cross_validate, fit_head
from ..core import GearshiftError, first_line, log
from .batches import Batches
from .head import cache_features, layer_of

SIDES = (224, 192, 160, 128, 96, 64)


class SizedHead(NamedTuple):
    layer: nn.Linear
    temperature: float | None = None
    accuracy: float | None = None  # on images that were held back, where it was fitted just now


class Frozen(nn.Module):
    def __init__(self, backbone: nn.Module, heads: dict[Size, SizedHead]) -> None:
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


def fit_heads_at(
    backbone: nn.Module, sizes: Sequence[Size], batches: Batches, images: Dataset, fit: FitHead = fit_head
) -> dict[Size, SizedHead]:
    """The heads are fitted as `teach` fits its own. `images` must have every class."""
    examples = examples_in(images, {folder: str(index) for folder, index in images.classes.items()})
    split = split_by_time(examples, [str(index) for index in range(max(images.classes.values()) + 1)])
    heads = {}
    for size in sizes:
        features = cache_features(at_size(backbone, size), batches, [each.path for each in examples], size)
        head, temperature, estimate, _ = cross_validate(features.numpy(), split, fit)
        heads[size] = SizedHead(layer_of(head), temperature, estimate["accuracy"])
        log.info("Right at %s pixels, on held-back images: %s", size_name(size), estimate["in_words"])
    return heads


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
