"""A part through an inspector's graphs: its gear, and then the distances to the bank."""

import time
from typing import TYPE_CHECKING, NamedTuple

from ...bundle import Gear
from ...devices.backends import Buffer, Program, Step
from .chain import Answer, Batch
from .single_chain import SingleChain
from .thresholds import flagged

if TYPE_CHECKING:
    from ...devices.vision import Picture


class _Bound(NamedTuple):
    programs: tuple[Program]
    buffers: dict[str, Buffer]


class InspectorChain(SingleChain[_Bound]):
    def judge(self, gear: Gear, picture: "Picture", is_box: bool = False) -> Batch:
        from ...devices.vision import HeatMap, view_of

        start = time.monotonic()
        inspector = self.engines.bundle.manifest.inspector
        assert inspector
        (run,), buffers = self._bound_for(gear)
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
        backend = self.engines.backend
        network, scorer = self.engines[gear.name], self.engines[gear.ood_scorer or ""]
        specs = {**network.inputs, **network.outputs, **scorer.outputs}
        buffers = {name: backend.allocate(spec) for name, spec in specs.items()}
        steps = [Step(network, buffers, 1), Step(scorer, buffers, 1)]
        program = backend.bind(steps, [buffers["image"]], [buffers[name] for name in scorer.outputs])
        return _Bound((program,), buffers)
