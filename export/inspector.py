"""An inspector's bundle: a starter's patch gears, byte for byte, each with a bank of good parts."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ..bundle import ANOMALY, Bundle, Framing, Gear, Graph, Inspector, OodScorer, used_files
from ..calibration.patch_bank import PatchBank
from .graphs.patch_scorer import patch_scorer
from .writer import BundleWriter


class Bank(NamedTuple):
    """What was learnt from one gear's patches."""

    gear: Gear
    patches: PatchBank
    grid: tuple[int, int]
    threshold: float


def write_inspector(
    writer: BundleWriter,
    start: Bundle,
    banks: Sequence[Bank],
    trusted: Collection[str],
    label: str,
    inspector: Inspector,
    false_alarms: float,
    examples: int,
    link: bool,
) -> None:
    """Only the `trusted` gears run unless they are pinned. An FP16 copy goes with its original."""
    offered = start.manifest.patch_gears
    graphs = [start.graph(gear.name) for gear in offered]
    for file in used_files(graphs):
        writer.keep(start.path(file), link)
    gears = []
    for bank in banks:
        graphs.append(scorer := _scorer(writer, bank))
        half = f"{bank.gear.stem}-fp16" * (bank.gear.precision == "fp32")
        gears += [
            structs.replace(
                gear,
                ood_scorer=scorer.name,
                thresholds=dict.fromkeys(start.graph(gear.name).forms, 1.0),
                misses_too_much=bank.gear.name not in trusted,
            )
            for gear in offered
            if gear.name in (bank.gear.name, half)
        ]
    writer.commit(
        model=start.manifest.model,
        labels=[label, ANOMALY],
        class_ids=[],
        framing=Framing("squash"),
        gears=gears,
        graphs=graphs,
        ood_scorer=OodScorer("patches", false_alarms),
        taught=True,
        patch_gears=offered,
        inspector=inspector,
        provenance=start.provenance_if_taught(examples),
    )


def _scorer(writer: BundleWriter, bank: Bank) -> Graph:
    name = f"bank-{bank.gear.name}"
    model = patch_scorer(bank.patches, bank.grid, bank.threshold)
    weights = writer.add_weights(name, [model])
    probe = bank.patches.mean + np.random.default_rng(0).standard_normal((1, *bank.grid, 1), np.float32)
    # Rounding may move the spot, where two squares nearly tie.
    form = writer.add_graph(name, model, [{"patches": probe}], weights=weights, probed=["ood_score", "heat"])
    return Graph.in_one_form(name, "detector", form)
