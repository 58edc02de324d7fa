"""A network from `train` as variants: a frozen backbone's heads, or AnyDA's subnets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from ...bundle import Size, size_name
from ...calibration.card import Card
from ...calibration.dataset import Dataset
from ...calibration.heads import Head
from ...core import GearshiftError
from ...training.anyda.elastic import ElasticResNet
from ...training.batches import Batches
from ...training.frozen import FrozenHead, Shape, cut_short, fit_heads_at
from ...training.head import layer_of
from ...training.net_file import load_net
from .torch_variant import variant_of
from .variant import Variant


def trained_variants(path: Path, sizes: list[Size] | None, depths: Sequence[float] | None) -> list[Variant]:
    net = load_net(path)
    card = msgspec.structs.replace(net.card, name=f"{path.name} ({net.card.name})")
    if isinstance(net.module, ElasticResNet):
        return _subnets(net.module, card, sizes, depths)
    heads = net.module.heads
    sizes = sizes or list(dict.fromkeys(shape.size for shape in heads))
    depths = depths or list(dict.fromkeys(shape.depth for shape in heads))
    shapes = [Shape(depth, size) for depth in depths for size in sizes]
    variants = [
        headed_variant(net.module.backbone, card, shape, heads.get(shape), len(card.labels))
        for shape in shapes
    ]
    is_ranked = heads.keys() >= {*shapes}  # a head that is fitted now was not compared with the others
    return [
        replace(each, is_ours=True, needs_head=False, shortfall=each.shortfall if is_ranked else None)
        for each in variants
    ]


def headed_variant(
    backbone: nn.Module, card: Card, shape: Shape, head: FrozenHead | None, outputs: int
) -> Variant:
    """Without a `head` it gets an arbitrary one, which still lets export check the features."""
    features, class_token = cut_short(backbone, shape)

    def refit(card: Card, images: Dataset) -> Variant:
        batches = Batches(card, torch.device("cpu"), images)
        fitted = fit_heads_at(backbone, [shape.depth], [shape.size], batches, images)[shape]
        return headed_variant(backbone, card, shape, fitted._replace(shortfall=None), len(card.labels))

    layer, temperature, accuracy, shortfall = head or FrozenHead(_arbitrary(features, shape.size, outputs))
    return replace(
        variant_of(nn.Sequential(features, layer), card, shape.size),
        temperature=temperature,
        accuracy=accuracy,
        shortfall=shortfall,
        depth=shape.depth,
        class_token=class_token,
        needs_head=not head,
        refit=None if head else refit,
    )


@torch.no_grad()
def _arbitrary(features: nn.Module, size: Size, outputs: int) -> nn.Linear:
    width = features(torch.zeros(1, 3, *size)).shape[1]
    weight = np.random.default_rng(0).normal(0, 1 / (4 * width**0.5), (outputs, width))
    return layer_of(Head(weight, np.zeros(outputs)))


def _subnets(
    network: ElasticResNet, card: Card, sizes: list[Size] | None, depths: Sequence[float] | None
) -> list[Variant]:
    if depths and not {*depths} <= {*network.grid.depths}:
        raise GearshiftError(f"This network has the depths {', '.join(map(str, network.grid.depths))} only.")
    trained = {(side, side) for side in network.grid.resolutions}
    if untrained := set(sizes or ()) - trained:
        raise GearshiftError(
            f"This network has no subnets at resolution {size_name(min(untrained))}. "
            f"Choose from {', '.join(map(str, network.grid.resolutions))}, or train it with --resolutions."
        )
    variants = []
    for subnet in network.subnets:
        width, depth, side = subnet
        if (not sizes or (side, side) in sizes) and (not depths or depth in depths):
            variant = variant_of(network.standalone(subnet), card, (side, side))
            names = {"family": f"w{width}", "prefix": f"w{width}-d{depth}-"}
            temperature = network.temperatures.get(subnet)
            variants.append(replace(variant, is_ours=True, temperature=temperature, **names))
    return variants
