"""The user's word on a model's preprocessing and labels, over the model's own."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from ...bundle.framing import Fit, Framing
from ...bundle.manifest import MAX_CLASSES
from ...calibration.card import Card, Channels, mean_colour
from ...core.errors import GearshiftError
from ...core.progress import log
from ..labels import Labels, read_labels
from .variant import Variant


def preprocessed(variant: Variant, mean: Any, std: Any, fit: Any, crop: float | None, bgr: bool) -> Card:
    card = replace(variant.card, bgr=bgr or variant.card.bgr)
    if mean is not None:
        card = replace(card, mean=_channels("mean", mean))
    if std is not None:
        card = replace(card, std=_channels("std", std))
        if min(card.std) <= 0:
            raise GearshiftError(f"--std must be above zero, not {std}.")
    if variant.grey and (bgr or len({*card.mean}) + len({*card.std}) > 2):
        raise GearshiftError(f"{card.name} takes grey images. Give one --mean, one --std and no --bgr.")
    if fit is not None and fit != card.framing.fit:
        if fit not in get_args(Fit):
            raise GearshiftError(f"There is no fit '{fit}'. Choose {', '.join(get_args(Fit))}.")
        # Whoever asks for squash or pad wants the whole frame, so nothing is cropped.
        card = replace(card, framing=Framing(fit, 1.0, card.framing.interpolation, mean_colour(card.mean)))
    if crop is not None:
        if not 0.1 <= crop <= 1:
            raise GearshiftError(f"--crop is a share from 0.1 to 1, such as 0.875, not {crop:g}.")
        card = replace(card, framing=replace(card.framing, crop=crop))
    return card


def report_guesses(card: Card, mean: Any, std: Any, fit: Any, crop: float | None) -> None:
    flags = {
        f"--mean {_written(card.mean)}": mean,
        f"--std {_written(card.std)}": std,
        f"--fit {card.framing.fit}": fit,
        f"--crop {card.framing.crop:g}": fit if crop is None and card.framing.crop == 1 else crop,
    }
    if guesses := [flag for flag, given in flags.items() if given is None]:
        (log.warning if mean is None or std is None else log.info)(
            "%s does not say how its images were prepared, so this is a guess: %s%s. Check it with `eval`.",
            card.name,
            " ".join(guesses),
            ", RGB (or give --bgr)" * (not card.bgr),
        )


def labelled(variants: Sequence[Variant], labels: Labels | None) -> Card:
    """The first variant's card, with a label for each class that all of them give."""
    card, classes = variants[0].card, max(2, variants[0].outputs)
    if classes > MAX_CLASSES:
        raise GearshiftError(f"The model has {classes:,} outputs; a bundle holds at most {MAX_CLASSES:,}.")
    for variant in variants:
        if max(2, variant.outputs) != classes:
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


def _written(values: Channels) -> str:
    return ",".join(f"{value:.6g}" for value in (values if len({*values}) > 1 else values[:1]))
