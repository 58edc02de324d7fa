"""`export`: a classifier or a detector becomes a bundle of FP32 gears, and their FP16 copies."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnx
from msgspec import structs

from ..bundle import UNTAUGHT, Framing, Gear, Graph, GraphForm, Precision, Provenance, Size
from ..calibration.card import Card
from ..calibration.dataset import Dataset
from ..calibration.scores import run_graph, score_gears, session_of
from ..calibration.temperature import tempered
from ..core import GearshiftError, StrPath, log, track
from ..devices.vision import Picture, resize
from .detectors.command import detector_of, write_detector
from .detectors.loader import network_of
from .fp16 import faithful_half
from .graphs.gear import MultiLabelGraph, NetworkGraph
from .graphs.temperature import set_temperature
from .labels import Labels
from .methods import add_methods, add_tact, add_top
from .models.cards import given_by_flags, labelled, preprocessed, with_pixels
from .models.loader import load_variants
from .models.trial import settled
from .models.variant import Variant, parse_sizes
from .pooling import Classes, Pooling, pool, read_classes
from .precisions.starters import int8_starters
from .samples import gear_probes, sample_photos
from .writer import BundleWriter, check_nothing_taught_is_lost, write_bundle

if TYPE_CHECKING:
    from torch import nn

    from .patch_gears import PatchGear

Model: TypeAlias = "StrPath | nn.Module"

PARITY = 1e-3  # the largest difference allowed between a gear's probabilities and the original's
PARITY_IMAGES = 5


def export(
    model: "Model | Sequence[Model] | Mapping[str, Model]",
    out: StrPath,
    *,
    resolutions: Sequence[int | str | Size] | None = None,
    depths: Sequence[float] | None = None,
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
    fp16: bool = True,
    inspection: bool = True,
    multi_label: bool | None = None,
    replace: bool = False,
) -> list[str]:
    """Write a bundle with one gear for each model, subnet and resolution, and return the gears' names.

    `model` is what the command takes, a module from normalised RGB [N, 3, H, W] to scores, or several of
    these, in a list or by name. `images` ranks the gears and, if labelled, settles what a file leaves unsaid.
    `weights`, `labels` (a file or a list), `mean`, `std` (in 0-1 pixel units), `fit`, `crop` and `bgr`
    replace the model's own. `classes`, a file or a mapping, pools its classes into coarser ones. `output`
    names the scores among a file's outputs.
    `depths` cuts a PyTorch backbone short, at those shares of its blocks. Such a gear gets its head from
    `images` or from `teach`, and a transformer without classes also gets INT8 copies.
    Unless `fp16` is false, each gear also gets a copy for GPUs, whose name ends in -fp16.
    Unless `inspection` is false, a backbone that waits for `teach` also gets an inspector's patch gears.
    `multi_label` says whether several labels can hold at once; by default the model does.
    A detector, from an ONNX file or Hugging Face, is known by its outputs.
    A taught bundle at `out` is kept, unless `replace` is true.
    """
    if not replace:
        check_nothing_taught_is_lost(out)
    with write_bundle(out) as writer:
        sizes = parse_sizes(resolutions)
        network = network_of(model) if output is None else None
        if detector := network and detector_of(network, sizes[0] if sizes else None):
            flags = {"depths": depths, "weights": weights, "classes": classes, "fit": fit, "crop": crop}
            _refuse_for_a_detector(flags | {"images": images, "multi-label": multi_label})
            card = with_pixels(detector.network.pixels or detector.layout.pixels, mean, std, bgr)
            return write_detector(writer, detector, card, sizes, labels, fp16)
        dataset = Dataset.scan(images) if images is not None else None
        entries = None if classes is None else read_classes(classes)
        variants = load_variants(model, sizes, None if weights is None else Path(weights), output, depths)
        variants = [preprocessed(each, mean, std, fit, crop, bgr) for each in variants]
        licence = ", ".join(sorted({each.card.licence for each in variants if each.card.licence})) or None
        is_untaught = {*variants[0].card.labels} == {UNTAUGHT}
        if is_untaught and (labels, images, classes) != (None, None, None):
            raise GearshiftError(
                f"{variants[0].card.name} is a backbone without classes. Export it without --labels, "
                "--images and --classes, and then give it yours with `gearshift teach`."
            )
        is_multi = variants[0].multi_label if multi_label is None else multi_label
        if is_multi and variants[0].is_ours:
            raise GearshiftError("A network from `train` picks one class. Drop --multi-label.")
        card = labelled(variants, labels, is_multi)
        if is_untaught:  # no gear's answers mean anything yet, so the fastest will do
            shortfall = 0.0 if depths else None
            variants = [
                dataclasses.replace(v, needs_head=False, refit=None, shortfall=shortfall) for v in variants
            ]
        variants, card = _with_own_heads(variants, card, None if is_multi else dataset)
        if any(each.card.framing != card.framing for each in variants):
            log.info("The models crop differently. All gears follow the first.")
        pooling = None if entries is None else pool(entries, card.labels, card.class_ids, is_multi)
        names, class_ids = (pooling.labels, []) if pooling else (card.labels, card.class_ids)
        if dataset and not is_multi:
            dataset = dataset.labelled_if_possible(names, class_ids)
        given = given_by_flags(mean, std, fit, crop, bgr)
        is_foreign = variants[0].doubts is not None or (weights, labels) != (None, None)
        variants, card = settled(variants, card, dataset if is_foreign else None, pooling, given)

        photos = sample_photos() + list(dataset.sample(PARITY_IMAGES).pictures() if dataset else ())
        traced = [_Traced(each, photos, card.framing, is_multi) for each in track(variants, "Tracing gears")]
        kind = "probabilities" if traced[0].network.gives_probabilities else "logits"
        log.info("The model gives %s%s", kind, ", and several labels can hold at once" * is_multi)
        if traced[0].network.rescaled:
            log.warning("The model's probabilities do not sum to 1. Here they are scaled so that they do.")
        width = max(each.network.width for each in traced)
        is_starter = is_untaught or any(each.needs_head for each in variants)
        patches = _patch_gears(variants[0], fp16) if is_starter and inspection else []
        forms, shared = _write_gears(writer, traced, width, pooling, fp16, patches)
        gears = [each.gear for each in traced]
        if dataset:
            paths = {name: writer.path(form.file) for name, form in forms.items()}
            gears = score_gears(gears, paths, card.framing, dataset, is_multi)
        graphs = [Graph.in_one_form(name, "gear", form) for name, form in forms.items()]
        gears, tact = add_tact(writer, gears, [each.network.head for each in traced], width, pooling)
        halves = [structs.replace(gear, name=f"{gear.stem}-fp16", precision="fp16") for gear in gears]
        halves = [half for half in halves if half.name in forms]
        int8, int8_graphs = (
            int8_starters(writer, gears, forms, card.framing) if is_untaught and depths else ([], [])
        )
        methods = (
            [add_top(writer, len(names), None, True)] if is_multi else add_methods(writer, len(names), width)
        )
        writer.commit(
            model=", ".join(dict.fromkeys(each.card.name for each in variants)),
            labels=names,
            class_ids=class_ids,
            framing=card.framing,
            gears=gears + halves + int8,
            graphs=graphs + int8_graphs + methods + tact + shared,
            patch_gears=[each.gear for each in patches],
            trained_on=card.trained_on,
            multi_label=is_multi,
            even_views=True,
            whole_regions=not variants[0].is_ours,  # a network from `train` keeps its training crop
            provenance=Provenance(None if weights else licence, card.examples),
        )
    return [gear.name for gear in gears]


def _refuse_for_a_detector(flags: Mapping[str, object]) -> None:
    for flag in (flag for flag, value in flags.items() if value is not None):
        remedy = "Give them to `calibrate`" if flag == "images" else "Drop it"
        raise GearshiftError(f"The model is a detector, and --{flag} is for classifiers. {remedy}.")


def _with_own_heads(
    variants: list[Variant], card: Card, images: Dataset | None
) -> tuple[list[Variant], Card]:
    """A frozen backbone's gears that lack a head get one from `images`, which must show every class."""
    borrowing = [each for each in variants if each.refit]
    if not borrowing:
        return variants, card
    images = images and images.labelled_if_possible(card.labels, card.class_ids)
    if not images or len(set(images.classes.values())) < len(card.labels):
        if all(each.needs_head for each in borrowing) and borrowing != variants:
            log.info("Gears that are cut short have no head for the model's classes. They wait for `teach`.")
            return variants, card
        raise GearshiftError(
            f"There is no head for {', '.join(each.name for each in borrowing)}, and another gear's would be "
            "sure and wrong. Give --images with a folder for each class, or other --resolutions and --depths."
        )
    refitted = [
        dataclasses.replace(each.refit(each.card, images), prefix=each.prefix, is_ours=each.is_ours)
        if each.refit
        else each
        for each in variants
    ]
    return refitted, structs.replace(card, trained_on=card.trained_on + images.fingerprints())


class _Traced:
    """A variant's graph, with the original's scores for some real photos."""

    def __init__(self, variant: Variant, photos: list[Picture], framing: Framing, multi_label: bool) -> None:
        self.variant = variant
        self.framing = framing
        self.resized = [resize(photo, variant.size, framing) for photo in photos]
        self._scores = variant.scores(variant.card.normalise(np.stack(self.resized))).astype(float)
        kind = MultiLabelGraph if multi_label else NetworkGraph
        self.network = kind(variant.graph(), variant.size, self._scores)
        self.gear = Gear(
            variant.name,
            variant.size,
            "fp32",
            self.network.macs,
            variant.accuracy,
            temperature=variant.temperature,
            depth=variant.depth,
            class_token=variant.class_token if self.network.width == 2 * variant.class_token else 0,
            needs_head=variant.needs_head,
            shortfall=variant.shortfall,
        )

    def check_parity(self, gear: Path, pooling: Pooling | None) -> None:
        expected = self.network.as_probabilities(self._scores, pooling)
        [actual] = run_graph(session_of(gear), self.resized, "probs")
        difference = float(np.abs(actual - tempered(expected, self.variant.temperature)).max())
        if not difference <= PARITY:
            raise GearshiftError(
                f"{self.variant.name} differs from the original by {difference:.2g} in probability, where "
                f"{PARITY} is allowed. Check that the model is deterministic in eval mode."
            )
        log.info("Exported %s, within %.0e of the original", self.variant.name, difference)


def _patch_gears(variant: Variant, fp16: bool) -> "list[PatchGear]":
    if variant.backbone is None or variant.prefix:
        return []
    from .patch_gears import patch_gears  # it needs torch

    return patch_gears(variant, fp16)


def _write_gears(
    writer: BundleWriter,
    traced: list[_Traced],
    width: int,
    pooling: Pooling | None,
    fp16: bool,
    patches: "list[PatchGear]",
) -> tuple[dict[str, GraphForm], list[Graph]]:
    """The gears of one family and precision share a weights file. Also gives the `patches`' graphs."""
    forms = {}
    shared = []
    for family, members in groupby(traced, lambda each: each.variant.family):
        protos: dict[Precision, dict[_Traced, onnx.ModelProto]] = {"fp32": {}, "fp16": {}}
        for each in members:
            full = protos["fp32"][each] = each.network.into_gear(each.variant.card, width, pooling)
            half = faithful_half(f"{each.gear.stem}-fp16", full, each.resized) if fp16 else None
            if half:
                protos["fp16"][each] = half
        for precision, models in protos.items():
            for each, model in models.items():
                set_temperature(model, each.gear.temperature)
            own = [each for each in patches if each.gear.precision == precision]
            weights = writer.add_weights(f"{family}-{precision}", [*models.values(), *(e.model for e in own)])
            shared += [each.written(writer, weights) for each in own]
            for each, model in models.items():
                name = f"{each.gear.stem}-{precision}"
                probes = gear_probes(each.gear.size, each.framing)
                forms[name] = writer.add_graph(name, model, probes, precision, weights)
                if precision == "fp32":
                    each.check_parity(writer.path(forms[name].file), pooling)
    int8 = [each for each in patches if each.gear.precision == "int8"]
    weights = writer.add_weights("patches-int8", [each.model for each in int8])
    return forms, shared + [each.written(writer, weights) for each in int8]
