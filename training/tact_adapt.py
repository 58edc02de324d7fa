"""TACT-adapt (Liu et al., NeurIPS 2025): under fixed heads, a backbone learns TACT's answers on frames.

    L = CE(g(x), TACT's answer) + lambda * information(g(x))

Ours: it goes over a folder many times, at each head's size in turn; x may be one of the frame's views; and
labelled images join each batch, whose views no longer bear the cue that misled the head.
"""

import random
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import CosineAnnealingLR

from ..bundle import Size
from ..calibration.card import Card
from ..calibration.dataset import Dataset
from ..core import GearshiftError, log, track
from ..devices.vision import Picture, Scale, read_image, resize
from ..devices.vision.augmentations import changes_for
from .anyda.losses import information
from .anyda.pseudo_labels import is_even
from .cluster import Cluster
from .frozen import Frozen, FrozenHead, Shape

VIEWS = 8
FRAMES = 24  # in a batch
LABELLED = 16  # source images in a batch
STEPS = 200
LEARNING_RATE = 3e-4
INFORMATION_WEIGHT = 1.0
MOST_FRAMES = 2000
SHORTEST = 0.02  # of the views' whole spread: a direction about this short is not trimmed


def adapt_with_tact(
    network: Frozen,
    card: Card,
    source: Dataset,
    target: Dataset,
    cluster: Cluster,
    augment: str,
    known_even: bool,
    steps: int | None,
    learning_rate: float | None,
    seed: int,
) -> Frozen:
    steps = steps or STEPS
    scale = Scale(source.paths + target.paths)
    changes = changes_for(augment, VIEWS)
    backbone = network.backbone.eval()
    heads = [(shape.size, head.layer.to(cluster.device)) for shape, head in network.heads.items()]

    def views(path: Path, size: Size, which: Iterable[int]) -> list[Picture]:
        """View 0 is the picture as it is."""
        picture = resize(read_image(path, scale=scale), size, card.framing)
        return [changes[at - 1](picture) if at else picture for at in which]

    def features(pictures: list[Picture]) -> Tensor:
        images = torch.from_numpy(card.normalise(np.stack(pictures))).to(cluster.device)
        with cluster.fast_math():
            return backbone(images).float()

    size, head = heads[0]
    frames = target.sample(MOST_FRAMES).paths
    with torch.no_grad():
        rows = [features(views(path, size, range(1 + VIEWS))) for path in track(frames, "TACT's answers")]
        logits, share = tact_answers(torch.stack(rows), head)
    if not share:
        log.warning("Changing the %s only weakens this model, so it learns its own answers.", augment)
    labels = logits.argmax(1)
    even = known_even or is_even(labels.bincount(minlength=logits.shape[1]) / len(labels))
    answers = list(zip(frames, labels.tolist(), strict=True))

    draw = random.Random(seed)
    optimiser = torch.optim.Adam(backbone.parameters(), learning_rate or LEARNING_RATE)
    schedule = CosineAnnealingLR(optimiser, steps)
    labelled = ((path, source.label_of(path)) for path in source.draw_evenly(draw, steps * LABELLED))
    for step in track(range(steps), "Learning TACT's answers"):
        size, head = heads[step % len(heads)]
        paths, labels = zip(*draw.choices(answers, k=FRAMES), *islice(labelled, LABELLED), strict=True)
        drawn = (views(path, size, [draw.randint(0, VIEWS) * (draw.random() < share)]) for path in paths)
        logits = head(features([picture for [picture] in drawn]))
        loss = cross_entropy(logits, torch.tensor(labels, device=cluster.device))
        loss = loss + even * INFORMATION_WEIGHT * information(logits[:FRAMES])
        if not loss.isfinite():
            raise GearshiftError(f"The loss turned NaN at step {step + 1}. Give a lower --learning-rate.")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return Frozen(
        backbone, {Shape(1.0, size): FrozenHead(head) for size, head in heads}
    )  # with no temperatures


def tact_answers(views: Tensor, head: nn.Linear) -> tuple[Tensor, float]:
    """From features [frames, views, D], the logits of a bundle's TACT graph whose means are of these frames.

    Also the share of the trimming that it applies.
    """
    original = views[:, 0]
    mean = views.mean(1)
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
