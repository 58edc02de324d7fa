"""Pretrained classifiers, each with the preprocessing and labels that belong to its weights."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast, get_args

import timm
import timm.data
from torch import nn

from ..bundle import Framing, Interpolation
from ..calibration.card import TIMM_FITS, Card, mean_colour
from ..core import GearshiftError, first_line

BACKBONE = "timm:resnet18.a1_in1k"


@dataclass(frozen=True)
class Pretrained:
    module: nn.Module
    card: Card
    multi_label: bool = False
    is_card_sure: bool = True


def timm_name(model: str, pretrained: bool = True) -> str:
    """NAME from `timm:NAME`, if timm has it and, where asked, weights for it."""
    source, _, name = model.partition(":")
    if source != "timm" or not name:
        raise GearshiftError(f"'{model}' is not timm:NAME, such as timm:resnet18.a1_in1k.")
    known = timm.list_models(pretrained=True) + ([] if pretrained else timm.list_models())
    if name not in known and not any(other.startswith(f"{name}.") for other in known):
        close = difflib.get_close_matches(name, known, cutoff=0.4)
        hint = f"Did you mean {', '.join(close)}?" if close else "See timm.list_models(pretrained=True)."
        raise GearshiftError(f"timm has no pretrained model '{name}'. {hint}")
    return name


def load_pretrained(model: str) -> Pretrained:
    name = timm_name(model)
    with downloading(model):
        module = timm.create_model(name, pretrained=True)
    return Pretrained(module.eval(), card_of(module, model))


@contextmanager
def downloading(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each hub's client raises its own kinds, and its HTTP library's
        raise GearshiftError(
            f"Cannot download {model}: {first_line(error)}. "
            "Check the name and the connection, or copy the hub's cache folder from another machine."
        ) from error


def card_of(module: nn.Module, name: str) -> Card:
    """A timm module says how to feed it; any other gets the defaults."""
    if not hasattr(module, "pretrained_cfg"):
        return Card(name)
    config: dict[str, Any] = timm.data.resolve_model_data_config(module)
    interpolation = (
        config["interpolation"] if config["interpolation"] in get_args(Interpolation) else "bilinear"
    )
    framing = Framing(
        TIMM_FITS[config["crop_mode"]], config["crop_pct"], interpolation, mean_colour(config["mean"])
    )
    labels, class_ids = _timm_labels(module)
    # A transformer may have been made for another size than its published weights.
    size = getattr(getattr(module, "patch_embed", None), "img_size", None) or config["input_size"][1:]
    licence = cast(Any, module).pretrained_cfg.get("license")
    return Card(name, tuple(size), framing, config["mean"], config["std"], labels, class_ids, licence=licence)


def _timm_labels(module: Any) -> tuple[list[str], list[str]]:
    if len(names := module.pretrained_cfg.get("label_names") or ()) == module.num_classes:
        return list(names), []
    if subset := timm.data.infer_imagenet_subset(module):
        info = timm.data.ImageNetInfo(subset)
        class_ids = info.label_names()
        return [info.label_name_to_description(name).split(",")[0] for name in class_ids], list(class_ids)
    return [], []
