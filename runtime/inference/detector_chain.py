"""A frame through a detector's graphs: its gear, and then the suppression of duplicate boxes."""

import time
from array import array
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...bundle import CROWD, Gear
from ...devices.backends import Buffer, Program, Step
from ...devices.tracking import LEAST_SCORE
from .adapters import Adapter
from .chain import Batch, Chain
from .engines import Engines
from .state import StatePool

if TYPE_CHECKING:
    from ...devices.vision import Detection, Picture, Placement

COLUMNS = 7  # of `objects`: four for the corners, then the score, the class, and whether the box stays
SCORE = 4


class _Bound(NamedTuple):
    image: Buffer
    wanted: Buffer
    passes: list[tuple[Program, Buffer]]  # with the objects of each: for most frames, and then for a crowd


def detections_in(objects: Sequence[float], placement: "Placement") -> "list[Detection]":
    from ...devices.vision import Detection

    found = []
    for start in range(0, len(objects), COLUMNS):
        left, top, right, bottom, score, index, stays = objects[start : start + COLUMNS]
        if not score >= LEAST_SCORE:
            break
        if stays and (box := placement.box(left, top, right, bottom)):
            found.append(Detection(box, score, int(index)))
    return found


class DetectorChain(Chain):
    """It takes one frame at a time."""

    def __init__(self, engines: Engines, states: StatePool) -> None:
        super().__init__(engines, states)
        self._bound: dict[str, _Bound] = {}

    def settle_on(self, gears: Sequence[Gear]) -> None:
        self._bound = {}
        self.engines.keep_only(gears)
        for gear in gears if self._on_gpu else ():
            for program, _ in self._bind(gear).passes:
                program()

    def run(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, gear: Gear, adapter: Adapter, pictures: "Sequence[Picture]", states: Sequence[Hashable]
    ) -> Batch:
        """The last frame again, to time it."""
        start = time.monotonic()
        self._bind(gear).passes[0][0]()
        return Batch([], 0, 1000 * (time.monotonic() - start), {})

    def find(self, gear: Gear, picture: "Picture", classes: Sequence[int]) -> "tuple[list[Detection], Batch]":
        """The objects of those classes, the surest first; and the time that they took."""
        from ...devices.vision import letterbox_into

        start = time.monotonic()
        manifest = self.engines.bundle.manifest
        image, wanted, passes = self._bind(gear)
        placement = letterbox_into(image.host, picture, gear.size, manifest.letterbox or "squash")
        flags = array("f", bytes(len(wanted.host)))
        for index in classes:
            flags[index] = 1
        wanted.host[:] = flags.tobytes()
        filled = time.monotonic()
        objects: Sequence[float] = ()
        for program, output in passes:
            program()
            objects = output.host.cast("f")
            if objects[SCORE - COLUMNS] < LEAST_SCORE:  # so no candidate was left out
                break
        batch = Batch([], 1000 * (filled - start), 1000 * (time.monotonic() - filled), {})
        return detections_in(objects, placement), batch

    def _bind(self, gear: Gear) -> _Bound:
        if gear.name not in self._bound:
            backend = self.engines.backend
            network, top, crowd = (self.engines[name] for name in (gear.name, "top", CROWD))
            specs = {**network.inputs, **network.outputs, **top.inputs}
            buffers = {name: backend.allocate(spec) for name, spec in specs.items()}
            few, many = (backend.allocate(engine.outputs["objects"]) for engine in (top, crowd))
            uploads = buffers["image"], buffers["wanted"]
            steps = [Step(network, buffers, 1), Step(top, buffers | {"objects": few}, 1)]
            passes = [(backend.bind(steps, uploads, [few]), few)]
            if many.spec != few.spec:
                passes.append((backend.bind([Step(crowd, buffers | {"objects": many}, 1)], [], [many]), many))
            self._bound[gear.name] = _Bound(*uploads, passes)
        return self._bound[gear.name]
