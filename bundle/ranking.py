"""Which of a bundle's gears are better than others, by the figures in its manifest."""

import math
from collections.abc import Mapping, Sequence

from .manifest import Gear

CLEAR = 2  # standard errors by which a gear must lead a larger one


def best_first(gears: Sequence[Gear]) -> list[Gear]:
    """Each in turn is the largest that no remaining gear is clearly better than.

    At one size, FP16 comes first: only GPUs take it, and they are built for it. INT8 comes last.
    """
    left = sorted(gears, key=lambda gear: (-gear.macs, ("fp16", "fp32", "int8").index(gear.precision)))
    ranked = []
    while left:
        ranked.append(next(gear for gear in left if not any(_is_clearly_better(each, gear) for each in left)))
        left.remove(ranked[-1])
    return ranked


def frontier(gears: Sequence[Gear], cost: Mapping[str, float]) -> list[Gear]:
    """The gears that outrank every cheaper one, cheapest first."""
    kept: list[Gear] = []
    for gear in best_first(gears):
        if not kept or cost[gear.name] < cost[kept[-1].name]:
            kept.append(gear)
    return kept[::-1]


def _is_clearly_better(gear: Gear, other: Gear) -> bool:
    """By more than the luck of which images were tried (Agresti and Caffo's interval)."""
    own, theirs = _estimate(gear), _estimate(other)
    return bool(own and theirs and own[0] - theirs[0] > CLEAR * math.sqrt(own[1] + theirs[1]))


def _estimate(gear: Gear) -> tuple[float, float] | None:
    """Its share of right answers, and the variance of that."""
    measured = gear.agreement if gear.accuracy is None else gear.accuracy
    if measured is None:
        return None
    images = gear.sample_size
    share = (measured * images + 1) / (images + 2)
    return share, share * (1 - share) / (images + 2)
