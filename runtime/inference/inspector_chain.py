"""A part through an inspector's graphs: its gear, and then the distances to the bank."""

import time
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...bundle import Gear
from ...devices.backends import Buffer, Program, Step
from .adapters import Adapter
from .chain import Answer, Batch, Chain
from .engines import Engines
from .state import StatePool
from .thresholds import flagged

if TYPE_CHECKING:
    from ...devices.vision import Picture


class _Bound(NamedTuple):
    run: Program
    buffers: dict[str, Buffer]


class InspectorChain(Chain):
    """It takes one part at a time."""

    def __init__(self, engines: Engines, states: StatePool) -> None:
        super().__init__(engines, states)
        self._bound: dict[str, _Bound] = {}

    def settle_on(self, gears: Sequence[Gear]) -> None:
        self._bound = {}
        self.engines.keep_only(gears)
        for gear in gears if self._on_gpu else ():
            self._bind(gear).run()

    def run(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, gear: Gear, adapter: Adapter, pictures: "Sequence[Picture]", states: Sequence[Hashable]
    ) -> Batch:
        """The last part again, to time it."""
        start = time.monotonic()
        self._bind(gear).run()
        return Batch([], 0, 1000 * (time.monotonic() - start), {})

    def judge(self, gear: Gear, picture: "Picture", is_box: bool = False) -> Batch:
        from ...devices.vision import HeatMap, view_of

        start = time.monotonic()
        inspector = self.engines.bundle.manifest.inspector
        assert inspector
        run, buffers = self._bind(gear)
        view, to_picture = view_of(picture, inspector, gear.size, is_box)
        buffers["image"].host[:] = view.tobytes()
        filled = time.monotonic()
        run()
        score, spot = (buffers[name].host.cast("f")[0] for name in ("ood_score", "spot"))
        heat = HeatMap.of(buffers["heat"].host, buffers["heat"].spec.shape[1:], to_picture)
        is_faulty = not score <= 1  # and so is NaN
        ranking = flagged(score, 1) if is_faulty else [[0, 1], [1 - score / 2, score / 2]]
        answer = Answer(ranking, ranking, is_faulty, score, heat, heat.spot(int(spot), picture.shape))
        return Batch([answer], 1000 * (filled - start), 1000 * (time.monotonic() - filled), {})

    def _bind(self, gear: Gear) -> _Bound:
        if gear.name not in self._bound:
            backend = self.engines.backend
            network, scorer = self.engines[gear.name], self.engines[gear.ood_scorer or ""]
            specs = {**network.inputs, **network.outputs, **scorer.outputs}
            buffers = {name: backend.allocate(spec) for name, spec in specs.items()}
            steps = [Step(network, buffers, 1), Step(scorer, buffers, 1)]
            program = backend.bind(steps, [buffers["image"]], [buffers[name] for name in scorer.outputs])
            self._bound[gear.name] = _Bound(program, buffers)
        return self._bound[gear.name]
