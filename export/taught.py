"""A bundle that keeps another's gears, byte for byte, under new heads and detectors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from ..bundle.manifest import Detector, Gear, Graph, Role, used_files
from ..bundle.reading import Bundle
from ..calibration.neighbours import Bank
from .graphs.detectors import knn_graph
from .graphs.gear import Head
from .graphs.head import head_graph
from .methods import add_methods, add_tact
from .writer import BundleWriter, Tensors


class Fitted(NamedTuple):
    """What was learnt from one gear's features."""

    gear: str
    head: Head
    temperature: float | None
    bank: Bank
    threshold: float
    accuracy: float | None
    held_back: int  # the examples that show it
    centre: np.ndarray  # of the features


def keep_gears(writer: BundleWriter, start: Bundle, link: bool) -> None:
    for file in used_files([start.graph(gear.name) for gear in start.manifest.gears]):
        writer.keep(start.path(file), link)


def write_taught(
    writer: BundleWriter,
    start: Bundle,
    fitted: Mapping[str, Fitted],
    labels: list[str],
    detector: Detector,
    trained_on: list[str],
) -> None:
    """After `keep_gears`. `fitted` has an entry for every gear. Copies of one gear may share theirs."""
    graphs = [start.graph(gear.name) for gear in start.manifest.gears]
    distinct = {each.gear: each for each in fitted.values()}
    for name, each in distinct.items():
        probes = _probes(each.centre)
        graphs.append(_graph(writer, f"head-{name}", "head", head_graph(each.head, each.temperature), probes))
        graphs.append(_graph(writer, f"knn-{name}", "detector", knn_graph(each.bank), probes))

    gears = [_taught(gear, start, fitted[gear.name]) for gear in start.manifest.gears]
    originals = [gear for gear in gears if gear.precision == "fp32"]  # whose TACT graphs their copies use
    width = len(fitted[gears[0].name].centre)
    gears, tact = add_tact(writer, gears, [fitted[gear.name].head for gear in originals], width, None)
    writer.commit(
        model=start.manifest.model,
        labels=labels,
        class_ids=[],
        framing=start.manifest.framing.uncropped(),
        gears=gears,
        graphs=graphs + add_methods(writer, len(labels), width) + tact,
        detector=detector,
        trained_on=trained_on,
        even_views=True,
        taught=True,
    )


def _taught(gear: Gear, start: Bundle, fitted: Fitted) -> Gear:
    return Gear(
        gear.name,
        gear.size,
        gear.precision,
        gear.macs,
        fitted.accuracy,
        images=None if fitted.accuracy is None else fitted.held_back,
        detector=f"knn-{fitted.gear}",
        thresholds=dict.fromkeys(start.graph(gear.name).forms, fitted.threshold),
        head=f"head-{fitted.gear}",
        temperature=fitted.temperature,
    )


def _graph(
    writer: BundleWriter, name: str, role: Role, model: onnx.ModelProto, probes: Sequence[Tensors]
) -> Graph:
    form = writer.add_graph(name, model, probes)
    return Graph.in_one_form(name, role, form)


def _probes(centre: np.ndarray) -> list[Tensors]:
    """Near the middle of the examples, where no score saturates, and like none of them."""
    rows = (centre * np.random.default_rng(0).uniform(0.5, 1.5, (3, len(centre)))).astype(np.float32)
    return [{"features": rows[:1]}, {"features": rows[1:]}]
