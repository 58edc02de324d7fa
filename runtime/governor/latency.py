"""Each gear's time on this machine, for one crop and for a full batch, measured once and cached."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Annotated

import msgspec

from ...bundle import Gear
from ...core import Cache, EngineError, log, track
from ..inference.chain import Chain

TURNS = 5
TURN_S = 0.05
MAX_RUNS_A_TURN = 20

Milliseconds = Annotated[float, msgspec.Meta(gt=0)]
Pause = Callable[[], AbstractContextManager[object]]  # holds other work off the machine


@contextmanager
def taking_turns(lock: AbstractContextManager[object]) -> Iterator[None]:
    """Hold answers off while a gear is timed, then leave them as long to catch up."""
    with lock:
        start = time.monotonic()
        yield
    time.sleep(time.monotonic() - start)


class Timing(msgspec.Struct, frozen=True, omit_defaults=True):
    """From resized crops to their answers."""

    latency_ms: Milliseconds  # for a crop alone or, where frames wait for a batch, its share of that
    batch_ms: Milliseconds | None = None
    batch: Annotated[int, msgspec.Meta(ge=1)] = 1

    def of(self, crops: int) -> float:
        """Full batches, then the rest, which lies on the line between one crop and a batch."""
        if not self.batch_ms or self.batch == 1:
            return crops * self.latency_ms
        full, rest = divmod(crops, self.batch)
        each_further_ms = (self.batch_ms - self.latency_ms) / (self.batch - 1)
        return full * self.batch_ms + (rest and self.latency_ms + (rest - 1) * each_further_ms)


class Latencies:
    def __init__(self, chain: Chain, cache: Cache, pause: Pause = nullcontext) -> None:
        self._chain = chain
        self._cache = cache
        self._pause = pause
        self._adapter = chain.engines.adapter

    def cached(self, gear: Gear) -> Timing | None:
        try:
            timing = msgspec.json.decode(self._cache.read(self._file(gear)) or b"", type=Timing)
        except msgspec.DecodeError:
            return None
        return timing if len(self._sizes(gear)) == 1 or timing.batch == self._chain.capacity(gear) else None

    def all_cached(self, gears: Sequence[Gear]) -> dict[str, float] | None:
        """Each gear's milliseconds for a crop in a batch, if all have been timed, as `build` does."""
        timings = {gear.name: timing for gear in gears if (timing := self.cached(gear))}
        each_ms = {name: timing.of(timing.batch) / timing.batch for name, timing in timings.items()}
        return each_ms if len(timings) == len(gears) else None

    def of(self, gears: Sequence[Gear]) -> dict[str, Timing]:
        """Cached times, with those that the cache lacks measured now."""
        times = {gear.name: timing for gear in gears if (timing := self.cached(gear))}
        lacking = [gear for gear in gears if gear.name not in times]
        try:
            return times | self.measure(lacking)
        except EngineError as error:
            if not times or not lacking:
                raise
            log.warning("Dropped %s. %s", ", ".join(gear.name for gear in lacking), error)
            return times

    def alone(self, gear: Gear) -> Timing | None:
        """Builds one gear if need be, times it, and frees the chain. None if it cannot run here."""
        try:
            if not self._chain.engines.is_compiled(gear):
                self._chain.load([gear])
            return self.of([gear])[gear.name]
        except EngineError as error:
            log.warning("Dropped %s. %s", gear.name, error)
            return None
        finally:
            self._chain.settle_on([])

    def trial(self, gear: Gear) -> float | None:
        return timing.latency_ms if (timing := self.alone(gear)) else None

    def measure(self, gears: Sequence[Gear]) -> dict[str, Timing]:
        """The gears take turns, so that a busy spell on the machine cannot change their order."""
        gears = self._chain.load(track(gears, "Loading gears"))
        runs = defaultdict[tuple[str, int], list[float]](list)
        for gear in track(list(gears) * TURNS, "Timing gears"):
            for crops in self._sizes(gear):
                runs[gear.name, crops] += self._one_turn(gear, crops)
        times = {}
        for gear in gears:
            few = self._adapter.frames
            full = self._chain.capacity(gear)
            few_ms, full_ms = (statistics.median(runs[gear.name, crops]) for crops in (few, full))
            times[gear.name] = Timing(few_ms / few, full_ms, full) if full != few else Timing(few_ms / few)
            log.info("Measured %s: %.2f ms a frame", gear.name, few_ms / few)
        self._save({self._file(gear): times[gear.name] for gear in gears})
        return times

    def _sizes(self, gear: Gear) -> list[int]:
        return sorted({self._adapter.frames, self._chain.capacity(gear)})

    def _one_turn(self, gear: Gear, crops: int) -> list[float]:
        states = [(self, at) for at in range(crops)]
        runs_ms = []

        def run() -> float:
            return self._chain.run(gear, self._adapter, [], states).graphs_ms

        with self._pause():
            # The first run warms the caches that the last gear emptied, which a long one does not notice.
            if (first_ms := run()) > 1000 * TURN_S:
                runs_ms.append(first_ms)
            while sum(runs_ms) < 1000 * TURN_S and len(runs_ms) < MAX_RUNS_A_TURN:
                runs_ms.append(run())
        self._chain.states.forget(states)
        return runs_ms

    def _save(self, files: dict[str, Timing]) -> None:
        try:
            for file, timing in files.items():
                self._cache.write(file, msgspec.json.encode(timing))
        except OSError as error:
            log.warning(
                "Cannot save timings in %s (%s), so each start measures again. Name another --cache.",
                self._cache.folder,
                error.strerror,
            )

    def _file(self, gear: Gear) -> str:
        return f"{self._chain.engines.key(gear)}.latency"
