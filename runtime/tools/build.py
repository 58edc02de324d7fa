"""`build`: get a bundle ready on this machine."""

from contextlib import closing
from itertools import product

from ...bundle import Bundle
from ...core import Cache, GearshiftError, StrPath
from ...devices.backends import open_backend
from ...devices.backends.engine_cache import forget_failures
from ..governor.latency import Latencies
from ..governor.selection import record_built, shortlist, suitable_gears
from ..inference.adapters import adapter_of
from ..model import chain_for


def build(
    bundle: StrPath,
    *,
    backend: str = "auto",
    cache: StrPath | None = None,
    max_gears: int | None = None,
    adapt: str = "auto",
    batch: int | None = None,
    views: int | None = None,
) -> dict[str, float]:
    """Build the engines that the cache lacks, check them and time them. Returns milliseconds by gear.

    `adapt`, `batch` and `views` prepare for a run with those settings as well as for a plain one.
    A `batch` of 1 leaves out a GPU's engines for several crops at once.
    """
    if max_gears is not None and max_gears < 1:
        raise GearshiftError(f"--max-gears must be at least 1, not {max_gears}.")
    plain, asked = adapter_of(), adapter_of(adapt, batch, views)
    opened = Bundle(bundle)
    store = Cache(cache)
    opened.verify()
    asked.suited_to(opened)  # refuses before anything is built
    forget_failures(store)
    with closing(open_backend(backend, store, opened)) as device:
        latencies = Latencies(chain_for(opened, device, plain), store)
        times = latencies.measure(
            shortlist(suitable_gears(opened, device), device, latencies.trial, max_gears)
        )
        record_built(opened, device, store, list(times))
        built = [opened.gear(name) for name in times]
        # Some backends have other engines for several crops than for one.
        done = {(plain.graph, chain_for(opened, device, plain).engines.most_rows)}
        for adapter, crops in product((plain, asked), (1,) if batch == 1 else (1, 2)):
            chain = chain_for(opened, device, adapter, crops)
            if (kind := (adapter.graph, chain.engines.most_rows)) not in done:
                done.add(kind)
                Latencies(chain, store).measure(built)
    return {name: timing.latency_ms for name, timing in times.items()}
