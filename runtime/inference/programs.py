"""Engines joined by tensor name into programs, one for each gear and batch size, over shared buffers."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ...bundle import ELAPSED, NEXT, Framing, Gear
from ...devices.backends import Buffer, Program, Spec, Step
from ...devices.backends.steps import joined
from .engines import Engines
from .state import state_specs


class Bound(NamedTuple):
    run: Program
    images: list[tuple[Buffer, Framing]]  # to fill first; the gear's, then the detector's own
    buffers: dict[str, Buffer]


class Programs:
    def __init__(self, engines: Engines, also: Sequence[str] = ()) -> None:
        """They download the answers, and `also` these tensors."""
        self._engines = engines
        self._backend = engines.backend
        self._also = also
        self._buffers: dict[Hashable, Buffer] = {}
        self._bound: dict[tuple[str, int, bool], Bound] = {}

    def get(self, gear: Gear, crops: int, adapted: bool) -> Bound:
        if (key := (gear.name, crops, adapted)) not in self._bound:
            self._bound[key] = self._bind(gear, crops, adapted)
        return self._bound[key]

    def keep_only(self, gears: Iterable[Gear]) -> None:
        names = {gear.name for gear in gears}
        self._bound = {key: bound for key, bound in self._bound.items() if key[0] in names}

    def _bind(self, gear: Gear, crops: int, adapted: bool) -> Bound:
        engines = self._engines
        adapter = self._engines.adapter
        images = self._images(gear)
        network = engines[gear.name]
        ends = [engines[name] for name in ("top", gear.ood_scorer) if name]
        buffers = {name: image for name, (image, _) in images.items()}
        outputs = {**network.outputs, **engines[gear.head or gear.name].outputs}
        for specs in (outputs, ends[0].inputs, *(end.outputs for end in ends)):
            buffers |= {name: self._buffer(name, spec, engines.most_rows) for name, spec in specs.items()}
        rows = crops * adapter.passes
        steps = [Step(engines[gear.head or gear.name], buffers, rows)]
        if gear.head:
            unused = self._buffer("the gear's own probs", network.outputs["probs"], engines.most_rows)
            steps.insert(0, Step(network, buffers | {"probs": unused}, rows))
        if adapted and (graph := adapter.graph_for(gear)):
            steps.append(Step(engines[graph], buffers, rows))
            if spec := engines[graph].inputs.get(ELAPSED):
                buffers[ELAPSED] = self._buffer(ELAPSED, spec, engines.most_rows)
            for state, spec in state_specs(engines[graph]).items():
                row = Spec("uint8", (1, spec.bytes_for(1)))
                for name in (state, NEXT + state):
                    buffers[name] = self._buffer(name, row, engines.most_rows // adapter.passes)
        else:
            buffers["adapted"] = buffers["probs"]
        upload = [buffers[name] for name in (*images, ELAPSED) if name in buffers]
        steps += [Step(end, buffers, crops) for end in ends]
        download = [buffers[name] for names in (self._also, *(end.outputs for end in ends)) for name in names]
        return Bound(joined(self._backend, steps, upload, download), list(images.values()), buffers)

    def _images(self, gear: Gear) -> dict[str, tuple[Buffer, Framing]]:
        manifest = self._engines.bundle.manifest
        rows = self._engines.rows(gear)
        wanted = {"image": (gear.size, manifest.framing)}
        if gear.ood_scorer and manifest.ood_scorer and manifest.ood_scorer.size:
            wanted["detector_image"] = manifest.ood_scorer.size, manifest.ood_scorer.framing
        return {
            name: (self._buffer((name, size, rows), Spec("uint8", (1, *size, 3)), rows), framing)
            for name, (size, framing) in wanted.items()
        }

    def _buffer(self, key: Hashable, spec: Spec, rows: int) -> Buffer:
        if key not in self._buffers:
            self._buffers[key] = self._backend.allocate(spec.with_batch(rows))
        return self._buffers[key]
