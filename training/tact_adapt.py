"""TACT-adapt (Liu et al., NeurIPS 2025): under fixed heads, a backbone learns TACT's answers on frames.

    L = CE(g(x), TACT's answer) + lambda * information(g(x))

Ours: it goes over a folder many times, at each head's size in turn; x may be one of the frame's views; and
labelled images join each batch, whose views no longer bear the cue that misled the head.
"""

import math
import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..bundle.framing import Size
from ..calibration.card import Card
from ..calibration.dataset import Dataset
from ..core.errors import GearshiftError
from ..core.progress import log, track
from ..devices.pixels import add_views, read_image, resize
from .anyda.losses import information
from .anyda.pseudo_labels import is_even
from .cluster import Cluster
from .frozen import Frozen, SizedHead

VIEWS = 8
FRAMES, LABELLED = 24, 16  # in a batch
STEPS, LEARNING_RATE, INFORMATION_WEIGHT = 200, 3e-4, 1.0
MOST_FRAMES = 2000
SHORTEST = 0.02  # of the views' whole spread: a direction about this short is not trimmed


class TactAdapt:
    def __init__(self, network: Frozen, card: Card, augment: str, cluster: Cluster) -> None:
        self.network, self.card, self.augment, self.cluster = network, card, augment, cluster

    def learn(
        self, source: Dataset, target: Dataset, steps: int | None, learning_rate: float | None, seed: int
    ) -> Frozen:
        steps, learning_rate = steps or STEPS, learning_rate or LEARNING_RATE
        backbone, device = self.network.backbone.eval(), self.cluster.device
        heads = [(size, head.layer.to(device)) for size, head in self.network.heads.items()]
        answers, share, even = self._answers(target.sample(MOST_FRAMES).paths, *heads[0])
        classes, draw = source.by_class(), random.Random(seed)
        optimiser = torch.optim.Adam(backbone.parameters())
        for step in track(range(steps), "Learning TACT's answers"):
            size, head = heads[step % len(heads)]
            labelled = [draw.choice(group) for group in draw.choices(classes, k=LABELLED)]
            batch = draw.choices(answers, k=FRAMES) + [(path, source.label_of(path)) for path in labelled]
            pictures = [
                self._views(path, size)[draw.randint(0, VIEWS) * (draw.random() < share)] for path, _ in batch
            ]
            logits = head(self._features(np.stack(pictures)))
            loss = cross_entropy(logits, torch.tensor([label for _, label in batch], device=device))
            loss = loss + even * INFORMATION_WEIGHT * information(logits[:FRAMES])
            if not loss.isfinite():
                raise GearshiftError(f"The loss turned NaN at step {step + 1}. Give a lower --learning-rate.")
            optimiser.param_groups[0]["lr"] = learning_rate * (1 + math.cos(math.pi * step / steps)) / 2
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return Frozen(backbone, {size: SizedHead(head) for size, head in heads})  # the temperatures are stale

    @torch.no_grad()
    def _answers(
        self, paths: list[Path], size: Size, head: nn.Linear
    ) -> tuple[list[tuple[Path, int]], float, bool]:
        """Also how far TACT trusts the views, and whether its answers are about equally common."""
        views = [self._features(self._views(path, size)) for path in track(paths, "TACT's answers")]
        logits, share = tact_answers(torch.stack(views), head)
        if not share:
            log.warning(
                "Changing the %s only weakens this model, so it learns its own answers.", self.augment
            )
        labels = logits.argmax(1)
        even = is_even(labels.bincount(minlength=logits.shape[1]) / len(labels))
        return list(zip(paths, labels.tolist(), strict=True)), share, even

    def _views(self, path: Path, size: Size) -> np.ndarray:
        views = np.empty((1 + VIEWS, *size, 3), np.uint8)
        views[0] = resize(read_image(path), size, self.card.framing)
        add_views(views.data.cast("B"), size, self.augment)
        return views

    def _features(self, pictures: np.ndarray) -> Tensor:
        images = torch.from_numpy(self.card.normalise(pictures)).to(self.cluster.device)
        with self.cluster.fast_math():
            return self.network.backbone(images).float()


def tact_answers(views: Tensor, head: nn.Linear) -> tuple[Tensor, float]:
    """From features [frames, views, D], the logits of a bundle's TACT graph once it has seen every frame.

    Also the share of the trimming that it applies.
    """
    original, mean = views[:, 0], views.mean(1)
    _, spreads, basis = torch.linalg.svd(views - mean[:, None], full_matrices=False)
    basis = basis * (spreads > SHORTEST * spreads.norm(dim=1, keepdim=True))[..., None]
    trimmed = original - ((original - mean)[:, None] @ basis.mT @ basis)[:, 0]
    directions = basis.flatten(0, 1)
    lost = directions.T @ (directions @ head.weight.T) / len(views)

    logits = head(views)
    logits = logits - logits.mean(2, keepdim=True)
    excess = logits[:, 0].amax(1).mean() - logits.amax(2).mean()
    share = (2 - 4 * excess / logits.var(1, correction=0).mean().sqrt().clamp(min=1e-6)).clamp(0, 1)
    return head(original).lerp(head(trimmed) - (trimmed - mean.mean(0)) @ lost, share), share.item()
