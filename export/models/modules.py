"""PyTorch models, by name, file or object, as variants."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from msgspec import structs
from torch import nn

from ...bundle import Size
from ...core import GearshiftError, needs_extra
from ...training.depth import checked_depths
from ...training.frozen import Shape, at_size, depths_for
from ...training.net_file import is_net
from ...training.pretrained import Pretrained, card_of
from .torch_variant import variant_of
from .trained import headed_variant, trained_variants
from .variant import LUMA, Doubt, Variant, at_sizes
from .weights import read_checkpoint
from .zoos import from_timm, from_torchvision


def module_variants(
    model: object, sizes: list[Size] | None, depths: Sequence[float] | None, weights: Path | None
) -> list[Variant]:
    depths = None if depths is None else checked_depths(depths)
    if isinstance(model, str) and is_net(Path(model)):
        return trained_variants(Path(model), sizes, depths)
    loaded = _load(model, weights)
    module = loaded.module
    card = loaded.card
    grey = _takes_only_grey(loaded)
    if grey:  # as timm's own loader does
        mean, std = ((sum(values) / len(values),) * 3 for values in (card.mean, card.std))
        module = _FromRgb(module).eval()
        card = structs.replace(card, mean=mean, std=std)
    doubts = frozenset[Doubt](["range"]) if grey else None
    if not loaded.is_card_sure:
        doubts = frozenset[Doubt](["range", "framing"])
    variants = at_sizes(partial(variant_of, module, card), sizes, card.size)
    if depths:
        variants = _at_depths(module, variants, depths_for(module, variants[0].size, depths))
    return [
        replace(each, grey=grey, doubts=doubts, multi_label=loaded.multi_label, backbone=module)
        for each in variants
    ]


def _at_depths(module: nn.Module, whole: list[Variant], depths: list[float]) -> list[Variant]:
    cut = [
        headed_variant(module, each.card, Shape(depth, each.size), None, each.outputs)
        for depth in depths
        for each in whole
        if depth < 1
    ]
    class_token = cut[0].class_token if cut else 0
    return [replace(each, class_token=class_token) for each in whole if 1 in depths] + cut


class _FromRgb(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("luma", torch.from_numpy(LUMA))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network((images * self.get_buffer("luma")).sum(1, keepdim=True))


def _takes_only_grey(loaded: Pretrained) -> bool:
    first = next((part for part in loaded.module.modules() if isinstance(part, nn.Conv2d)), None)
    if not first or first.in_channels != 1:
        return False
    with suppress(GearshiftError):
        at_size(loaded.module, loaded.card.size)  # it may make its own grey
        return False
    return True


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
