"""A PyTorch module at one size as a variant."""

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from ...bundle import Size
from ...calibration.card import Card
from ...core import GearshiftError
from ...training.frozen import at_size
from .batch_axis import free_batch
from .tracer import trace_module
from .variant import Variant, is_one_row


@torch.no_grad()
def variant_of(module: nn.Module, card: Card, size: Size) -> Variant:
    module = at_size(module, size)
    one = module(torch.zeros(1, 3, *size))
    if not isinstance(one, torch.Tensor) or not is_one_row(one.shape):
        found = f"shape {tuple(one.shape)}" if isinstance(one, torch.Tensor) else type(one).__name__
        raise GearshiftError(f"A classifier returns one tensor [batch, classes]; this model returns {found}.")

    @torch.no_grad()
    def scores(images: np.ndarray) -> np.ndarray:
        singles = torch.from_numpy(images).contiguous().split(1)
        return np.stack([module(image).flatten().numpy() for image in singles])

    def graph() -> ir.Model:
        if _takes_batches(module, size, one.numel()):
            return trace_module(module, size)
        return free_batch(trace_module(module, size, batched=False), size, 1, scores)

    return Variant(card, size, one.numel(), scores, graph)


@torch.no_grad()
def _takes_batches(module: nn.Module, size: Size, outputs: int) -> bool:
    try:
        two = module(torch.zeros(2, 3, *size))
    except RuntimeError:  # such as after view(1, -1)
        return False
    return len(two) == 2 and two.numel() == 2 * outputs
