"""Pretrained classifiers, each with the preprocessing and labels that belong to its weights."""

import difflib
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import timm
import timm.data
import torch
from msgspec import Struct
from torch import nn

from ..devices.errors import GearshiftError, first_line
from ..devices.framing import Fit, Framing, Interpolation, Size

Channels = tuple[float, float, float]  # RGB, in 0-1 pixel units

BACKBONE = "timm:resnet18.a1_in1k"
FITS: dict[str, Fit] = {"center": "crop", "squash": "squash", "border": "pad"}


class Card(Struct, frozen=True):
    """What must travel with a network's weights. The defaults are the common ImageNet preprocessing."""

    name: str
    size: Size = (224, 224)
    framing: Framing = Framing("crop", 0.875, "bilinear")
    mean: Channels = (0.485, 0.456, 0.406)
    std: Channels = (0.229, 0.224, 0.225)
    labels: list[str] = []
    class_ids: list[str] = []

    def normalise(self, pictures: np.ndarray) -> torch.Tensor:
        """BGR uint8 [N, H, W, 3] as the network takes it."""
        rgb = torch.from_numpy(pictures[..., ::-1].copy()).float() / 255
        return ((rgb - torch.tensor(self.mean)) / torch.tensor(self.std)).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Pretrained:
    module: nn.Module
    card: Card


def timm_name(model: str) -> str:
    """NAME from `timm:NAME`, if timm has weights for it."""
    source, _, name = model.partition(":")
    if source != "timm" or not name:
        raise GearshiftError(f"'{model}' is neither a file nor timm:NAME, such as timm:resnet18.a1_in1k.")
    known = timm.list_models(pretrained=True)
    if name not in known and not any(other.startswith(f"{name}.") for other in known):
        close = difflib.get_close_matches(name, known, cutoff=0.4)
        hint = f"Did you mean {', '.join(close)}?" if close else "See timm.list_models(pretrained=True)."
        raise GearshiftError(f"timm has no pretrained model '{name}'. {hint}")
    return name


def load_pretrained(model: str) -> Pretrained:
    name = timm_name(model)
    try:
        module = timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client raises its own kinds, and its HTTP library's
        raise GearshiftError(
            f"Cannot download the weights of {model}: {first_line(error)}. "
            "Check the connection to huggingface.co, or copy its cache folder from another machine."
        ) from error
    return Pretrained(module.eval(), card_of(module, model))


def card_of(module: nn.Module, name: str) -> Card:
    """A timm module says how to feed it; any other gets the defaults."""
    if not hasattr(module, "pretrained_cfg"):
        return Card(name)
    config: dict[str, Any] = timm.data.resolve_model_data_config(module)
    interpolation = (
        config["interpolation"] if config["interpolation"] in get_args(Interpolation) else "bilinear"
    )
    red, green, blue = (round(255 * value) for value in config["mean"])
    framing = Framing(FITS[config["crop_mode"]], config["crop_pct"], interpolation, (blue, green, red))
    labels, class_ids = _timm_labels(module)
    return Card(
        name, tuple(config["input_size"][1:]), framing, config["mean"], config["std"], labels, class_ids
    )


def _timm_labels(module: Any) -> tuple[list[str], list[str]]:
    if names := module.pretrained_cfg.get("label_names"):
        return list(names), []
    if subset := timm.data.infer_imagenet_subset(module):
        info = timm.data.ImageNetInfo(subset)
        class_ids = info.label_names()
        return [info.label_name_to_description(name).split(",")[0] for name in class_ids], list(class_ids)
    return [], []
