"""Each gear's time per frame on this machine, measured once and cached."""

import statistics
import time
from collections.abc import Sequence
from typing import Annotated

import msgspec

from ...bundle.manifest import Gear
from ...core.cache import Cache
from ...core.errors import EngineError
from ...core.progress import log, track
from ..chaining.chain import Chain

TURNS = 5
TURN_S = 0.08
MAX_RUNS_A_TURN = 20


class _Timing(msgspec.Struct):
    latency_ms: Annotated[float, msgspec.Meta(gt=0)]


class Latencies:
    """Milliseconds from a resized frame to its answer, through `chain`."""

    def __init__(self, chain: Chain, cache: Cache) -> None:
        self._chain, self._cache = chain, cache

    def cached(self, gear: Gear) -> float | None:
        try:
            return msgspec.json.decode(self._cache.read(self._file(gear)) or b"", type=_Timing).latency_ms
        except msgspec.DecodeError:
            return None

    def of(self, gears: Sequence[Gear]) -> dict[str, float]:
        """Cached times, with those that the cache lacks measured now."""
        times = {gear.name: ms for gear in gears if (ms := self.cached(gear))}
        lacking = [gear for gear in gears if gear.name not in times]
        try:
            return times | self.measure(lacking)
        except EngineError as error:
            if not times:
                raise
            log.warning("Dropped %s. %s", ", ".join(gear.name for gear in lacking), error)
            return times

    def measure(self, gears: Sequence[Gear]) -> dict[str, float]:
        """The gears take turns, so that a busy spell on the machine cannot change their order."""
        gears = self._chain.load(track(gears, "Loading gears"))
        runs: dict[str, list[float]] = {gear.name: [] for gear in gears}
        for gear in track(list(gears) * TURNS, "Timing gears"):
            runs[gear.name] += self._one_turn(gear)
        self._chain.forget(self)
        times = {
            name: 1000 * statistics.median(seconds) / self._chain.mode.frames()
            for name, seconds in runs.items()
        }
        try:
            for gear in gears:
                log.info("Measured %s: %.2f ms a frame", gear.name, times[gear.name])
                self._cache.write(self._file(gear), msgspec.json.encode(_Timing(times[gear.name])))
        except OSError as error:
            log.warning(
                "Cannot save timings in %s (%s), so each start measures again. Name another --cache.",
                self._cache.folder,
                error.strerror,
            )
        return times

    def _one_turn(self, gear: Gear) -> list[float]:
        chain = self._chain
        chain.run(gear, chain.mode.frames(), camera=self)  # warms the caches that the last gear emptied
        seconds: list[float] = []
        while sum(seconds) < TURN_S and len(seconds) < MAX_RUNS_A_TURN:
            start = time.perf_counter()
            chain.run(gear, chain.mode.frames(), camera=self)
            seconds.append(time.perf_counter() - start)
        return seconds

    def _file(self, gear: Gear) -> str:
        return f"{self._chain.key(gear)}.latency"
