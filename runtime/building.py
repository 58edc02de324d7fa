"""`build`: get a bundle ready on this machine."""

from contextlib import closing

from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.errors import GearshiftError
from ..core.files import StrPath
from ..devices.backends import open_backend
from ..devices.backends.engine_cache import forget_failures
from .chaining.chain import Chain
from .chaining.mode import Mode
from .governing.latency import Latencies
from .governing.selection import record_built, spread, suitable_gears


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
    """
    if max_gears is not None and max_gears < 1:
        raise GearshiftError(f"--max-gears must be at least 1, not {max_gears}.")
    plain, asked = Mode.of(), Mode.of(adapt, batch, views)
    opened, store = Bundle(bundle), Cache(cache)
    opened.verify()
    forget_failures(store)
    with closing(open_backend(backend, store)) as device:
        gears = spread(suitable_gears(opened, device), device, max_gears)
        times = Latencies(Chain(opened, device, plain), store).measure(gears)
        record_built(opened, device, store, list(times))
        if asked != plain:
            Latencies(Chain(opened, device, asked), store).measure([opened.gear(name) for name in times])
    return times
