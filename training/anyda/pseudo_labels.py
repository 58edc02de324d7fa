"""Pseudo-labels from neighbouring images, and a check for lopsided targets. Both are our additions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...calibration.dataset import NO_LABEL

NEIGHBOURS = 5
TRUST = 0.9  # in the neighbours, against an image's own answer
SPREADS = 20
CENTRE_ROUNDS = 3
CENTRE_SHARPNESS = 15
SURE = 0.65  # the share that a label must hold of the best two classes' probability
EVEN_FROM = 0.6  # the share of the classes that the answers effectively cover


class Opinion(NamedTuple):
    """What one network makes of some images."""

    probs: Tensor
    features: Tensor

    def margin(self) -> float:
        """By how much, in logits, the best class leads on average."""
        best = self.probs.clamp(min=1e-12).topk(2).values.log()
        return (best[:, 0] - best[:, 1]).mean().item()


class PseudoLabels(NamedTuple):
    labels: Tensor  # NO_LABEL where in doubt
    weights: Tensor  # for drawing batches: no class outweighs an average one
    even: bool  # whether the classes look about equally common


def propagate(opinion: Opinion, known_even: bool = False) -> PseudoLabels:
    """Label images by letting those that look alike share their answers."""
    count, classes = opinion.probs.shape
    even = known_even or is_even(opinion.probs.argmax(1).bincount(minlength=classes) / count)
    unit = normalize(opinion.features - opinion.features.mean(0))
    # In a small folder, further neighbours would be of other classes.
    neighbours = min(NEIGHBOURS, count // (2 * classes))
    nearest = (unit @ unit.T).fill_diagonal_(-torch.inf).topk(neighbours).indices
    links = torch.zeros(count, count).scatter_(1, nearest, 1.0)
    links = normalize(links + links.T, p=1)

    def spread(own: Tensor) -> Tensor:
        shared = own
        for _ in range(SPREADS):
            shared = (1 - TRUST) * own + TRUST * links @ shared
        return shared

    # Where classes are even, one that is seldom answered is one that the shift hides.
    probs = spread(_evened(opinion.probs) if even else opinion.probs)
    for _ in range(CENTRE_ROUNDS if even else 0):  # each class's centre in the target gives a second opinion
        centres = normalize(_evened(normalize(probs**3, p=1)).T @ unit)
        second = (CENTRE_SHARPNESS * unit @ centres.T).softmax(1)
        probs = spread(_evened(normalize((second * opinion.probs).sqrt(), p=1)))

    best, labels = probs.topk(2)
    labels = labels[:, 0]
    sure = best[:, 0] >= SURE * best.sum(1)
    weights = (count / classes / labels.bincount()[labels]).clamp(max=1)
    return PseudoLabels(labels.where(sure, NO_LABEL), weights, even)


def _evened(probs: Tensor) -> Tensor:
    for _ in range(3):
        probs = normalize(probs / probs.mean(0).clamp(min=1e-12), p=1)
    return probs


def is_even(shares: Tensor) -> bool:
    covered = torch.special.entr(shares).sum().exp() / len(shares)
    return bool(covered >= EVEN_FROM and shares.max() <= max(0.5, 1.3 / len(shares)))
