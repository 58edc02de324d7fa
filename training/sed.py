"""SED (Rubinstein et al., arXiv 2409.16797): heads on frozen features, trained in pairs to disagree.

For a reference head R and another O, with c = argmax p_R, a = p_R(c) and b = p_O(c):

    G = -log(a (1 - b) + b (1 - a));    alpha = min(l / mean(l)^2, cap),  l = CE(the pair's mean logits)
    L = (mean CE + lambda * mean(alpha G)) / 2

The cap is ours: on a small set the mean loss nears zero, and alpha grows without bound. So is a
further G on spoilt copies of the images, which gives the heads something strange to disagree about.
"""

import random
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..calibration.heads import Head

MEMBERS = 5
BATCH = 64
EPOCHS = 40
FEWEST_STEPS = 200
MOST_STEPS = 1500
LEARNING_RATE = 0.07  # divided, as the starting weights are, by the root of the features' width
WIDE_START = 3  # times the usual weights: where no image pulls them together, the heads stay apart


@dataclass(frozen=True)
class Settings:
    hidden: int = 0  # the width of a hidden layer; 0 is a linear head
    disagreement: float = 0.0  # lambda
    cap: float = 1.0
    smoothing: float = 0.0
    on_spoilt: float = 0.0  # the weight of G on spoilt copies

    def __str__(self) -> str:
        shape = f"{self.hidden} hidden units" if self.hidden else "linear"
        if self.on_spoilt:
            return f"{shape}, disagreeing on spoilt copies"
        return f"{shape}, lambda {self.disagreement:g}" + f", cap {self.cap:g}" * bool(self.disagreement)


CANDIDATES = [
    Settings(hidden, **loss)
    for hidden in (0, 128)
    for loss in ({}, {"disagreement": 0.05}, {"disagreement": 0.5, "cap": 10}, {"on_spoilt": 0.1})
]
FOR_SOUP = Settings(disagreement=0.05, smoothing=0.1)


def a2d(reference: Tensor, other: Tensor) -> Tensor:
    """G for each image, from two heads' logits."""
    a, predicted = reference.softmax(1).max(1)
    b = other.softmax(1).gather(1, predicted[:, None])[:, 0]
    return -torch.log(a * (1 - b) + b * (1 - a) + 1e-9)


def adaptive_weights(logits: Tensor, labels: Tensor, cap: float) -> Tensor:
    losses = cross_entropy(logits.detach(), labels, reduction="none")
    return (losses / losses.mean().square().clamp(min=1e-12)).clamp(max=cap)


def pair_loss(reference: Tensor, other: Tensor, labels: Tensor, settings: Settings) -> Tensor:
    fit = cross_entropy(torch.cat([reference, other]), labels.repeat(2), label_smoothing=settings.smoothing)
    weights = adaptive_weights((reference + other) / 2, labels, settings.cap)
    return (fit + settings.disagreement * (weights * a2d(reference, other)).mean()) / 2


def fit_heads(
    inputs: Tensor, labels: Tensor, classes: int, settings: Settings, spoilt: Tensor | None = None
) -> list[nn.Sequential]:
    """`inputs` and `spoilt` are features of about unit variance. Every class is drawn equally often."""
    steps = min(max(EPOCHS * len(inputs) // BATCH, FEWEST_STEPS), MOST_STEPS)
    draw = random.Random(0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        heads = [new_head(inputs.shape[1], settings.hidden, classes) for _ in range(MEMBERS)]
        batches = torch.multinomial(1 / labels.bincount()[labels], steps * BATCH, True).view(steps, BATCH)
    rate = LEARNING_RATE / inputs.shape[1] ** 0.5
    optimiser = torch.optim.Adam(nn.ModuleList(heads).parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for batch in batches:
        optimiser.zero_grad()
        reference, other = draw.sample(heads, 2)
        loss = pair_loss(reference(inputs[batch]), other(inputs[batch]), labels[batch], settings)
        if settings.on_spoilt and spoilt is not None and len(spoilt):
            strange = spoilt[draw.choices(range(len(spoilt)), k=BATCH)]
            loss = loss + settings.on_spoilt * a2d(reference(strange), other(strange)).mean()
        loss.backward()
        optimiser.step()
        schedule.step()
    return heads


def soup(features: np.ndarray, truth: np.ndarray, classes: int, settings: Settings = FOR_SOUP) -> Head:
    """One linear head on the raw features, whose weights are the mean of the heads'."""
    centre = features.mean(0)
    spread = max(float((features - centre).std(ddof=1)), 1e-6)
    heads = fit_heads(
        torch.from_numpy((features - centre) / spread), torch.from_numpy(truth), classes, settings
    )
    members = zip(*(head.parameters() for head in heads), strict=True)
    weight, bias = (torch.stack(each).mean(0).detach().numpy() for each in members)
    return Head(weight / spread, bias - weight / spread @ centre)


def new_head(width: int, hidden: int, classes: int) -> nn.Sequential:
    first = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
    head = nn.Sequential(*first, nn.Linear(hidden or width, classes))
    for parameter in head.parameters():
        parameter.data *= WIDE_START
    return head
