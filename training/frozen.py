"""A frozen backbone under a head for each size. Its features differ with the size, so one would not do."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torchvision.models import VisionTransformer

from ..bundle.framing import Size, size_name
from ..calibration.dataset import Dataset
from ..calibration.temperature import fit_temperature
from ..core.errors import GearshiftError, first_line
from ..core.progress import log
from .batches import Batches
from .head import cache_features, fit_head

SIDES = (224, 192, 160, 128, 96, 64)
FOLDS = 5

Fit = Callable[[Tensor, Tensor, int], nn.Linear]


class SizedHead(NamedTuple):
    layer: nn.Linear
    temperature: float | None = None
    accuracy: float | None = None  # on images that were held back, where it was fitted just now


class Frozen(nn.Module):
    def __init__(self, backbone: nn.Module, heads: dict[Size, SizedHead]) -> None:
        super().__init__()
        self.backbone, self.heads = backbone, heads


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


def fit_at(
    backbone: nn.Module, size: Size, batches: Batches, images: Dataset, classes: int, fit: Fit = fit_head
) -> SizedHead:
    """The head learns from every image. Its temperature comes from heads that each leave a fifth out."""
    features = cache_features(at_size(backbone, size), batches, images.paths, size)
    truth, folds = torch.tensor(images.truth()), torch.tensor(images.folds(FOLDS))
    probs, seen = [], []
    for fold in range(FOLDS):
        learnt = folds != fold
        if truth[learnt].unique().numel() == classes and not learnt.all():
            head = fit(features[learnt], truth[learnt], classes)
            probs.append(head(features[~learnt]).detach().softmax(1).numpy())
            seen.append(truth[~learnt].numpy())
    layer = fit(features, truth, classes)
    if not probs:
        return SizedHead(layer)
    probs, seen = np.concatenate(probs), np.concatenate(seen)
    head = SizedHead(layer, fit_temperature(probs, seen), round(float(np.mean(probs.argmax(1) == seen)), 6))
    message = "At %s pixels: %.1f%% right on held-back images; temperature %.2f"
    log.info(message, size_name(size), 100 * (head.accuracy or 0), head.temperature)
    return head


def takes_any_size(module: nn.Module) -> bool:
    """Unlike a transformer, which `at_size` must copy."""
    return not _resizable(module)


def _resizable(module: nn.Module) -> Any:
    return next((part for part in module.modules() if hasattr(part, "set_input_size")), None)


def _resampled(module: VisionTransformer, size: Size) -> VisionTransformer:
    module = copy.deepcopy(module)
    grid = [side // module.patch_size for side in size]
    module.encoder.pos_embedding = nn.Parameter(resample_abs_pos_embed(module.encoder.pos_embedding, grid))
    module.image_size = size[0]
    return module
