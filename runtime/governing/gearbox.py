"""The governor at work on one chain: it loads the ladder, passes sensor readings on, and logs each shift."""

import time
from pathlib import Path

from ...bundle.manifest import Gear
from ...core.cache import Cache
from ...core.errors import GearshiftError
from ...core.progress import log
from ...devices.telemetry import Monitor, Reading, Sensors
from ..chaining.chain import Chain
from .budget import Budget
from .governor import Governor, Rung
from .latency import Latencies
from .limits import Limiter
from .selection import frontier, offered_gears

NEAR_THROTTLING_C, CLEAR_OF_THROTTLING_C = 3, 6
CAUTION = 1.3  # the slow-down to plan for near a throttling temperature
LOWERED_CAP = 1.05


class Gearbox:
    def __init__(
        self,
        chain: Chain,
        budget: Budget,
        pinned: str | None,
        cache: Cache,
        root: Path,
        earlier: "Gearbox | None" = None,
    ) -> None:
        """What `earlier` has learnt of load and heat carries over to the new budget."""
        self.budget, self._on_gpu = budget, chain.backend.form == "gpu"
        self._monitor: Monitor | None = None
        self._reading, self._caution = Reading(), 1.0
        self._warned = False
        self._busy_s = 0.0
        passes, detector = chain.mode.passes, chain.bundle.manifest.detector
        if pinned:
            gears = budget.within_macs([chain.bundle.gear(pinned)], passes, detector)
            if detector and not gears[0].detector:
                log.warning("%s has no threshold, so it flags no unknown frames. Run fit-ood again.", pinned)
        else:
            gears = offered_gears(chain.bundle, chain.backend, cache, budget, passes)

        sensors = Sensors(root, self._on_gpu) if budget.changes_with_conditions else None
        if sensors:
            _require_sensors(budget, sensors.read())
            times = Latencies(chain, cache).of(gears)
            ladder = frontier([gear for gear in gears if gear.name in times], times)
            chain.keep_only(ladder)
            self.gears = chain.load(ladder)
        else:
            self.gears = chain.load(sorted(gears, key=lambda gear: gear.rank, reverse=True), most=1)
            chain.keep_only(self.gears)
            times = {self.gears[0].name: 1.0}  # with one gear and no deadline, its time decides nothing
        rungs = [Rung(gear.name, times[gear.name]) for gear in self.gears]
        self._governor = Governor(rungs, budget.frame_ms, time.monotonic)
        self._times = [rung.latency_ms for rung in rungs]
        self._limiter = Limiter(budget, self._times, time.monotonic)
        if sensors and earlier and earlier._monitor:
            self._follow(earlier)
        if earlier and earlier.gear.name != self.gear.name:
            self._log_shift(earlier.gear.name, "the budget changed")
        if budget.frame_ms and rungs[0].latency_ms > budget.frame_ms:
            self._warn_of_overload(rungs[0].latency_ms)
        self._monitor = Monitor(sensors) if sensors else None

    @property
    def gear(self) -> Gear:
        return self.gears[self._governor.rung]

    def interval_s(self, source_fps: float) -> float:
        """The least time between a live source's frames."""
        capped = 1 / self.budget.fps if self.budget.fps else 0
        rate = self._limiter.rate
        return capped if rate == 1 else max(capped, 1 / source_fps, self._busy_s) / rate

    def observe(self, host_ms: float, chain_ms: float) -> None:
        before = self._governor.gear
        self._busy_s = (host_ms + chain_ms) / 1000
        self._log_shift(before, self._governor.observe(host_ms, chain_ms))
        if self._governor.overloaded:
            self._warn_of_overload(host_ms + chain_ms)
        if self._monitor and self._monitor.latest is not self._reading:
            self._sense(self._monitor.latest)

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()

    def _follow(self, earlier: "Gearbox") -> None:
        self._reading, self._caution = earlier._reading, earlier._caution
        if self.budget.max_temp or self.budget.max_watts:
            self._limiter = earlier._limiter.under(self.budget, self._times)
        self._governor.restrain(max(self._limiter.level, 0), self._caution, "")
        self._governor.learn_from(earlier._governor)

    def _sense(self, reading: Reading) -> None:
        governor, limiter = self._governor, self._limiter
        old, new = (
            each.gpu_max_mhz if self._on_gpu else each.cpu_max_mhz for each in (self._reading, reading)
        )
        self._reading = reading
        if old and new and old > new * LOWERED_CAP:
            self._log_shift(governor.gear, governor.expect(old / new, f"the clock cap fell to {new:.0f} MHz"))

        headroom, near = (
            reading.headroom_c,
            NEAR_THROTTLING_C if self._caution == 1 else CLEAR_OF_THROTTLING_C,
        )
        caution = CAUTION if headroom is not None and headroom < near else 1.0
        if caution > self._caution:
            log.info("The board is within %d C of throttling, so gears need more time to spare.", near)
        self._caution, rate = caution, limiter.rate
        reason = limiter.sense(reading, governor.rung)
        self._log_shift(governor.gear, governor.restrain(max(limiter.level, 0), caution, reason or ""))
        if limiter.rate != rate:
            log.info("Live sources run at %.0f%% of their frame rate: %s", 100 * limiter.rate, reason)

    def _log_shift(self, before: str, reason: str | None) -> None:
        if reason:
            log.info("Shifted from %s to %s: %s", before, self._governor.gear, reason)

    def _warn_of_overload(self, latency_ms: float) -> None:
        if not self._warned:
            message = "No gear fits %g ms here. The fastest in use, %s, takes %.2f ms."
            log.warning(message, self.budget.frame_ms, self.gears[0].name, latency_ms)
        self._warned = True


def _require_sensors(budget: Budget, reading: Reading) -> None:
    for flag, limit, value, sensor in (
        ("--max-temp", budget.max_temp, reading.hottest_c, "temperature"),
        ("--max-watts", budget.max_watts, reading.watts, "power"),
    ):
        if limit and value is None:
            raise GearshiftError(
                f"{flag} cannot be kept: this machine has no readable {sensor} sensor. "
                "Drop the limit, or see `gearshift doctor`."
            )
