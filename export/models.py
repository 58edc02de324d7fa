"""What `export` is given, as a list of modules: one for each gear."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from ..devices.errors import GearshiftError, first_line
from ..devices.framing import Size
from ..runtime.manifest import MAX_SIDE
from ..training.anyda.elastic import ElasticResNet
from ..training.net_file import load_net
from ..training.pretrained import Card, card_of, load_pretrained

DEFAULT_SCALES = (6 / 7, 5 / 7, 4 / 7)  # below 224: 192, 160 and 128


@dataclass(frozen=True)
class Variant:
    module: nn.Module
    size: Size
    family: str = "network"  # variants of one family share a weights file
    prefix: str = ""

    @property
    def name(self) -> str:
        return f"{self.prefix}r{size_name(self.size)}-fp32"

    @torch.no_grad()
    def classes(self) -> int:
        return max(2, self.module(torch.zeros(1, 3, *self.size)).numel())

    @torch.no_grad()
    def probabilities(self, images: torch.Tensor, gives_probabilities: bool) -> np.ndarray:
        """PyTorch's answer. A single output is the second of two classes."""
        scores = self.module(images.contiguous()).reshape(len(images), -1).double()
        if scores.shape[1] == 1:
            scores = torch.cat([1 - scores if gives_probabilities else 0 * scores, scores], 1)
        return (scores if gives_probabilities else scores.softmax(1)).numpy()


def load_variants(
    model: object, resolutions: Sequence[int | str | Size] | None
) -> tuple[Card, list[Variant]]:
    sizes = None if resolutions is None else list(dict.fromkeys(map(parse_size, resolutions)))
    if sizes == []:
        raise GearshiftError("No resolution was given. Name at least one, such as 224.")
    if isinstance(model, str | os.PathLike) and Path(model).exists():
        net = load_net(Path(model))
        module, card = net.module, replace(net.card, name=f"{Path(model).name} ({net.card.name})")
        if isinstance(module, ElasticResNet):
            return card, _subnets(module, sizes)
    elif isinstance(model, str | os.PathLike):
        pretrained = load_pretrained(os.fspath(model))
        module, card = pretrained.module, pretrained.card
    elif isinstance(model, nn.Module):
        module, card = copy.deepcopy(model).cpu().float().eval(), card_of(model, type(model).__name__)
    else:
        raise GearshiftError(f"Expected timm:NAME, a file or an nn.Module, but got {type(model).__name__}.")
    return card, _at_sizes(module, sizes) if sizes else _at_default_sizes(module, card.size)


def parse_size(resolution: int | str | Size) -> Size:
    """224, "224", "128x416" or (128, 416), the height first."""
    parts = resolution if isinstance(resolution, tuple | list) else str(resolution).lower().split("x")
    sides = [str(part).strip() for part in parts]
    if len(sides) not in (1, 2) or not all(side.isdecimal() and 1 <= int(side) <= MAX_SIDE for side in sides):
        raise GearshiftError(
            f"'{resolution}' is not a resolution. Write a side from 1 to {MAX_SIDE}, or HEIGHTxWIDTH."
        )
    return int(sides[0]), int(sides[-1])


def size_name(size: Size) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"


def _subnets(network: ElasticResNet, sizes: Sequence[Size] | None) -> list[Variant]:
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
            variants.append(
                Variant(network.standalone(subnet), (side, side), f"w{width}", f"w{width}-d{depth}-")
            )
    return variants


def _at_default_sizes(module: nn.Module, native: Size) -> list[Variant]:
    """The model's own size, and those smaller ones that it can run."""
    variants = _at_sizes(module, [native])
    for scale in DEFAULT_SCALES:
        height, width = (max(32, round(side * scale / 32) * 32) for side in native)
        if height < variants[-1].size[0]:
            try:
                variants += _at_sizes(module, [(height, width)])
            except GearshiftError:
                continue
    return variants


def _at_sizes(module: nn.Module, sizes: Sequence[Size]) -> list[Variant]:
    variants = []
    for size in sizes:
        sized: Any = module
        try:
            if _resizable(module):
                sized = copy.deepcopy(module)
                _resizable(sized).set_input_size(img_size=size)
            with torch.no_grad():
                scores = sized.eval()(torch.zeros(2, 3, *size))
        except Exception as error:  # whatever the user's forward pass raises
            raise GearshiftError(
                f"The model cannot run a batch of RGB images at resolution {size_name(size)}: "
                f"{first_line(error)}. Choose other resolutions."
            ) from error
        if not isinstance(scores, torch.Tensor) or len(scores) != 2 or sum(n > 1 for n in scores.shape) > 2:
            found = (
                f"shape {tuple(scores.shape)}" if isinstance(scores, torch.Tensor) else type(scores).__name__
            )
            raise GearshiftError(
                f"A classifier returns one tensor [batch, classes]; this model returns {found}."
            )
        variants.append(Variant(sized, size))
    return variants


def _resizable(module: nn.Module) -> Any:
    """A timm transformer in the module: it must resample its position embedding for another size."""
    return next((part for part in module.modules() if hasattr(part, "set_input_size")), None)
