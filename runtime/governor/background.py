"""Gears that lack engines are built and timed on a thread, while those that have them answer."""

import queue
import threading
from collections.abc import Callable, Collection, Sequence

from ...bundle import Gear
from ...core import cause_of, log
from .latency import Latencies, Timing
from .selection import Trial

STOP_S = 1.0

Choose = Callable[[Trial], Sequence[Gear]]


class BackgroundBuild:
    def __init__(self, latencies: Latencies, choose: Choose, failed: Collection[str]) -> None:
        """`latencies` has a chain that nothing else uses."""
        self._latencies = latencies
        self._failed = failed
        self._stopped = False
        self._done = queue.SimpleQueue[tuple[Gear, Timing]]()
        self._thread = threading.Thread(
            target=self._build, args=[choose], name="gearshift build", daemon=True
        )
        self._thread.start()

    def take(self) -> list[tuple[Gear, Timing]]:
        """The gears that are ready since the last call."""
        return [self._done.get() for _ in range(self._done.qsize())]

    def stop(self) -> None:
        """After the engine that is under way."""
        self._stopped = True

    def join(self) -> None:
        self._thread.join(STOP_S)

    def _build(self, choose: Choose) -> None:
        try:
            for gear in choose(self._trial):
                self._trial(gear)
        except Exception as error:  # the gears that run are not to blame
            if not self._stopped:
                cause = cause_of(error)
                log.warning("No more gears are built in this run. %s", cause)

    def _trial(self, gear: Gear) -> float | None:
        if self._stopped or gear.name in self._failed or not (timing := self._latencies.alone(gear)):
            return None
        self._done.put((gear, timing))
        return timing.latency_ms
