"""`export` of a detector: a gear for each size that its network can run, and their FP16 copies."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import structs

from ...bundle import CROWD, MAX_CLASSES, Framing, Gear, Graph, Precision, Provenance, Size, size_name
from ...calibration.boxes import letterboxed
from ...calibration.card import Card
from ...core import GearshiftError, log, needs_extra, track
from ...devices.backends.ort import open_session
from ..fp16 import faithful_half
from ..graphs.suppression import suppression_graph, suppression_probe
from ..labels import Labels, read_labels
from ..samples import sample_photos
from ..writer import BundleWriter
from .gear import SUMMARY, detector_gear
from .layouts import Layout, Match, layout_of
from .network import Network

SMALLER = (6 / 7, 5 / 7)  # below 416: 352 and 288
# The candidates that each graph suppresses among. The work grows with their square, and a YOLO has about 12
# for each object.
BEST = {"top": 192, CROWD: 1536}
PARITY = 0.01
COCO, COCO_IDS = 80, 91


class Detector(NamedTuple):
    network: Network
    layout: Layout
    classes: int | None


def detector_of(network: Network, size: Size | None) -> Detector | None:
    """None unless its outputs have a layout that we know. One that takes any size is tried at `size`."""
    for each in dict.fromkeys([network.size, size or network.size]):
        with suppress(GearshiftError):
            image = letterboxed(sample_photos()[0], each, "squash")
            outputs = network.outputs((network.pixels or Card("")).normalise(image))
            if found := layout_of(outputs, each, len(network.labels)):
                return Detector(network, found[0], found[1].classes)
    return None


def write_detector(
    writer: BundleWriter,
    detector: Detector,
    card: Card,
    sizes: Sequence[Size] | None,
    labels: Labels | None,
    fp16: bool,
) -> list[str]:
    """`card` says what pixels it wants."""
    network, layout, _ = detector
    log.info("%s is a detector with %s's layout.", network.name, layout.name)
    card = structs.replace(card, labels=_labels(detector, labels))
    trials = _trials(detector, card, sizes)
    candidates = max(trial.match.candidates for trial in trials)
    gears: list[Gear] = []
    models: dict[str, onnx.ModelProto] = {}
    for size, match, expected in track(trials, "Tracing gears"):
        image = letterboxed(sample_photos()[0], size, layout.letterbox)
        graph = network.graph(size)
        _check_parity(graph, card.normalise(image), expected)
        model, macs = detector_gear(graph, size, card, layout, match, candidates)
        stem = f"r{size_name(size)}"
        half = faithful_half(f"{stem}-fp16", model, list(image), [SUMMARY]) if fp16 else None
        copies: dict[Precision, onnx.ModelProto | None] = {"fp32": model, "fp16": half}
        for precision, copy in copies.items():
            if copy:
                gears.append(Gear(f"{stem}-{precision}", size, precision, macs))
                models[gears[-1].name] = copy
    graphs = []
    for precision in ("fp32", "fp16"):
        own = [gear for gear in gears if gear.precision == precision]
        weights = writer.add_weights(f"network-{precision}", [models[gear.name] for gear in own])
        for gear in own:
            probes = [{"image": letterboxed(sample_photos()[0], gear.size, layout.letterbox)}]
            form = writer.add_graph(
                gear.name, models[gear.name], probes, precision, weights, probed=[SUMMARY]
            )
            graphs.append(Graph.in_one_form(gear.name, "gear", form))
    probes = [suppression_probe(candidates, len(card.labels))]
    for name, best in BEST.items():
        graph = suppression_graph(candidates, len(card.labels), min(best, candidates), layout.overlap)
        graphs.append(writer.add_in_one_form(name, "top", graph, probes))
    writer.commit(
        model=network.name,
        labels=card.labels,
        class_ids=[],
        framing=Framing("squash" if layout.letterbox == "squash" else "pad"),
        gears=gears,
        graphs=graphs,
        letterbox=layout.letterbox,
        provenance=Provenance(network.licence),
    )
    return [gear.name for gear in gears if gear.precision == "fp32"]


class _Trial(NamedTuple):
    size: Size
    match: Match
    outputs: list[np.ndarray]  # the original's, for a photo


def _trials(detector: Detector, card: Card, sizes: Sequence[Size] | None) -> list[_Trial]:
    """By default its own size, and those smaller ones that it can run."""
    network, layout, _ = detector

    def tried(size: Size) -> _Trial:
        cannot = f"{network.name} cannot run at resolution {size_name(size)}"
        try:
            outputs = network.outputs(card.normalise(letterboxed(sample_photos()[0], size, layout.letterbox)))
        except GearshiftError as error:
            raise GearshiftError(f"{cannot}: {error}. Choose other --resolutions, in steps of 32.") from error
        if not (match := layout.match(outputs, size)):
            raise GearshiftError(f"{cannot}: its outputs lose their layout. Choose other --resolutions.")
        return _Trial(size, match, outputs)

    trials = [*map(tried, sizes or [network.size])]
    for scale in () if sizes else SMALLER:
        height, width = (max(32, round(side * scale / 32) * 32) for side in network.size)
        if height < trials[-1].size[0]:
            with suppress(GearshiftError):
                trials.append(tried((height, width)))
    return trials


def _labels(detector: Detector, given: Labels | None) -> list[str]:
    network, _, classes = detector
    if (classes or 0) > MAX_CLASSES:
        raise GearshiftError(f"The model has {classes:,} classes; a bundle holds at most {MAX_CLASSES:,}.")
    classes = classes or _classes_in_graph(network)
    if given is not None:
        return read_labels(given, classes)[0]
    if len(network.labels) == classes:
        return network.labels
    if classes not in (COCO, COCO_IDS):
        log.info("The classes are numbered; --labels FILE names them.")
        return [*map(str, range(classes))]
    with needs_extra("export"):
        from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights as Weights
    log.info("Its %d classes are taken to be COCO's; --labels FILE names others.", classes)
    by_id = Weights.COCO_V1.meta["categories"]
    return by_id if classes == COCO_IDS else [name for name in by_id[1:] if name != "N/A"]


def _classes_in_graph(network: Network) -> int:
    """D-FINE ranks all its queries' classes together, and divides by their number to tell which was which."""
    for node in reversed(network.graph(network.size).graph):
        divisor = node.op_type in ("Div", "Mod") and node.inputs[1]
        tensor = ir.convenience.get_const_tensor(divisor) if divisor else None
        if tensor is not None and tensor.size == 1 and 1 <= tensor.numpy().item() <= MAX_CLASSES:
            return int(tensor.numpy().item())
    return 1


def _check_parity(graph: ir.Model, image: np.ndarray, expected: list[np.ndarray]) -> None:
    """In order of size, since candidates with near scores may change places."""
    session = open_session(ir.to_proto(graph).SerializeToString())
    actual = session.run(None, {session.get_inputs()[0].name: image})
    for own, theirs in zip(map(np.asarray, actual), expected, strict=True):
        apart = np.linalg.norm(np.sort(own, None) - np.sort(theirs, None)) / (np.linalg.norm(theirs) + 1e-9)
        if theirs.dtype.kind == "f" and not apart <= PARITY:
            raise GearshiftError(f"Converted, the detector differs from the original by {apart:.1%}.")
