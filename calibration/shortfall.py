"""How much accuracy each gear would lose against the best, from few labels and many unlabelled crops.

Sixty labels cannot tell 98% from 97%. But a gear can lose only where it disagrees with the largest one, and
unlabelled crops show how often that is. The labels need only say who wins such a disagreement.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..bundle import Gear
from .cross_validation import Split

# Before any label, the largest gear is taken to have won 17 disagreements of 30.
ASSUMED_DISAGREEMENTS = 30
ASSUMED_LEAD = 4
# Early blocks held up worse on days with other weather, which no crop from today can show.
SHALLOW_BELOW = 0.5
SHALLOW_COSTS = 0.009


class GearComparison(NamedTuple):
    shortfalls: dict[str, float]
    disagreements: dict[str, float]  # with the largest gear
    crops: int  # that were compared


def compare_gears(
    gears: Sequence[Gear],
    split: Split,
    held_back: Mapping[str, np.ndarray],
    unlabelled: Mapping[str, np.ndarray],
) -> GearComparison:
    """From each gear's answers, by its name."""
    largest = max(gears, key=lambda gear: (gear.macs, gear.precision == "fp32")).name
    firsts = np.unique(split.groups, return_index=True)[1]  # near copies count once
    tested = firsts[split.is_tested[firsts]]
    typical = tested[~split.is_hard[tested]]

    def everyday(name: str) -> np.ndarray:
        return np.concatenate([held_back[name][typical], unlabelled.get(name, [])])

    losses = {}
    disagreements = {}
    for gear in gears:
        own, reference = (held_back[name][tested] for name in (gear.name, largest))
        lead = np.sum(reference == split.truth[tested]) - np.sum(own == split.truth[tested])
        lost_share = (lead + ASSUMED_LEAD) / (np.sum(own != reference) + ASSUMED_DISAGREEMENTS)
        differs = everyday(gear.name) != everyday(largest)
        disagreement = (differs.sum() + 1) / (len(differs) + 2) if gear.name != largest else 0
        disagreements[gear.name] = round(float(disagreement), 4)
        losses[gear.name] = disagreement * lost_share + SHALLOW_COSTS * (gear.depth < SHALLOW_BELOW)
    least = min(losses.values())
    shortfalls = {name: round(float(min(loss - least, 1)), 4) for name, loss in losses.items()}
    return GearComparison(shortfalls, disagreements, len(everyday(largest)))
