"""Reorder a ResNet's channels, most important first, without changing what it computes.

Narrow subnets keep the leading channels, so they then start from the useful ones.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .elastic import STAGES

Unit = tuple[Any, Any]  # a convolution and its batch norm


@dataclass
class _Channels:
    """One set of channels, with the layers that write and read it. A residual stream has many of each."""

    writers: list[Unit] = field(default_factory=list)
    readers: list[Unit] = field(default_factory=list)


@torch.no_grad()
def sort_channels(resnet: Any) -> None:
    for channels in _channel_sets(resnet):
        order = _importance(channels).argsort(descending=True, stable=True)
        for conv, norm in channels.writers:
            for tensor in (conv.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var):
                tensor.copy_(tensor[order])
        for layer, _ in channels.readers:
            layer.weight.copy_(layer.weight[:, order])


def _importance(channels: _Channels) -> torch.Tensor:
    """How much a channel varies, times how strongly the next layers respond to it."""
    variance = torch.stack([norm.weight**2 for _, norm in channels.writers]).sum(0)
    response = torch.zeros_like(variance)
    for layer, norm in channels.readers:
        squares = (layer.weight**2).reshape(*layer.weight.shape[:2], -1).sum(2)
        if norm is not None:
            squares = squares * (norm.weight**2 / (norm.running_var + norm.eps))[:, None]
        response += squares.sum(0) / squares.sum().clamp(min=1e-12)
    return variance * response


def _channel_sets(resnet: Any) -> list[_Channels]:
    sets: list[_Channels] = []

    def follow(units: list[Unit], source: _Channels) -> _Channels:
        for unit in units:
            source.readers.append(unit)
            source = _Channels([unit])
            sets.append(source)
        return source

    stream = follow(_units(resnet.conv1, resnet.bn1), _Channels())
    for block in (block for stage in STAGES for block in resnet.get_submodule(stage)):
        *inner, last = _units(*(child for child in block.children() if child is not block.downsample))
        follow(inner, stream).readers.append(last)
        if block.downsample is not None:
            stream = follow(_units(block.downsample), stream)
        stream.writers.append(last)
    stream.readers.append((resnet.fc, None))
    return sets


def _units(*modules: nn.Module) -> list[Unit]:
    layers = [layer for module in modules for layer in module.modules()]
    convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
    norms = [layer for layer in layers if isinstance(layer, nn.BatchNorm2d)]
    return list(zip(convolutions, norms, strict=True))
