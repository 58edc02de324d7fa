"""A frame through a detector's graphs: its gear, and then the suppression of duplicate boxes."""

import time
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...bundle import CROWD, Gear
from ...devices.backends import Buffer, Program, Step
from ...devices.tracking import LEAST_SCORE
from .chain import Batch
from .single_chain import SingleChain

if TYPE_CHECKING:
    from ...devices.vision import Detection, Picture, Placement

COLUMNS = 7  # of `objects`: four for the corners, then the score, the class, and whether the box stays
SCORE = 4


class _Bound(NamedTuple):
    image: Buffer
    wanted: Buffer
    passes: list[tuple[Program, Buffer]]  # with the objects of each: for most frames, and then for a crowd

    @property
    def programs(self) -> list[Program]:
        return [program for program, _ in self.passes]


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


class DetectorChain(SingleChain[_Bound]):
    def find(self, gear: Gear, picture: "Picture", classes: Sequence[int]) -> "tuple[list[Detection], Batch]":
        """The objects of those classes, the surest first; and the time that they took."""
        from ...devices.vision import letterbox_into

        start = time.monotonic()
        manifest = self.engines.bundle.manifest
        image, wanted, passes = self._bound_for(gear)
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
        return _Bound(*uploads, passes)
