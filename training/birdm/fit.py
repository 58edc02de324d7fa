"""Fitting BiRDM on a frozen encoder's cached maps, and weighing the four terms of its score."""

from collections.abc import Iterable, Iterator
from itertools import islice, product

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from ...calibration.card import Card
from ...calibration.dataset import Dataset
from ...calibration.ood import auroc
from ...core import GearshiftError, first_line, track
from ...devices.vision import Picture, resize
from ..pretrained import load_pretrained
from .network import PROTOTYPES, BiRDM, Encoder

SCALE = 5 / 7  # of the encoder's own size: half the work
BATCH = 32
EPOCHS = 40
FEWEST_STEPS = 50
MOST_STEPS = 4000
LEARNING_RATE = 0.005
AUXILIARY_EVERY = 5
RESEED_EVERY = 50
RESEED_UNTIL = 0.7
WEIGHTS = (0, 0.25, 0.5, 1, 2)
WORTH_IT = 0.02  # of AUROC, for each unit of weight: the unknowns at hand are few, or only stand-ins

Maps = list[Tensor]


class Scorer(nn.Module):
    """Normalised images to `ood_score`."""

    def __init__(self, encoder: Encoder, network: BiRDM, weights: Tensor, offset: float) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = network
        self.offset = offset
        self.weights = nn.Parameter(weights)

    def forward(self, images: Tensor) -> Tensor:
        return (self.network.terms(self.encoder(images)) * self.weights).sum(1) + self.offset


def fit_birdm(
    backbone: str,
    known: Dataset,
    other_known: Dataset,
    unknown: Iterable[Picture],
    auxiliary: Dataset | None,
    modulation: bool = True,
    uncropped: bool = False,
) -> tuple[Scorer, Card, float]:
    """The scorer, how to feed it, and its AUROC on `other_known` and `unknown`, which weigh its terms."""
    encoder, card = load_encoder(backbone)
    card = replace(card, framing=card.framing.uncropped()) if uncropped else card
    maps = encode(encoder, card, known.pictures("Encoding known images"))
    others = encode(encoder, card, auxiliary.pictures("Encoding auxiliary images")) if auxiliary else None
    network = fit_network(maps, others, modulation)
    with torch.no_grad():
        usual, unusual = (
            network.terms(encode(encoder, card, pictures)) for pictures in (other_known.pictures(), unknown)
        )
    weights = weigh_terms(usual, unusual)
    offset = -(usual.mean(0) * weights)[1:].sum().item()  # so that scores keep the first term's scale
    measured = auroc((usual @ weights).numpy(), (unusual @ weights).numpy())
    return Scorer(encoder, network, weights, offset).eval(), card, measured


def fit_network(maps: Maps, auxiliary: Maps | None, modulation: bool = True) -> BiRDM:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _train(BiRDM(maps, modulation), maps, auxiliary).eval()


def weigh_terms(known: Tensor, unknown: Tensor) -> Tensor:
    """The reconstruction error counts once. The others count, at its spread, as far as they help."""
    spread = known.std(0)
    to_first = (spread[0] / spread).where(spread > 1e-9, 0)

    def merit(weights: tuple[float, ...]) -> float:
        scores = ((terms @ (torch.tensor(weights) * to_first)).numpy() for terms in (known, unknown))
        return auroc(*scores) - WORTH_IT * sum(weights)

    weights = torch.tensor(max(product([1.0], WEIGHTS, WEIGHTS, WEIGHTS), key=merit)) * to_first
    weights[0] = 1
    return weights


def load_encoder(backbone: str) -> tuple[Encoder, Card]:
    pretrained = load_pretrained(backbone)
    side = max(32, round(pretrained.card.size[0] * SCALE / 32) * 32)
    encoder = Encoder(pretrained.module).eval().requires_grad_(False)
    try:
        torch.cat(encoder(torch.zeros(1, 3, side, side)), 2)
    except (AttributeError, AssertionError, RuntimeError) as error:
        raise GearshiftError(
            f"{backbone} cannot be BiRDM's encoder: {first_line(error)}. Choose a convolutional timm model."
        ) from error
    return encoder, replace(pretrained.card, size=(side, side))


def encode(encoder: Encoder, card: Card, pictures: Iterable[Picture]) -> Maps:
    resized: Iterator[Picture] = (resize(picture, card.size, card.framing) for picture in pictures)
    batches = []
    while batch := list(islice(resized, BATCH)):
        batches.append(encoder(torch.from_numpy(card.normalise(np.stack(batch)))))
    return [torch.cat(stage) for stage in zip(*batches, strict=True)]


def _train(network: BiRDM, maps: Maps, auxiliary: Maps | None) -> BiRDM:
    steps = min(max(EPOCHS * len(maps[0]) // BATCH, FEWEST_STEPS), MOST_STEPS)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, betas=(0.5, 0.999), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in track(range(steps), "Fitting BiRDM"):
        if step % RESEED_EVERY == 0 and step < RESEED_UNTIL * steps:
            _reseed(network, _draw(maps, PROTOTYPES), everything=step == 0)
        optimiser.zero_grad()
        network.train().loss(_draw(maps, BATCH)).backward()
        optimiser.step()
        if auxiliary and (step + 1) % AUXILIARY_EVERY == 0:
            optimiser.zero_grad()
            loss = network.eval().auxiliary_loss(_draw(auxiliary, BATCH))
            loss.backward(inputs=list(network.bn_sim.parameters()))
            optimiser.step()
        schedule.step()
    return network


@torch.no_grad()
def _reseed(network: BiRDM, maps: Maps, everything: bool) -> None:
    """Move the prototypes that nothing uses onto real features."""
    z = network.train().normalised(network.encode(maps)).flatten(0, 1)
    unused = (network.nearest(z).bincount(minlength=PROTOTYPES) == 0) | everything
    network.prototypes[unused] = z[torch.randperm(len(z))[: int(unused.sum())]]


def _draw(maps: Maps, count: int) -> Maps:
    chosen = torch.randint(len(maps[0]), (count,))
    return [stage[chosen] for stage in maps]
