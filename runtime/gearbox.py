"""The governor at work: one ladder for all the models, with loads, times and sensor readings passed on."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..bundle import Gear
from ..core import GearshiftError, log
from ..devices.telemetry import Monitor, Reading, Sensors
from ..devices.tracking import MOTION
from .governor.budget import Budget
from .governor.governor import Governor
from .governor.latency import Pause
from .governor.limits import Limiter
from .governor.overload import Overload
from .governor.slowdown import SAMPLE_MS, Work
from .inference.chain import Batch
from .model import Model, Rung

NEAR_THROTTLING_C, CLEAR_OF_THROTTLING_C = 3, 6
CAUTION = 1.3  # the slow-down to plan for near a throttling temperature
LOWERED_CAP = 1.05
LOAD_SHIFTS_LOGGED_EVERY_S = 10  # motion or a detector may change the load with every frame
# A detector runs less often before it shifts to a smaller gear, which would miss small objects for good.
DETECTOR_FPS = (12, 6)
LAST_DETECTOR_FPS = 3

Models = Mapping[str | None, Model]  # by their names in the config; None is the plain bundle


class Load(NamedTuple):
    """One frame of every camera."""

    crops: Mapping[str | None, int]  # by model
    frames: int = 1  # that wait to run together
    other_ms: float = 0
    interval_ms: float = 0
    waiting: Mapping[str | None, int] = {}  # other programs' crops, for which no engine is loaded

    @classmethod
    def sum(cls, loads: Iterable["Load"]) -> "Load":
        crops, frames, other_ms, interval_ms, waiting = zip(*loads, strict=True)
        crops, waiting = (sum(map(Counter, each), Counter()) for each in (crops, waiting))
        return cls(crops, min(frames), sum(other_ms), max(interval_ms), waiting)

    @property
    def total(self) -> int:
        return sum(self.crops.values()) + sum(self.waiting.values())


@dataclass
class _Tally:
    crops: int = 0
    host_ms: float = 0
    graphs_ms: float = 0
    usual_ms: float = 0


class Gearbox:
    def __init__(
        self, models: Models, budget: Budget, load: Load, root: Path, pause: Pause = nullcontext
    ) -> None:
        self.budget = budget
        self._models = models
        self._load = load
        sensors = Sensors(root, _uses_a_gpu(models)) if budget.changes_with_conditions else None
        if sensors:
            _require_sensors(budget, sensors.read())
        for name, model in models.items():
            model.get_ready(budget, load.crops.get(name, 0), pause)
        self._on_gpu = _uses_a_gpu(models)  # one may have fallen back
        self._ladders = {name: model.ladder for name, model in models.items()}
        self._rungs = _one_ladder({name: _paced(model) for name, model in models.items()})
        self._work = Work(self._graphs_ms(load), load.total)
        self._governor = Governor(self._work, budget.frame_ms, time.monotonic)
        self._limiter = Limiter(budget, self._work.graphs_ms, time.monotonic)
        self.overload = Overload(budget, self._governor, self._name(0), time.monotonic)
        self._tally = _Tally()
        self._reading = Reading()
        self._caution = 1.0
        self.busy_s = 0.0  # that the last round took
        self._load_shift_logged = 0.0
        self._monitor = Monitor(sensors) if sensors else None

    def gear(self, model: str | None) -> Gear:
        return self._rungs[self._governor.rung][model].gear

    def most_fps(self, detector: str | None) -> float:
        return self._rungs[self._governor.rung][detector].most_fps

    def stride(self, detector: str | None) -> int:
        """Under a frame rate: the frames whose time one run of the detector has."""
        return self._stride(self._rungs[self._governor.rung][detector])

    def is_outdated(self) -> bool:
        return any(self._models[name].ladder is not ladder for name, ladder in self._ladders.items())

    @property
    def rate(self) -> float:
        """The share of the work that a limit on heat or power allows."""
        return self._limiter.rate

    def plan(self, load: Load) -> None:
        """Before its crops run."""
        if not self._monitor or load == self._load:
            return
        is_same = (load[:2], load.waiting) == (self._load[:2], self._load.waiting)
        graphs_ms = self._work.graphs_ms if is_same else self._graphs_ms(load)
        self._load = load
        self._work = Work(graphs_ms, load.total, load.other_ms, load.interval_ms)
        before = self._governor.rung
        if reason := self._governor.plan(self._work):
            is_due = time.monotonic() - self._load_shift_logged >= LOAD_SHIFTS_LOGGED_EVERY_S
            self._load_shift_logged = time.monotonic() if is_due else self._load_shift_logged
            self._shifted(before, reason, logging.INFO if is_due else logging.DEBUG)

    def observe(self, model: str | None, batch: Batch) -> None:
        if not self._monitor:
            return
        tally = self._tally
        before = self._governor.rung
        crops = len(batch.answers) or 1  # a detector's frame
        gear, timing, _ = self._rungs[before][model]
        tally.crops = tally.crops + crops
        tally.host_ms = tally.host_ms + batch.host_ms
        tally.graphs_ms += batch.graphs_ms
        tally.usual_ms += timing.of(self._models[model].chain.padded(gear, crops))
        share = tally.crops / max(self._work.crops, 1)
        if share >= 1 or tally.host_ms + tally.graphs_ms >= SAMPLE_MS:
            self._tally = _Tally()
            self.busy_s = (tally.host_ms + tally.graphs_ms) / 1000 / share
            slow_down, host_ms = tally.graphs_ms / tally.usual_ms, tally.host_ms / tally.crops
            self._shifted(before, self._governor.observe(slow_down, host_ms, min(share, 1)))
        if self._monitor.latest is not self._reading:
            self._sense(self._monitor.latest)

    def take_over(self, earlier: "Gearbox", reason: str) -> None:
        """What `earlier` has learnt of load and heat carries over."""
        if self._monitor and earlier._monitor:
            self._reading, self._caution = earlier._reading, earlier._caution
            if self.budget.max_temp or self.budget.max_watts:
                self._limiter = earlier._limiter.under(self.budget, self._work.graphs_ms)
            self._governor.restrain(max(self._limiter.level, 0), self._caution, "")
            self._governor.learn_from(earlier._governor)
        if (before := earlier._name(earlier._governor.rung)) != (now := self._name(self._governor.rung)):
            log.info("Shifted from %s to %s: %s", before, now, reason)

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()

    def _graphs_ms(self, load: Load) -> list[float]:
        def each_frame_ms(rung: Rung, crops: int) -> float:
            return rung.timing.of(crops * load.frames) / load.frames / self._stride(rung)

        return [
            sum(each_frame_ms(rung[name], crops) for name, crops in load.crops.items())
            + sum(rung[name].timing.of(crops) for name, crops in load.waiting.items())
            for rung in self._rungs
        ]

    def _stride(self, rung: Rung) -> int:
        return max(math.ceil((self.budget.fps or 0) / rung.most_fps - 0.5), 1)

    def _sense(self, reading: Reading) -> None:
        governor, limiter = self._governor, self._limiter
        old, new = (
            each.gpu_max_mhz if self._on_gpu else each.cpu_max_mhz for each in (self._reading, reading)
        )
        self._reading = reading
        if old and new and old > new * LOWERED_CAP:
            self._shifted(governor.rung, governor.expect(old / new, f"the clock cap fell to {new:.0f} MHz"))

        near = NEAR_THROTTLING_C if self._caution == 1 else CLEAR_OF_THROTTLING_C
        caution = CAUTION if reading.headroom_c is not None and reading.headroom_c < near else 1.0
        if caution > self._caution:
            log.info("The board is within %d C of throttling, so gears need more time to spare.", near)
        self._caution = caution
        rate = limiter.rate
        reason = limiter.sense(reading, governor.rung)
        self._shifted(governor.rung, governor.restrain(max(limiter.level, 0), caution, reason or ""))
        if limiter.rate != rate:
            log.info("Live sources run at %.0f%% of their frame rate: %s", 100 * limiter.rate, reason)

    def _shifted(self, before: int, reason: str | None, level: int = logging.INFO) -> None:
        if reason:
            self._tally = _Tally()
            log.log(
                level,
                "Shifted from %s to %s: %s",
                self._name(before),
                self._name(self._governor.rung),
                reason,
            )

    def _name(self, rung: int) -> str:
        names = (
            f"{name}'s " * bool(name) + gear.name + f" at up to {most_fps:g} fps" * (most_fps < math.inf)
            for name, (gear, _, most_fps) in self._rungs[rung].items()
        )
        return " and ".join(names) or MOTION


def _paced(model: Model) -> list[Rung]:
    if not model.bundle.manifest.is_detector:
        return model.ladder
    *smaller, best = model.ladder
    last = model.ladder[0]._replace(most_fps=LAST_DETECTOR_FPS)
    smaller = [rung._replace(most_fps=min(DETECTOR_FPS)) for rung in smaller]
    return [last, *smaller, *(best._replace(most_fps=fps) for fps in sorted(DETECTOR_FPS)), best]


def _one_ladder(ladders: Mapping[str | None, list[Rung]]) -> list[dict[str | None, Rung]]:
    """Each rung moves one model up a gear, so that all stay about equally far up their own ladders."""
    steps = [
        (at / len(ladder), name, rung)
        for name, ladder in ladders.items()
        for at, rung in enumerate(ladder[1:], 1)
    ]
    rungs = [{name: ladder[0] for name, ladder in ladders.items()}]
    for _, name, rung in sorted(steps, key=lambda step: step[0]):
        rungs.append(rungs[-1] | {name: rung})
    return rungs


def _uses_a_gpu(models: Models) -> bool:
    return any(model.backend.form == "gpu" for model in models.values())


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
