"""timm's and torchvision's models, with their published weights or the user's."""

import difflib
from functools import partial
from pathlib import Path
from typing import Any

import timm
import timm.data
import torch
import torchvision.models
from msgspec import structs
from torch import nn

from ...bundle import UNTAUGHT, Framing
from ...calibration.card import Card
from ...core import GearshiftError
from ...training.pretrained import Pretrained, card_of, downloading, load_pretrained, timm_name
from .weights import with_weights

# Their published weights switch these on and off, and a network fine-tuned from them keeps that.
INCEPTION = {"transform_input": True, "aux_logits": False, "init_weights": False}


def from_timm(model: str, weights: Path | None) -> Pretrained:
    if not weights:
        loaded = load_pretrained(model)
        return loaded if loaded.module.num_classes else _untaught(loaded)
    module = with_weights(partial(timm.create_model, timm_name(model, pretrained=False)), weights, model)
    return Pretrained(module, card_of(module, f"{weights.name} ({model})"))


def _untaught(backbone: Pretrained) -> Pretrained:
    """A gear needs a head, so it gets an arbitrary one until `teach` replaces that."""
    module: Any = backbone.module
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module.reset_classifier(2)
    framing = backbone.card.framing.uncropped()
    return Pretrained(module, structs.replace(backbone.card, labels=[UNTAUGHT] * 2, framing=framing))


def from_torchvision(model: str, weights: Path | None) -> Pretrained:
    """`torchvision:resnet50`, or `torchvision:resnet50.IMAGENET1K_V1` for other weights than the default."""
    name, _, tag = model.removeprefix("torchvision:").partition(".")
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        close = ", ".join(difflib.get_close_matches(name, known, cutoff=0.4)) or "resnet18"
        raise GearshiftError(f"torchvision has no classifier '{name}'. Did you mean {close}?")
    tags: Any = torchvision.models.get_model_weights(name).__members__
    if not (published := tags.get(tag.upper() or "DEFAULT")):
        raise GearshiftError(f"torchvision's {name} has no weights '{tag}'. Choose {', '.join(tags)}.")
    preset = published.transforms()
    classes = len(published.meta["categories"])
    [side] = preset.crop_size
    [scaled] = preset.resize_size
    if weights:
        options = INCEPTION if name in ("googlenet", "inception_v3") else {}
        options = {"image_size": side} if name.startswith("vit") else options
        module = with_weights(partial(torchvision.models.get_model, name, **options), weights, model)
        *_, head = (part for part in module.modules() if isinstance(part, nn.Linear | nn.Conv2d))
        model = f"{weights.name} ({model})"
        imagenet = len(head.weight) == classes
    else:
        with downloading(model):
            module = torchvision.models.get_model(name, weights=published).eval()
            imagenet = True
    framing = Framing.cropping(side, scaled, preset.interpolation.value)
    names = (published.meta["categories"], timm.data.ImageNetInfo().label_names()) if imagenet else ([], [])
    card = Card(model, (side, side), framing, tuple(preset.mean), tuple(preset.std), *names)
    return Pretrained(module, card)
