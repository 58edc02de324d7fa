"""Which of a bundle's gears are worth having on this machine."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ...bundle import Bundle, Gear, best_first, frontier, worth_running
from ...core import Cache, GearshiftError, digest_of
from ...devices.backends import Backend, runs_on

GPU_GEARS = 6  # each takes minutes to build on a board, and holds its own weights in memory

Trial = Callable[[Gear], float | None]  # a gear's milliseconds, or None if it cannot run here


def suitable_gears(bundle: Bundle, backend: Backend) -> list[Gear]:
    gears = [gear.on(backend.form) for gear in bundle.manifest.usable_gears if runs_on(bundle, gear, backend)]
    if not gears:
        raise GearshiftError(f"No gear of {bundle.name} suits the {backend.name} backend. Export it again.")
    return gears


def built_gears(bundle: Bundle, backend: Backend, cache: Cache, gears: Sequence[Gear]) -> list[Gear]:
    """Those of `gears` that `build` chose. None, if it has not run."""
    built = (cache.read(_record(bundle, backend)) or b"").split(b"\n")
    return [gear for gear in gears if gear.name.encode() in built]


def record_built(bundle: Bundle, backend: Backend, cache: Cache, names: Sequence[str]) -> None:
    with suppress(OSError):  # saving the timings has already reported it
        cache.write(_record(bundle, backend), "\n".join(names).encode())


def shortlist(gears: Sequence[Gear], backend: Backend, trial: Trial, most: int | None = None) -> list[Gear]:
    """At most `most` gears, from the cheapest to the best in even steps, each the best at its cost.

    One gear of each precision is timed, and the others' costs follow from their MACs.
    """
    most = most or (GPU_GEARS if backend.form == "gpu" else len(gears))
    if len(gears) > most and all(gear.shortfall is not None for gear in gears):
        gears = worth_running(gears)  # or the gear that runs by default might be left out
    if len(gears) <= most:
        return list(gears)
    per_mac: dict[str, float] = {}
    failed = []
    for precision in dict.fromkeys(gear.precision for gear in best_first(gears)):
        sizes = sorted((gear for gear in gears if gear.precision == precision), key=lambda gear: -gear.macs)
        # The largest shows a precision's speed best, but it may not fit in memory.
        for gear in map(sizes.__getitem__, sorted({0, len(sizes) // 2, len(sizes) - 1})):
            if ms := trial(gear):
                per_mac[precision] = ms / max(gear.macs, 1)
                break
            failed.append(gear)
    if not (usable := [gear for gear in gears if gear.precision in per_mac and gear not in failed]):
        return failed[:1]  # loading it gives the reason
    cost = {gear.name: max(gear.macs, 1) * per_mac[gear.precision] for gear in usable}
    kept = frontier(usable, cost)
    while len(kept) > max(most, 2):  # drop the gear that leaves the smallest gap
        del kept[
            min(range(1, len(kept) - 1), key=lambda at: cost[kept[at + 1].name] / cost[kept[at - 1].name])
        ]
    return kept[-most:]


def _record(bundle: Bundle, backend: Backend) -> str:
    digests = [bundle.digest(gear.name, backend.form) for gear in suitable_gears(bundle, backend)]
    return f"{digest_of(backend.name, backend.engine_key, *digests)}.built"
