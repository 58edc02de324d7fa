"""What a detector's chain and an inspector's share: one picture at a time, with no adapter."""

import time
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from ...bundle import Gear
from ...devices.backends import Program
from .adapters import Adapter
from .chain import Batch, Chain
from .engines import Engines
from .state import StatePool

if TYPE_CHECKING:
    from ...devices.vision import Picture


class Bound(Protocol):
    @property
    def programs(self) -> Sequence[Program]:
        """The first is the one that every picture takes."""
        ...


B = TypeVar("B", bound=Bound)


class SingleChain(Chain, Generic[B]):
    def __init__(self, engines: Engines, states: StatePool) -> None:
        super().__init__(engines, states)
        self._bound: dict[str, B] = {}

    def settle_on(self, gears: Sequence[Gear]) -> None:
        self._bound = {}
        self.engines.keep_only(gears)
        for gear in gears if self._on_gpu else ():
            for program in self._bound_for(gear).programs:
                program()

    def run(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, gear: Gear, adapter: Adapter, pictures: "Sequence[Picture]", states: Sequence[Hashable]
    ) -> Batch:
        """The last picture again, to time it."""
        start = time.monotonic()
        self._bound_for(gear).programs[0]()
        return Batch([], 0, 1000 * (time.monotonic() - start), {})

    def _bound_for(self, gear: Gear) -> B:
        if gear.name not in self._bound:
            self._bound[gear.name] = self._bind(gear)
        return self._bound[gear.name]

    def _bind(self, gear: Gear) -> B:
        raise NotImplementedError
