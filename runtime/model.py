"""One bundle at work on this machine: its backend, its chain, and the ladder of gears that a budget needs."""

from contextlib import nullcontext
from typing import NamedTuple

from ..bundle.manifest import Gear
from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.errors import NotCached
from ..core.progress import log
from ..devices.backends import Backend, open_backend
from .chaining.adapters import Adapter
from .chaining.chain import Chain
from .chaining.engines import Engines
from .chaining.state import StatePool
from .governing.budget import Budget
from .governing.latency import Latencies, Pause, Timing
from .governing.selection import frontier, offered_gears

UNTIMED = Timing(1.0)  # with one gear and no deadline, its time decides nothing


class Rung(NamedTuple):
    gear: Gear
    timing: Timing


def chain_for(bundle: Bundle, backend: Backend, adapter: Adapter, crops: int = 1) -> Chain:
    """A GPU's engine is tuned for one batch size, so a lone crop gets its own. The CPU's takes any."""
    return Chain(Engines(bundle, backend, adapter, crops > 1 or backend.form == "cpu"), StatePool(backend))


def _recipe(bundle: Bundle, adapter: Adapter, pinned: str | None, backend: str, cache: Cache) -> object:
    return bundle.folder, bundle.manifest, adapter, pinned, backend, cache.folder


class Model:
    """It shares nothing with another model, so one can load on a thread while the others answer."""

    def __init__(
        self, bundle: Bundle, adapter: Adapter, pinned: str | None, backend: str, cache: Cache
    ) -> None:
        adapter.check(bundle)
        self.bundle, self.adapter, self._pinned, self._cache = bundle, adapter, pinned, cache
        self._recipe = _recipe(bundle, adapter, pinned, backend, cache)
        self.backend = open_backend(backend, cache)
        self.chain = chain_for(bundle, self.backend, adapter)
        self.states = self.chain.states
        self.ladder: list[Rung] = []  # from the fastest gear to the best
        self._loaded_for: tuple[float | None, bool] | None = None
        self._lacks_batches = False

    def was_made_from(
        self, bundle: Bundle, adapter: Adapter, pinned: str | None, backend: str, cache: Cache
    ) -> bool:
        return self._recipe == _recipe(bundle, adapter, pinned, backend, cache)

    def is_ready_for(self, budget: Budget, crops: int) -> bool:
        return self._loaded_for == (budget.macs, budget.changes_with_conditions) and not self._outgrown(crops)

    def get_ready(self, budget: Budget, crops: int, pause: Pause = nullcontext) -> None:
        """Load every gear that may be wanted, so that a shift loads nothing."""
        if self.is_ready_for(budget, crops):
            return
        if self._outgrown(crops):
            try:
                batched = Chain(Engines(self.bundle, self.backend, self.adapter, True), self.states)
                self._load(batched, budget, crops, pause)
                return
            except NotCached:
                self._lacks_batches = True
        self._load(self.chain, budget, crops, pause)
        if self._lacks_batches:
            log.warning(
                "%s is read-only and lacks engines for batches, so crops run one at a time. "
                "`gearshift build` adds them to a writable --cache.",
                self._cache.folder,
            )

    def close(self) -> None:
        self.chain.settle_on([])
        self.backend.close()

    def _outgrown(self, crops: int) -> bool:
        return crops > self.chain.engines.most_rows == 1 and not (self.adapter.rows or self._lacks_batches)

    def _load(self, chain: Chain, budget: Budget, crops: int, pause: Pause) -> None:
        gears = self._allowed(budget)
        if budget.changes_with_conditions:
            times = Latencies(chain, self._cache, pause).of(gears)
            costs = {name: timing.of(max(crops, 1)) for name, timing in times.items()}
            gears = chain.load(frontier([gear for gear in gears if gear.name in times], costs))
        else:
            times, gears = {}, chain.load(sorted(gears, key=lambda gear: gear.rank, reverse=True), most=1)
        chain.settle_on(gears)
        self.chain, self.ladder = chain, [Rung(gear, times.get(gear.name, UNTIMED)) for gear in gears]
        self._loaded_for = budget.macs, budget.changes_with_conditions

    def _allowed(self, budget: Budget) -> list[Gear]:
        passes, detector = self.adapter.passes, self.bundle.manifest.detector
        if not self._pinned:
            return offered_gears(self.bundle, self.backend, self._cache, budget, passes)
        gears = budget.within_macs([self.bundle.gear(self._pinned)], passes, detector)
        if detector and not gears[0].detector:
            log.warning(
                "%s has no threshold, so it flags no unknown frames. Run fit-ood again.", self._pinned
            )
        return gears
