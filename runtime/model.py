"""One bundle at work on this machine: its backend, its chain, and the ladder of gears that a budget needs."""

import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..bundle import Bundle, Gear, begin_use, best_first, frontier, worth_running
from ..core import Cache, EngineError, GearshiftError, WrongResults, log
from ..devices.backends import Backend, open_backend
from .governor.background import BackgroundBuild
from .governor.budget import Budget
from .governor.latency import Latencies, Pause, Timing, taking_turns
from .governor.selection import Trial, built_gears, shortlist, suitable_gears
from .inference.adapters import Adapter, Auto
from .inference.chain import Chain
from .inference.detector_chain import DetectorChain
from .inference.engines import Engines
from .inference.inspector_chain import InspectorChain
from .inference.state import StatePool

UNTIMED = Timing(1.0)  # with one gear and no deadline, its time decides nothing


class Rung(NamedTuple):
    gear: Gear
    timing: Timing
    most_fps: float = math.inf  # at which a detector runs


def chain_of(engines: Engines, states: StatePool) -> Chain:
    if engines.bundle.manifest.inspector:
        return InspectorChain(engines, states)
    return (DetectorChain if engines.bundle.manifest.is_detector else Chain)(engines, states)


def chain_for(bundle: Bundle, backend: Backend, adapter: Adapter, crops: int = 1) -> Chain:
    return chain_of(
        Engines(bundle, backend, adapter, crops > 1 or backend.takes_any_batch), StatePool(backend)
    )


def usual_gears(
    bundle: Bundle, backend: Backend, cache: Cache, gears: list[Gear] | None = None
) -> list[Gear]:
    """The gears that can run here, or those of them that were built. The first runs without a budget."""
    suitable = suitable_gears(bundle, backend)
    gears = gears or built_gears(bundle, backend, cache, suitable) or suitable
    times = Latencies(chain_for(bundle, backend, Auto()), cache).all_cached(gears)
    first = worth_running(gears, None, times)[0]
    return [first, *(gear for gear in best_first(gears) if gear != first)]


def _recipe(bundle: Bundle, adapter: Adapter, pinned: str | None, backend: str, cache: Cache) -> object:
    return bundle.folder, bundle.manifest, adapter, pinned, backend, cache.folder


class Model:
    """It shares only weights with another model, so one can load on a thread while the others answer."""

    def __init__(
        self, bundle: Bundle, adapter: Adapter, pinned: str | None, backend: str, cache: Cache
    ) -> None:
        self.bundle = bundle
        self.adapter = adapter.suited_to(bundle)
        self._pinned = pinned
        self._cache = cache
        if self.adapter.graph != adapter.graph and type(adapter) is not Auto and bundle.manifest.multi_label:
            log.warning("%s is a multi-label model, so --adapt %s is off for it.", bundle.name, adapter.graph)
        self._recipe = _recipe(bundle, adapter, pinned, backend, cache)
        self._may_fall_back = backend == "auto"
        self.fallback: str | None = None  # why it runs on the CPU, and not on the backend that `auto` chose
        self._start_on(open_backend(backend, cache, bundle, pinned))
        self.ladder: list[Rung] = []  # from the fastest gear to the best
        self._loaded_for: object = None
        self._timed: dict[str, Rung] = {}  # the ladder is chosen from these, for this many crops
        self._crops = 1
        self._building: BackgroundBuild | None = None
        self._use = begin_use(bundle.folder)  # more of its files may be loaded at any time
        weakref.finalize(self, self._use.close)

    def was_made_from(
        self, bundle: Bundle, adapter: Adapter, pinned: str | None, backend: str, cache: Cache
    ) -> bool:
        return self._recipe == _recipe(bundle, adapter, pinned, backend, cache)

    def is_ready_for(self, budget: Budget, crops: int) -> bool:
        return self._loaded_for == budget.choice_of_gears and not self._outgrown(crops)

    def get_ready(self, budget: Budget, crops: int, pause: Pause) -> None:
        """Load every gear that may be wanted, so that a shift loads nothing. Unbuilt ones follow later."""
        if self.is_ready_for(budget, crops):
            return
        try:
            self._get_ready(budget, crops, pause)
        except WrongResults as error:
            if self.ladder or not self._may_fall_back or self.backend.name == "cpu":
                raise
            self._fall_back(str(error))
        if not self.ladder:  # only now: the error held on to the other backend's memory
            self._get_ready(budget, crops, pause)

    def take_new_gears(self) -> None:
        """Between batches. If gears were built meanwhile, there may be a new `ladder`."""
        ready = self._building.take() if self._building else ()
        if new := {gear.name: Rung(gear, timing) for gear, timing in ready if gear.name not in self._timed}:
            try:
                self._climb(self.chain, self._timed | new, self._crops)
            except EngineError as error:  # as when memory is short; what runs is still loaded
                log.warning("Dropped %s. %s", ", ".join(new), error)

    def close(self) -> None:
        if self._building:
            self._building.stop()
        self.chain.settle_on([])
        self.backend.close()
        self._use.close()
        if self._building:
            self._building.join()

    def _start_on(self, backend: Backend) -> None:
        self.backend = backend
        self.chain = chain_for(self.bundle, backend, self.adapter)
        self.states = self.chain.states

    def _fall_back(self, reason: str) -> None:
        try:
            cpu = open_backend("cpu", self._cache)
        except GearshiftError as error:
            raise WrongResults(f"{reason} The CPU cannot take over: {error}") from error
        self.fallback = f"No gear gives right results on {self.backend.name}, so it runs on the CPU."
        log.warning("%s: %s %s", self.bundle.name, self.fallback, reason)
        self.backend.close()
        self._start_on(cpu)

    def _get_ready(self, budget: Budget, crops: int, pause: Pause) -> None:
        chain = self.chain
        if self._outgrown(crops):
            chain = chain_of(Engines(self.bundle, self.backend, self.adapter, True), self.states)
        self._load(chain, budget, crops, pause)

    def _outgrown(self, crops: int) -> bool:
        return crops > self.chain.engines.most_rows == 1 and not self.adapter.rows

    def _load(self, chain: Chain, budget: Budget, crops: int, pause: Pause) -> None:
        allowed = self._allowed(budget)
        building = None
        built = allowed if self._pinned else built_gears(self.bundle, self.backend, self._cache, allowed)
        if built and len(built) < len(allowed):
            log.info("Using %d of %d gears; `build --max-gears` sets how many.", len(built), len(allowed))
        gears = built or allowed
        within = None if budget.within is None or self._pinned else budget.within / 100
        wanted = worth_running(gears, within, Latencies(chain, self._cache).all_cached(gears))
        if budget.changes_with_conditions:
            building = self._load_ladder(chain, wanted, bool(built), crops, pause)
        else:
            spare = [gear for gear in best_first(gears) if gear.name != wanted[0].name]  # should it not load
            best = chain.load([wanted[0], *spare], most=1)
            chain.settle_on(best)
            self.chain = chain
            self.ladder = [Rung(best[0], UNTIMED)]
        if self._building:
            self._building.stop()
        self._building = building
        self._loaded_for = budget.choice_of_gears

    def _load_ladder(
        self, chain: Chain, gears: list[Gear], all_wanted: bool, crops: int, pause: Pause
    ) -> BackgroundBuild | None:
        """With the gears that have engines or, where none has, with the smallest, which is soonest built."""

        def choose(trial: Trial) -> Sequence[Gear]:
            return gears if all_wanted else shortlist(gears, self.backend, trial)

        def apart(pause: Pause) -> Latencies:
            return Latencies(chain_of(chain.engines.twin(), StatePool(self.backend)), self._cache, pause)

        compiled = list(filter(chain.engines.is_compiled, gears))
        if complete := compiled == gears:
            ready = choose(apart(pause).trial)
        else:
            ready = compiled or chain.load(sorted(best_first(gears), key=lambda gear: gear.macs), most=1)
        times = Latencies(chain, self._cache, pause).of(ready)
        self._climb(
            chain, {gear.name: Rung(gear, times[gear.name]) for gear in ready if gear.name in times}, crops
        )
        if complete:
            return None
        return BackgroundBuild(apart(partial(taking_turns, self.backend.lock)), choose, chain.engines.failed)

    def _climb(self, chain: Chain, timed: dict[str, Rung], crops: int) -> None:
        costs = {name: rung.timing.of(max(crops, 1)) for name, rung in timed.items()}
        gears = chain.load(frontier([rung.gear for rung in timed.values()], costs))
        chain.settle_on(gears)
        self.chain = chain
        self.ladder = [timed[gear.name] for gear in gears]
        self._timed = timed
        self._crops = crops

    def _allowed(self, budget: Budget) -> list[Gear]:
        ood_scorer = self.bundle.manifest.ood_scorer
        gears = (
            [self.bundle.gear(self._pinned)] if self._pinned else suitable_gears(self.bundle, self.backend)
        )
        if self._pinned:
            self.bundle.check_has_head(gears[0])
        if self._pinned and ood_scorer and not gears[0].ood_scorer:
            raise GearshiftError(
                f"{self._pinned} has no threshold, so it would flag no unknown frames. "
                "Run calibrate or fit-ood again, or choose another gear."
            )
        return budget.within_macs(gears, self.adapter.passes, ood_scorer)
