"""Which of a bundle's gears are worth having on this machine."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...bundle.manifest import Gear
from ...bundle.reading import Bundle
from ...core.cache import Cache
from ...core.errors import GearshiftError
from ...core.files import digest_of
from ...core.progress import log
from ...devices.backends import Backend
from .budget import Budget

GPU_GEARS = 6  # each takes minutes to build on a board, and holds its own weights in memory
RELATIVE_COST = {"fp32": 1.0, "fp16": 0.5, "int8": 0.3}  # a guess, used only until times are measured


def runs_on(bundle: Bundle, gear: Gear, backend: Backend) -> bool:
    return gear.precision in backend.precisions and backend.form in bundle.graph(gear.name).forms


def suitable_gears(bundle: Bundle, backend: Backend) -> list[Gear]:
    gears = [
        gear.on(backend.form)
        for gear in bundle.manifest.gears
        if runs_on(bundle, gear, backend) and (gear.detector or not bundle.manifest.detector)
    ]
    if not gears:
        raise GearshiftError(f"No gear of {bundle.name} suits the {backend.name} backend. Export it again.")
    return gears


def offered_gears(
    bundle: Bundle, backend: Backend, cache: Cache, budget: Budget, passes: int = 1
) -> list[Gear]:
    """Within the MAC limit: the gears that `build` built or, failing that, those it would build."""
    gears = budget.within_macs(suitable_gears(bundle, backend), passes, bundle.manifest.detector)
    built = (cache.read(_record(bundle, backend)) or b"").split(b"\n")
    offered = [gear for gear in gears if gear.name.encode() in built] or spread(gears, backend)
    if len(offered) < len(gears):
        log.info("Using %d of %d gears; `build --max-gears` sets how many.", len(offered), len(gears))
    return offered


def record_built(bundle: Bundle, backend: Backend, cache: Cache, names: Sequence[str]) -> None:
    with suppress(OSError):  # saving the timings has already reported it
        cache.write(_record(bundle, backend), "\n".join(names).encode())


def spread(gears: Sequence[Gear], backend: Backend, most: int | None = None) -> list[Gear]:
    """At most `most` gears, from the cheapest to the best in even steps, each the best at its size."""
    most = most or (GPU_GEARS if backend.form == "gpu" else len(gears))
    if len(gears) <= most:
        return list(gears)
    cost = {gear.name: max(gear.macs, 1) * RELATIVE_COST[gear.precision] for gear in gears}
    kept = frontier(gears, cost)
    while len(kept) > max(most, 2):  # drop the gear that leaves the smallest gap
        del kept[
            min(range(1, len(kept) - 1), key=lambda at: cost[kept[at + 1].name] / cost[kept[at - 1].name])
        ]
    return kept[-most:]


def frontier(gears: Sequence[Gear], cost: Mapping[str, float]) -> list[Gear]:
    """The gears that no cheaper gear matches, cheapest first."""
    best_first = sorted(gears, key=lambda gear: gear.rank, reverse=True)
    kept: list[Gear] = []
    for gear in sorted(best_first, key=lambda gear: cost[gear.name]):
        if not kept or _better(gear, kept[-1]):
            kept.append(gear)
    return kept


def _better(gear: Gear, cheaper: Gear) -> bool:
    """Where nothing was measured, or the images were too easy to tell gears apart, the larger is better."""
    measured = gear.accuracy is not None or gear.agreement is not None
    return gear.rank[0] > cheaper.rank[0] if measured and cheaper.rank[0] < 1 else gear.rank > cheaper.rank


def _record(bundle: Bundle, backend: Backend) -> str:
    digests = (bundle.digest(gear.name, backend.form) for gear in suitable_gears(bundle, backend))
    return f"{digest_of(backend.name, backend.fingerprint, *digests)}.built"
