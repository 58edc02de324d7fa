"""A bundle that keeps another's gears, byte for byte, under new heads and OOD scorers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..bundle import Bundle, Gear, OodScorer, used_files
from ..calibration.dataset import Dataset
from ..calibration.heads import ValidatedHead
from ..calibration.neighbours import Bank
from .graphs.head import head_graph
from .graphs.ood_scorers import knn_graph
from .methods import add_methods, add_tact
from .samples import as_probes
from .writer import BundleWriter


class Fitted(NamedTuple):
    """What was learnt from one gear's features."""

    gear: str
    validated: ValidatedHead
    bank: Bank
    threshold: float
    centre: np.ndarray  # of the features
    shortfall: float | None = None
    disagreement: float | None = None


def keep_gears(writer: BundleWriter, start: Bundle, link: bool) -> None:
    for file in used_files([start.graph(gear.name) for gear in start.manifest.gears]):
        writer.keep(start.path(file), link)


def write_taught(
    writer: BundleWriter,
    start: Bundle,
    fitted: Mapping[str, Fitted],
    labels: list[str],
    ood_scorer: OodScorer,
    images: Dataset,
    compared_on: int,
) -> None:
    """Call `keep_gears` first. `fitted` has an entry for every gear; copies of one gear may share theirs."""
    graphs = [start.graph(gear.name) for gear in start.manifest.gears]
    distinct = {each.gear: each for each in fitted.values()}
    for name, each in distinct.items():
        # Probes lie near the middle of the examples, where no score saturates, and copy none of them.
        rows = each.centre * np.random.default_rng(0).uniform(0.5, 1.5, (3, len(each.centre)))
        probes = as_probes("features", rows.astype(np.float32))
        head = head_graph(each.validated.head, each.validated.temperature)
        graphs.append(writer.add_in_one_form(f"head-{name}", "head", head, probes))
        graphs.append(writer.add_in_one_form(f"knn-{name}", "detector", knn_graph(each.bank), probes))

    gears = [_taught(gear, start, fitted[gear.name]) for gear in start.manifest.gears]
    originals = [gear for gear in gears if gear.precision == "fp32"]  # whose TACT graphs their copies use
    width = len(fitted[gears[0].name].centre)
    heads = [fitted[gear.name].validated.head for gear in originals]
    gears, tact = add_tact(writer, gears, heads, width, None)
    writer.commit(
        model=start.manifest.model,
        labels=labels,
        class_ids=[],
        framing=start.manifest.framing.uncropped(),
        gears=gears,
        graphs=graphs + add_methods(writer, len(labels), width) + tact,
        ood_scorer=ood_scorer,
        trained_on=images.fingerprints(),
        even_views=True,
        taught=True,
        compared_on=compared_on,
        provenance=start.provenance_if_taught(len(images)),
    )


def _taught(gear: Gear, start: Bundle, fitted: Fitted) -> Gear:
    estimate = fitted.validated.estimate
    return Gear(
        gear.name,
        gear.size,
        gear.precision,
        gear.macs,
        estimate["accuracy"],
        images=None if estimate["accuracy"] is None else estimate["held_back"],
        ood_scorer=f"knn-{fitted.gear}",
        thresholds=dict.fromkeys(start.graph(gear.name).forms, fitted.threshold),
        head=f"head-{fitted.gear}",
        temperature=fitted.validated.temperature,
        depth=gear.depth,
        class_token=gear.class_token,
        shortfall=fitted.shortfall,
        disagreement=fitted.disagreement,
    )
