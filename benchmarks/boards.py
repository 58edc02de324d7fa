"""Simulated boards: seeded ten-minute traces of how much slower than usual a frame runs.

Nothing here was recorded on hardware. The gears are shaped like ResNet-18 at five resolutions.
"""

import math
import random
from collections.abc import Iterator

from common import sized

FPS = 30
FRAMES = sized(600, 20) * FPS
DEADLINE_MS = 16.0
NOISE = 0.1  # the standard deviation of each frame's log latency
# name: (milliseconds on an idle board, accuracy in %)
GEARS = {
    "r96": (3.4, 49.0),
    "r128": (4.6, 63.0),
    "r160": (6.2, 69.5),
    "r192": (8.3, 72.5),
    "r224": (11.0, 75.0),
}


class Board:
    """Call `slow_down` once for each frame, then `worked` with the time that the frame took."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(f"{type(self).__name__} {seed}")
        self.trace = self.outside()

    def outside(self) -> Iterator[float]:
        """What happens whatever the runtime does."""
        raise NotImplementedError

    def slow_down(self) -> float:
        return next(self.trace)

    def worked(self, milliseconds: float) -> None:
        pass

    def spell(self, value: float, shortest_s: float, longest_s: float) -> list[float]:
        return [value] * round(FPS * self.random.uniform(shortest_s, longest_s))


class PowerMode(Board):
    """Someone switches to a slower power mode, and back."""

    def outside(self) -> Iterator[float]:
        while True:
            yield from self.spell(1, 40, 120)
            yield from self.spell(self.random.uniform(1.5, 3), 40, 120)


class Neighbour(Board):
    """Another program works in bursts."""

    def outside(self) -> Iterator[float]:
        while True:
            yield from self.spell(1, 5, 25)
            yield from self.spell(self.random.uniform(1.5, 3), 2, 10)


class Thermal(Board):
    """The sun comes and goes. Heat follows it and our own work with a lag of 30 s, and throttles in steps."""

    celsius, throttle = 70.0, 1.0

    def outside(self) -> Iterator[float]:
        while True:
            yield from self.spell(60, 60, 120)
            yield from self.spell(self.random.uniform(88, 100), 60, 150)

    def slow_down(self) -> float:
        self.ambient = next(self.trace)
        for trip, throttle in ((95, 1.5), (99, 2.0), (103, 3.0)):
            if self.celsius >= trip:
                self.throttle = max(self.throttle, throttle)
        for release, throttle in ((101, 2.0), (97, 1.5), (93, 1.0)):
            if self.celsius < release:
                self.throttle = min(self.throttle, throttle)
        return self.throttle

    def worked(self, milliseconds: float) -> None:
        heating = 40 * milliseconds / self.throttle * FPS / 1000
        self.celsius += (self.ambient + heating - self.celsius) / (30 * FPS)


class IdleClock(Neighbour):
    """A GPU that lowers its clock, to as little as a third, until it is busy for 35% of the time.

    A small gear therefore looks nearly as slow as a large one. Rare bursts push the runtime down into that.
    """

    clock = 1.0

    def outside(self) -> Iterator[float]:
        while True:
            yield from self.spell(1, 40, 120)
            yield from self.spell(self.random.uniform(1.5, 3), 2, 10)

    def slow_down(self) -> float:
        return next(self.trace) / self.clock

    def worked(self, milliseconds: float) -> None:
        wanted = self.clock * milliseconds * FPS / 1000 / 0.35
        self.clock += (min(max(wanted, 1 / 3), 1) - self.clock) * (1 - math.exp(-1 / (0.1 * FPS)))


BOARDS = (PowerMode, Thermal, Neighbour, IdleClock)
