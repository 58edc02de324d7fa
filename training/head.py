"""A frozen backbone's features, and a head that was fitted on them as a layer."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ..calibration.heads import Head
from ..core import track
from .batches import Batches

BATCH = 32


@torch.no_grad()
def cache_features(
    backbone: nn.Module, batches: Batches, paths: Sequence[Path], size: tuple[int, int]
) -> Tensor:
    images = batches.deployed(paths, size, BATCH)
    steps = track(range(0, len(paths), BATCH), "Computing features")
    return torch.cat([backbone.eval()(batch).float().cpu() for _, batch in zip(steps, images, strict=True)])


def layer_of(head: Head) -> nn.Linear:
    layer = nn.Linear(*head.weight.shape[::-1])
    layer.load_state_dict({"weight": torch.from_numpy(head.weight), "bias": torch.from_numpy(head.bias)})
    return layer
