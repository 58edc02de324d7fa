"""A linear head on a frozen backbone's cached features."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..core.progress import track
from .batches import Batches

BATCH = 32
PENALTY = 0.05  # on the squared weights, for features of unit length


@torch.no_grad()
def cache_features(
    backbone: nn.Module, batches: Batches, paths: Sequence[Path], size: tuple[int, int]
) -> Tensor:
    images = batches.deployed(paths, size, BATCH)
    steps = track(range(0, len(paths), BATCH), "Computing features")
    return torch.cat([backbone.eval()(batch).float().cpu() for _, batch in zip(steps, images, strict=True)])


def fit_head(features: Tensor, labels: Tensor, classes: int, penalty: float = PENALTY) -> nn.Linear:
    """Logistic regression in which every class counts equally."""
    centre = features.mean(0)
    length = (features - centre).norm(dim=1).mean().clamp(min=1e-6)
    inputs = (features - centre) / length
    balance = len(labels) / classes / labels.bincount(minlength=classes).clamp(min=1)
    weight = torch.zeros(classes, features.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=200, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = cross_entropy(inputs @ weight.T + bias, labels, balance, reduction="sum")
        total = (misfit + penalty * weight.square().sum()) / len(labels)
        total.backward()
        return total

    optimiser.step(loss)
    head = nn.Linear(features.shape[1], classes)
    with torch.no_grad():
        head.weight.copy_(weight / length)
        head.bias.copy_(bias - head.weight @ centre)
    return head
