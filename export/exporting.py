"""`export`: a classifier becomes a bundle of FP32 gears."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from msgspec import structs

from ..bundle.framing import Framing, Size, size_name
from ..bundle.manifest import Gear, Graph, GraphForm
from ..calibration.card import Card
from ..calibration.dataset import Dataset
from ..calibration.scoring import run_on, score_gears
from ..calibration.temperature import tempered
from ..core.errors import GearshiftError
from ..core.files import StrPath
from ..core.progress import log, track
from ..devices.pixels import Picture, resize
from .graphs.gear import NetworkGraph
from .graphs.temperature import set_temperature
from .labels import Labels
from .methods import add_methods, add_tact
from .models.cards import labelled, preprocessed, report_guesses
from .models.loading import load_variants
from .models.variant import Variant
from .pooling import Classes, Pooling, pool, read_classes
from .samples import gear_probes, sample_photos
from .writer import BundleWriter, write_bundle

if TYPE_CHECKING:
    from torch import nn

Model: TypeAlias = "StrPath | nn.Module"

PARITY = 1e-3  # the largest difference allowed between a gear's probabilities and the original's
PARITY_IMAGES = 5


def export(
    model: "Model | Sequence[Model] | Mapping[str, Model]",
    out: StrPath,
    *,
    resolutions: Sequence[int | str | Size] | None = None,
    images: StrPath | None = None,
    weights: StrPath | None = None,
    labels: Labels | None = None,
    classes: Classes | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    fit: str | None = None,
    crop: float | None = None,
    bgr: bool = False,
    output: str | None = None,
) -> list[str]:
    """Write a bundle with one gear for each model, subnet and resolution, and return the gears' names.

    `model` is what the command takes, a module from normalised RGB [N, 3, H, W] to scores, or several of
    these, in a list or by name. `images` ranks the gears. `weights`, `labels` (a file or a list), `mean`,
    `std` (in 0-1 pixel units), `fit`, `crop` and `bgr` replace the model's own. `classes`, a file or a
    mapping, pools its classes into coarser ones. `output` names the scores among an ONNX file's outputs.
    """
    with write_bundle(out) as writer:
        dataset = Dataset.scan(images) if images is not None else None
        entries = None if classes is None else read_classes(classes)
        variants = load_variants(model, resolutions, None if weights is None else Path(weights), output)
        variants = [replace(each, card=preprocessed(each, mean, std, fit, crop, bgr)) for each in variants]
        card = labelled(variants, labels)
        variants, card = _with_own_heads(variants, card, dataset)
        if variants[0].guessed:
            report_guesses(card, mean, std, fit, crop)
        if any(each.card.framing != card.framing for each in variants):
            log.info("The models crop differently. All gears follow the first.")
        pooling = None if entries is None else pool(entries, card.labels, card.class_ids)
        names, class_ids = (pooling.labels, []) if pooling else (card.labels, card.class_ids)

        photos = sample_photos() + list(dataset.sample(PARITY_IMAGES).pictures() if dataset else ())
        traced = [_Traced(variant, photos, card.framing) for variant in track(variants, "Tracing gears")]
        log.info("The model gives %s", "probabilities" if traced[0].network.gives_probabilities else "logits")
        if traced[0].network.rescaled:
            log.warning("The model's probabilities do not sum to 1. Here they are scaled so that they do.")
        width = max(each.network.width for each in traced)
        forms = dict(_write_gears(writer, traced, width, pooling))
        gears = [each.gear() for each in traced]
        if dataset:
            paths = {name: writer.path(form.file) for name, form in forms.items()}
            gears = score_gears(gears, paths, card.framing, dataset.labelled_if_possible(names, class_ids))
        graphs = [Graph(name, "gear", {"cpu": form, "gpu": form}) for name, form in forms.items()]
        gears, tact = add_tact(writer, gears, [each.network.head for each in traced], width, pooling)
        writer.commit(
            model=", ".join(dict.fromkeys(each.card.name for each in variants)),
            labels=names,
            class_ids=class_ids,
            framing=card.framing,
            gears=gears,
            graphs=graphs + add_methods(writer, len(names), width) + tact,
            trained_on=card.trained_on,
        )
    return list(forms)


def _with_own_heads(
    variants: list[Variant], card: Card, images: Dataset | None
) -> tuple[list[Variant], Card]:
    """A frozen backbone's gears that borrow a head get their own, where `images` show every class."""
    if not (borrowing := [each for each in variants if each.refit]):
        return variants, card
    images = images and images.labelled_if_possible(card.labels, card.class_ids)
    if not images or len(set(images.classes.values())) < len(card.labels):
        log.warning(
            "The network has no head for %s pixels. Those gears borrow another size's, so they may be "
            "sure and wrong. Give --images with a folder for each class, or train it again.",
            ", ".join(size_name(each.size) for each in borrowing),
        )
        return variants, card
    refitted = [
        replace(each.refit(each.card, images), prefix=each.prefix) if each.refit else each
        for each in variants
    ]
    return refitted, structs.replace(card, trained_on=card.trained_on + images.fingerprints())


class _Traced:
    """A variant's graph, and what the original says of some real photos."""

    def __init__(self, variant: Variant, photos: list[Picture], framing: Framing) -> None:
        self.variant, self.photos, self.framing = variant, photos, framing
        batch = np.stack([resize(photo, variant.size, framing) for photo in photos])
        self._scores = variant.scores(variant.card.normalise(batch)).astype(float)
        self.network = NetworkGraph(variant.graph(), variant.size, self._scores)

    def gear(self) -> Gear:
        variant = self.variant
        return Gear(
            variant.name,
            variant.size,
            "fp32",
            self.network.macs,
            variant.accuracy,
            temperature=variant.temperature,
        )

    def check_parity(self, gear: Path, pooling: Pooling | None) -> None:
        expected = self.network.as_probabilities(self._scores)
        if pooling:
            expected = expected[:, list(pooling.owners)] @ pooling.matrix()
            expected /= expected.sum(1, keepdims=True)
        actual = run_on(gear, self.photos, self.variant.size, self.framing, "probs")
        difference = float(np.abs(actual - tempered(expected, self.variant.temperature)).max())
        if not difference <= PARITY:
            raise GearshiftError(
                f"{self.variant.name} differs from the original by {difference:.2g} in probability, where "
                f"{PARITY} is allowed. Check that the model is deterministic in eval mode."
            )
        log.info("Exported %s, within %.0e of the original", self.variant.name, difference)


def _write_gears(
    writer: BundleWriter, traced: list[_Traced], width: int, pooling: Pooling | None
) -> Iterator[tuple[str, GraphForm]]:
    for family, members in groupby(traced, lambda each: each.variant.family):
        protos = {each: each.network.into_gear(each.variant.card, width, pooling) for each in members}
        for each, proto in protos.items():
            set_temperature(proto, each.variant.temperature)
        weights = writer.add_weights(f"{family}-fp32", list(protos.values()))
        for each, proto in protos.items():
            name, probes = each.variant.name, gear_probes(each.variant.size, each.framing)
            form = writer.add_graph(name, proto, probes, weights=weights)
            each.check_parity(writer.path(form.file), pooling)
            yield name, form
