"""PyTorch modules as variants."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from ...bundle.framing import Size
from ...calibration.card import Card
from ...core.errors import GearshiftError, first_line, needs_extra
from ...training.anyda.elastic import ElasticResNet
from ...training.net_file import is_net, load_net
from ...training.pretrained import Pretrained, card_of
from .batching import free_batch
from .tracing import trace_module
from .variant import Variant, at_sizes, is_one_row, size_name
from .weights import read_checkpoint
from .zoos import from_timm, from_torchvision


def module_variants(model: object, sizes: list[Size] | None, weights: Path | None) -> list[Variant]:
    loaded = _load(model, weights)
    if isinstance(loaded.module, ElasticResNet):
        return _subnets(loaded.module, loaded.card, sizes)
    return at_sizes(partial(_variant, loaded.module, loaded.card), sizes, loaded.card.size)


def _load(model: object, weights: Path | None) -> Pretrained:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    if isinstance(model, torch.jit.ScriptModule):
        raise GearshiftError("TorchScript cannot be traced. Save it with torch.onnx.export, and export that.")
    if isinstance(model, nn.Module):
        return Pretrained(copy.deepcopy(model).cpu().float().eval(), card_of(model, type(model).__name__))
    if not isinstance(model, str):
        raise GearshiftError(
            f"Expected a model's name, a file or an nn.Module, but got {type(model).__name__}."
        )
    if model.startswith("timm:"):
        return from_timm(model, weights)
    if model.startswith("torchvision:"):
        return from_torchvision(model, weights)
    path = Path(model)
    if model.startswith("hf:") or path.is_dir():
        with needs_extra("hf"):
            from .huggingface import from_huggingface
        return from_huggingface(model.removeprefix("hf:"))
    if not is_net(path):
        read_checkpoint(path)
        raise GearshiftError(
            f"{path} holds weights but no architecture. Export timm:NAME or torchvision:NAME with "
            f"--weights {path}."
        )
    net = load_net(path)
    return Pretrained(net.module, msgspec.structs.replace(net.card, name=f"{path.name} ({net.card.name})"))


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
            variant = _variant(network.standalone(subnet), card, (side, side))
            variants.append(replace(variant, family=f"w{width}", prefix=f"w{width}-d{depth}-"))
    return variants


@torch.no_grad()
def _variant(module: nn.Module, card: Card, size: Size) -> Variant:
    try:
        if _resizable(module):
            module = copy.deepcopy(module)
            _resizable(module).set_input_size(img_size=size)
        one = module.eval()(torch.zeros(1, 3, *size))
    except Exception as error:  # whatever the user's forward pass raises
        raise GearshiftError(
            f"The model cannot run an RGB image at resolution {size_name(size)}: "
            f"{first_line(error)}. Choose other resolutions."
        ) from error
    if not isinstance(one, torch.Tensor) or not is_one_row(one.shape):
        found = f"shape {tuple(one.shape)}" if isinstance(one, torch.Tensor) else type(one).__name__
        raise GearshiftError(f"A classifier returns one tensor [batch, classes]; this model returns {found}.")

    @torch.no_grad()
    def scores(images: np.ndarray) -> np.ndarray:
        singles = torch.from_numpy(images).contiguous().split(1)
        return np.stack([module(image).flatten().numpy() for image in singles])

    def graph() -> ir.Model:
        if _takes_batches(module, size, one.numel()):
            return trace_module(module, size)
        return free_batch(trace_module(module, size, batched=False), size, 1, scores)

    return Variant(card, size, one.numel(), scores, graph)


@torch.no_grad()
def _takes_batches(module: nn.Module, size: Size, outputs: int) -> bool:
    try:
        two = module(torch.zeros(2, 3, *size))
    except RuntimeError:  # such as after view(1, -1)
        return False
    return len(two) == 2 and two.numel() == 2 * outputs


def _resizable(module: nn.Module) -> Any:
    """A timm transformer in the module: it must resample its position embedding for another size."""
    return next((part for part in module.modules() if hasattr(part, "set_input_size")), None)
