"""PyTorch models, by name, file or object, as variants."""

import copy
from functools import partial
from pathlib import Path

import torch
from torch import nn

from ...bundle.framing import Size
from ...core.errors import GearshiftError, needs_extra
from ...training.net_file import is_net
from ...training.pretrained import Pretrained, card_of
from .torch_variant import variant_of
from .trained import trained_variants
from .variant import Variant, at_sizes
from .weights import read_checkpoint
from .zoos import from_timm, from_torchvision


def module_variants(model: object, sizes: list[Size] | None, weights: Path | None) -> list[Variant]:
    if isinstance(model, str) and is_net(Path(model)):
        return trained_variants(Path(model), sizes)
    loaded = _load(model, weights)
    return at_sizes(partial(variant_of, loaded.module, loaded.card), sizes, loaded.card.size)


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
    read_checkpoint(path)
    raise GearshiftError(
        f"{path} holds weights but no architecture. Export timm:NAME or torchvision:NAME with "
        f"--weights {path}."
    )
