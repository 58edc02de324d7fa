"""A network from `train` as variants: a frozen backbone's heads, or AnyDA's subnets."""

import math
from dataclasses import replace
from pathlib import Path

import msgspec
import torch
from torch import nn

from ...bundle import Size, size_name
from ...calibration.card import Card
from ...calibration.dataset import Dataset
from ...core import GearshiftError
from ...training.anyda.elastic import ElasticResNet
from ...training.batches import Batches
from ...training.frozen import Frozen, SizedHead, fit_heads_at
from ...training.net_file import load_net
from .torch_variant import variant_of
from .variant import Variant


def trained_variants(path: Path, sizes: list[Size] | None) -> list[Variant]:
    net = load_net(path)
    card = msgspec.structs.replace(net.card, name=f"{path.name} ({net.card.name})")
    if isinstance(net.module, ElasticResNet):
        return _subnets(net.module, card, sizes)
    return [_under_nearest_head(net.module, card, size) for size in sizes or net.module.heads]


def _under_nearest_head(frozen: Frozen, card: Card, size: Size) -> Variant:
    def under(head: SizedHead, card: Card) -> Variant:
        variant = variant_of(nn.Sequential(frozen.backbone, head.layer), card, size)
        return replace(variant, is_ours=True, temperature=head.temperature, accuracy=head.accuracy)

    def refit(card: Card, images: Dataset) -> Variant:
        batches = Batches(card, torch.device("cpu"), images)
        return under(fit_heads_at(frozen.backbone, [size], batches, images)[size], card)

    nearest = min(frozen.heads, key=lambda own: abs(math.log(math.prod(own) / math.prod(size))))
    return replace(under(frozen.heads[nearest], card), refit=None if nearest == size else refit)


def _subnets(network: ElasticResNet, card: Card, sizes: list[Size] | None) -> list[Variant]:
    trained = {(side, side) for side in network.grid.resolutions}
    if untrained := set(sizes or ()) - trained:
        raise GearshiftError(
            f"This network has no subnets at resolution {size_name(min(untrained))}. "
            f"Choose from {', '.join(map(str, network.grid.resolutions))}, or train it with --resolutions."
        )
    variants = []
    for subnet in network.subnets:
        width, depth, side = subnet
        if not sizes or (side, side) in sizes:
            variant = variant_of(network.standalone(subnet), card, (side, side))
            names = {"family": f"w{width}", "prefix": f"w{width}-d{depth}-"}
            temperature = network.temperatures.get(subnet)
            variants.append(replace(variant, is_ours=True, temperature=temperature, **names))
    return variants
