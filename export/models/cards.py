"""The user's flags for preprocessing and labels, which override the model's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...bundle import MAX_CLASSES
from ...calibration.card import Card, Channels
from ...core import GearshiftError, log
from ..labels import Labels, read_labels
from .conventions import COMMON
from .variant import Doubt, Variant


def preprocessed(variant: Variant, mean: Any, std: Any, fit: Any, crop: float | None, bgr: bool) -> Variant:
    if "range" in (variant.doubts or ()) and (mean is None) != (std is None):
        name = variant.card.name
        raise GearshiftError(f"{name} does not say how it wants its pixels. Give both --mean and --std.")
    card = with_pixels(variant.card, mean, std, bgr)
    if variant.grey and (bgr or len({*card.mean}) + len({*card.std}) > 2):
        raise GearshiftError(f"{card.name} takes grey images. Give one --mean, one --std and no --bgr.")
    if fit is not None:
        card = card.with_fit(fit)
    if crop is not None:
        if not 0.1 <= crop <= 1:
            raise GearshiftError(f"--crop is a share from 0.1 to 1, such as 0.875, not {crop:g}.")
        card = replace(card, framing=replace(card.framing, crop=crop))
    return variant.with_card(card)


def with_pixels(card: Card, mean: Any, std: Any, bgr: bool) -> Card:
    card = replace(card, bgr=bgr or card.bgr)
    if mean is not None:
        card = replace(card, mean=_channels("mean", mean))
    if std is not None:
        card = replace(card, std=_channels("std", std))
        if min(card.std) <= 0:
            raise GearshiftError(f"--std must be above zero, not {std}.")
    return card


def given_by_flags(mean: Any, std: Any, fit: Any, crop: float | None, bgr: bool) -> set[Doubt]:
    flags: dict[Doubt, bool] = {
        "range": mean is not None or std is not None,
        "order": bgr,
        "framing": fit is not None or crop is not None,
    }
    return {doubt for doubt, given in flags.items() if given}


def as_flags(card: Card) -> str:
    framing = f"--fit {card.framing.fit} --crop {card.framing.crop:.3g}"
    return f"{_range_flags(card)} {framing}{' --bgr' * card.bgr}"


def unknown_pixels(card: Card, cause: str) -> GearshiftError:
    usual = "; ".join(f"{_range_flags(each.on(card))} for {name}" for name, each in COMMON.items())
    return GearshiftError(
        f"It is not known how {card.name} wants its pixels, and a wrong guess gives wrong answers. {cause} "
        f"Or give --mean and --std as in its training: {usual}. Add --bgr if it takes blue first."
    )


def labelled(variants: Sequence[Variant], labels: Labels | None, multi_label: bool) -> Card:
    """The first variant's card, with a label for each class that all of them give."""
    fewest = 1 if multi_label else 2  # otherwise one output is the second of two classes
    card = variants[0].card
    classes = max(fewest, variants[0].outputs)
    if classes > MAX_CLASSES:
        raise GearshiftError(f"The model has {classes:,} outputs; a bundle holds at most {MAX_CLASSES:,}.")
    for variant in variants:
        if max(fewest, variant.outputs) != classes:
            raise GearshiftError(
                f"{variant.name} has {variant.outputs} outputs and {variants[0].name} has "
                f"{variants[0].outputs}. A bundle's gears must have the same classes."
            )
    if labels is not None:
        names, class_ids = read_labels(labels, classes)
        first = ", ".join(f"{index} is '{name}'" for index, name in enumerate(names[:4]))
        log.info("Labels: %s%s", first, ", ..." * (classes > 4))
        return replace(card, labels=names, class_ids=class_ids)
    if len(card.labels) == classes:
        return card
    log.info("The classes are numbered; --labels FILE names them.")
    return replace(card, labels=[str(index) for index in range(classes)], class_ids=[])


def _channels(name: str, given: float | Sequence[float]) -> Channels:
    values = np.ravel(np.asarray(given, float))
    if len(values) not in (1, 3) or not ((values >= 0) & (values <= 1)).all():
        raise GearshiftError(
            f"--{name} takes one value or three, from 0 to 1, not {given}. Divide 0-255 values by 255."
        )
    red, green, blue = np.broadcast_to(values, 3).tolist()
    return red, green, blue


def _range_flags(card: Card) -> str:
    return f"--mean {_written(card.mean)} --std {_written(card.std)}"


def _written(values: Channels) -> str:
    return ",".join(f"{value:.6g}" for value in (values if len({*values}) > 1 else values[:1]))
