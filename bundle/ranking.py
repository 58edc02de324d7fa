"""Which of a bundle's gears are better than others, by the figures in its manifest."""

import math
from collections.abc import Mapping, Sequence

from msgspec import structs

from ..core import GearshiftError
from .manifest import Gear, Manifest

WITHIN = 0.01  # a shortfall that counts as none, since the estimate leans against a smaller gear
# A multiply-accumulate's time, until gears are timed. Only GPUs take FP16, and it needs no calibration.
TIME_OF_A_MAC = {"fp32": 1.0, "fp16": 0.45, "int8": 0.5}
CLEAR = 2  # standard errors by which a gear must lead a larger one


def best_first(gears: Sequence[Gear]) -> list[Gear]:
    """By their shortfalls, or else by size, but never ahead of a gear that measured clearly better.

    At one size, FP16 comes first: only GPUs take it, and they are built for it. INT8 comes last.
    """
    order = ("fp16", "fp32", "int8")
    left = sorted(gears, key=lambda gear: (gear.shortfall or 0, -gear.macs, order.index(gear.precision)))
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


def estimated_costs(gears: Sequence[Gear]) -> dict[str, float]:
    return {gear.name: gear.macs * TIME_OF_A_MAC[gear.precision] for gear in gears}


def worth_running(
    gears: Sequence[Gear], within: float | None = None, times: Mapping[str, float] | None = None
) -> list[Gear]:
    """First the gear to run without a budget, and then those that a budget may shift to.

    The first is the fastest whose accuracy is `within` this share of the best. Where nothing says how near
    they are, it is the best, and all the others follow.
    """
    if within is not None and all(gear.shortfall is None for gear in gears):
        gears = _with_measured_shortfalls(gears)
    ranked = best_first(gears)
    if any(gear.shortfall is None for gear in ranked):
        return ranked
    most = max(WITHIN if within is None else within, ranked[0].shortfall or 0)
    near = [gear for gear in ranked if (gear.shortfall or 0) <= most + 1e-9]
    if within is None:  # a later measurement may have shown more than the estimate did
        near = [gear for gear in near if not _is_clearly_better(ranked[0], gear)]
    cost = times or estimated_costs(gears)
    chosen = min(near, key=lambda gear: cost[gear.name])
    faster = [gear for gear in ranked if cost[gear.name] < cost[chosen.name]]
    return [chosen, *reversed(frontier(faster, cost))]


def why_chosen(gear: Gear, manifest: Manifest, times: Mapping[str, float] | None = None) -> str:
    """A sentence on the gear that runs without a budget."""
    if manifest.inspector:
        return f"{gear.name} runs by default, since it sees most."
    if manifest.is_untaught and gear.shortfall is not None:
        return f"{gear.name} runs until the bundle is taught, since it is the fastest."
    if gear.shortfall is None:
        return f"{gear.name} runs by default, since nothing shows that a faster gear is as good."
    cost = estimated_costs(manifest.gears)
    largest = max(manifest.usable_gears, key=lambda each: cost[each.name])
    evidence = (
        f"By their answers for {manifest.compared_on:,} crops" if manifest.compared_on else "In training"
    )
    if gear.macs == largest.macs:
        return f"{gear.name} runs by default. {evidence}, smaller gears lose more than a point on this task."
    if times and {gear.name, largest.name} <= times.keys():
        gain = f"{times[largest.name] / times[gear.name]:.1f} times as fast as {largest.name} here"
    else:
        gain = f"by estimate {cost[largest.name] / cost[gear.name]:.0f} times as fast as {largest.name}"
    return (
        f"{gear.name} runs by default. {evidence}, it is the fastest gear within a point of the best, "
        f"and {gain}."
    )


def _with_measured_shortfalls(gears: Sequence[Gear]) -> list[Gear]:
    measured = {gear.name: gear.agreement if gear.accuracy is None else gear.accuracy for gear in gears}
    known = {name: share for name, share in measured.items() if share is not None}
    if not known:
        raise GearshiftError(
            "--within needs each gear's accuracy, and this bundle has none. Run `calibrate` on it, or teach "
            "it from more examples."
        )
    best = max(known.values())
    return [structs.replace(gear, shortfall=best - known[gear.name]) for gear in gears if gear.name in known]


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
