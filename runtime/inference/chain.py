"""A batch of crops through the graphs: gear, head, adapter, top classes and OOD scorer."""

import math
import time
from array import array
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...bundle import ELAPSED, Gear
from ...core import Box
from ...devices.backends import Buffer
from ...devices.resizer import Resizer
from .adapters import Adapter
from .engines import Engines
from .programs import Programs
from .state import StatePool
from .thresholds import Ranking, decided, flagged

if TYPE_CHECKING:
    from ...devices.vision import HeatMap, Picture


class Answer(NamedTuple):
    raw: Ranking
    adapted: Ranking
    ood: bool | None
    ood_score: float | None
    heat: "HeatMap | None" = None  # an inspector's
    spot: Box | None = None  # in the crop


class Batch(NamedTuple):
    answers: list[Answer]
    host_ms: float  # of resizing
    graphs_ms: float
    outputs: dict[str, bytes]  # FP32 rows, by tensor


class Chain:
    def __init__(self, engines: Engines, states: StatePool, outputs: Sequence[str] = ()) -> None:
        """`outputs` names further tensors that each batch is to give."""
        self.engines = engines
        self.states = states
        self._outputs = outputs
        self._programs = Programs(engines, outputs)
        self._resizer = Resizer()
        self._on_gpu = engines.backend.form == "gpu"

    def load(self, gears: Iterable[Gear], most: int | None = None) -> list[Gear]:
        """The first `most` gears that this machine can run."""
        loaded = self.engines.load(gears, most)
        if loaded and (graph := self.engines.adapter.graph_for(loaded[0])):
            self.states.lay_out(self.engines[graph])
        return loaded

    def settle_on(self, gears: Sequence[Gear]) -> None:
        """Free the other gears. A GPU captures a program on its first run, which no frame should wait for."""
        self._programs.keep_only(gears)
        self.engines.keep_only(gears)
        adapter = self.engines.adapter
        for gear in gears if self._on_gpu else ():
            full = self.capacity(gear)
            for crops in {full if adapter.joins_crops else self.padded(gear, n + 1) for n in range(full)}:
                self._programs.get(gear, crops, bool(adapter.graph)).run()
            if not (photos := adapter.for_photos()).graph:
                self._programs.get(gear, photos.frames, False).run()

    def capacity(self, gear: Gear) -> int:
        """The most crops in a batch."""
        return self.engines.rows(gear) // self.engines.adapter.passes

    def padded(self, gear: Gear, crops: int) -> int:
        """Each size costs a GPU one more captured program, so there a batch is filled to a power of two."""
        if not self._on_gpu or self.engines.adapter.joins_crops:
            return crops
        return min(1 << (crops - 1).bit_length(), self.capacity(gear))

    def run(
        self,
        gear: Gear,
        adapter: Adapter,
        pictures: "Sequence[Picture]",
        states: Sequence[Hashable],
        times: Sequence[float] = (),
        upcoming: "Sequence[Picture]" = (),
        uncropped: bool = False,
        without_colour: Container[int] = (),
    ) -> Batch:
        """`states` says whose each picture is; None is nobody's. Without pictures, the last run again.

        `upcoming` are the pictures of the batch that follows at once. `uncropped` pictures are seen whole,
        whatever the bundle's framing. `without_colour` are the places of those whose frames have none.
        """
        from ...devices.vision import is_blank

        start = time.monotonic()
        count = len(states)
        form = self.engines.backend.form
        times = times or [0] * count
        program, images, buffers = self._programs.get(gear, self.padded(gear, count), bool(adapter.graph))
        manifest = self.engines.bundle.manifest
        thresholds = gear.thresholds
        if uncropped:
            images = [(image, framing.uncropped()) for image, framing in images]
            thresholds = gear.region_thresholds or thresholds
        self._resizer.fill(images, pictures)
        if pictures:
            adapter.add_rows(images[0][0].host, gear.size, manifest)
        # A blank crop shows nothing, so it neither borrows an answer nor enters the state.
        blank = {at for at, picture in enumerate(pictures) if adapter.has_state and is_blank(picture)}

        filled = time.monotonic()
        if adapter.has_state:
            ages = self.states.ages(states, times)
            self.states.forget(key for key, age in zip(states, ages, strict=True) if age > adapter.memory_s)
            if elapsed := buffers.get(ELAPSED):
                elapsed.host[: 4 * count] = array("f", (min(age, adapter.memory_s) for age in ages)).tobytes()
            self.states.read(states, gear.name, buffers)
        if upcoming and self._on_gpu:  # on a CPU, the gear takes every core
            self._resizer.begin(images, upcoming)
        program()
        scores = _floats(buffers["ood_score"], count) if gear.ood_scorer else [None] * count
        threshold = thresholds.get(form, 0)
        answers = []
        kept = list(states)
        for at, ((raw, adapted), score) in enumerate(
            zip(_floats(buffers["top"], count), scores, strict=True)
        ):
            unknown = None if score is None else not score <= threshold  # NaN is unknown
            if at in without_colour and manifest.ood_scorer and raw[0][0] in manifest.ood_scorer.colour_only:
                unknown = True
            if unknown or at in blank or not math.isfinite(raw[1][0]):
                adapted, kept[at] = raw, None  # nor may an unknown thing borrow confidence
            if form in gear.recall_thresholds:
                raw, adapted = decided(raw, adapted, gear.recall_thresholds[form])
            if unknown and manifest.is_one_class:
                raw = adapted = flagged(score or 0, threshold)
            answers.append(Answer(raw, adapted, unknown, score))
        if adapter.has_state:
            self.states.write(kept, times, gear.name, buffers)
        outputs = {name: _rows(buffers[name], count).tobytes() for name in self._outputs}
        return Batch(answers, 1000 * (filled - start), 1000 * (time.monotonic() - filled), outputs)


def _rows(buffer: Buffer, rows: int) -> memoryview:
    return buffer.host[: buffer.spec.bytes_for(rows)]


def _floats(buffer: Buffer, rows: int) -> list[Any]:
    return _rows(buffer, rows).cast("f", buffer.spec.shape_for(rows)).tolist()
