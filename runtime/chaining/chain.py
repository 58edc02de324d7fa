"""A frame's way through the graphs: gear, adapter, top classes and detector, joined by tensor name."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ...bundle.framing import Framing
from ...bundle.manifest import Gear
from ...bundle.reading import RESTORE, Bundle
from ...core.errors import EngineError, GearshiftError
from ...core.files import digest_of
from ...core.progress import log
from ...devices.backends import Backend, Buffer, Engine, Program, Spec, Step
from .binding import bind_gear
from .memory import Memory, state_names
from .mode import Mode
from .probes import check_probes

if TYPE_CHECKING:
    from ...devices.pixels import Picture

MAX_CAMERAS = 256


class Ranking(NamedTuple):
    """The best few classes, best first."""

    indices: list[int]
    scores: list[float]


class Answer(NamedTuple):
    raw: Ranking
    adapted: Ranking
    ood: bool | None = None
    ood_score: float | None = None


class _Route(NamedTuple):
    """What one program is bound for."""

    gear: str
    frames: int
    adapter: str | None
    memory: Memory | None
    turn: int


class Chain:
    """Runs any gear of a bundle in one mode, keeping the adapter's state for each camera."""

    def __init__(self, bundle: Bundle, backend: Backend, mode: Mode) -> None:
        self.bundle, self.backend, self.mode = bundle, backend, mode
        self._adapter = mode.adapter()
        if self._adapter == "tact" and not bundle.has_graph("tact"):
            raise GearshiftError(
                f"TACT trims a classifier's weights, and the model in {bundle.name} does not end in a "
                "linear head. Use --adapt stream."
            )
        self._engines: dict[str, Engine] = {}
        self._gears: dict[str, Gear] = {}
        self._buffers: dict[Hashable, Buffer] = {}
        self._programs: dict[_Route, Program] = {}
        self._memories: dict[Hashable, Memory] = {}
        self._spare: list[Memory] = []

    def load(self, gears: Iterable[Gear], most: int | None = None) -> list[Gear]:
        """Ready the first `most` gears that this machine can run, so that no frame waits for them."""
        for name in filter(None, (self._adapter, "top")):
            self._engine(name)
        before, loaded, failed = set(self._gears), [], []
        for gear in gears:
            try:
                self._check_shapes(gear, self._engine(gear.name))
                if gear.detector:
                    self._engine(gear.detector)
                self._gears[gear.name] = gear
                loaded.append(gear)
            except EngineError as error:
                failed.append((gear, str(error)))
            if len(loaded) == most:
                break
        if failed and not loaded:
            raise EngineError(failed[0][1] + f" {len(failed) - 1} more gears failed too." * (len(failed) > 1))
        for gear, reason in failed:
            log.warning("Dropped %s. %s", gear.name, reason)
        if set(self._gears) != before and self.backend.form == "gpu":
            self._rehearse(self)
            self.forget(self)
        return loaded

    def keep_only(self, gears: Iterable[Gear]) -> None:
        """Free the other gears' memory."""
        self._gears = {gear.name: gear for gear in gears if gear.name in self._gears}
        needed = {name for gear in self._gears.values() for name in self._graphs(gear)}
        self._engines = {name: engine for name, engine in self._engines.items() if name in needed}
        self._programs = {
            route: program for route, program in self._programs.items() if route.gear in self._gears
        }

    def key(self, gear: Gear) -> str:
        """Equal for chains that take the same time."""
        digests = (self.bundle.digest(name, self.backend.form) for name in self._graphs(gear))
        return digest_of(self.backend.name, self.backend.fingerprint, self.mode.batch, *digests)

    def fill(self, gear: Gear, pictures: "Sequence[Picture]") -> None:
        """Resize the pictures into the gear's input, and the detector's where it has its own."""
        from ...devices.pixels import add_views, resize_into

        for image, framing in self._images(gear).values():
            _, height, width, _ = image.spec.shape
            resize_into(image.host, pictures, (height, width), framing)
        if self._adapter == "tact":
            add_views(self._images(gear)["image"][0].host, gear.size, self.mode.augment)

    def run(self, gear: Gear, frames: int, adapt: bool = True, camera: Hashable = None) -> list[Answer]:
        """Answer for the first `frames` of the gear's input."""
        memory = self._memory(camera) if adapt else None
        if memory:
            memory.begin(gear.name)
        self._program(gear, frames, self._adapter if adapt else None, memory)()
        answers = [Answer(_ranking(*raw), _ranking(*adapted)) for raw, adapted in self._floats("top", frames)]
        if gear.detector:
            threshold = gear.thresholds[self.backend.form]
            for row, score in enumerate(self._floats("ood_score", frames)):
                raw, adapted, *_ = answers[row]
                known = score <= threshold  # NaN is unknown
                # An unknown thing must not borrow confidence from the frames around it.
                answers[row] = Answer(raw, adapted if known else raw, not known, score)
        if memory and math.isfinite(answers[0].raw.scores[0]) and not answers[0].ood:
            memory.commit()
        return answers

    def prepare(self, camera: Hashable) -> None:
        """Before a camera's first frame, and outside its time."""
        if (
            camera not in self._memories
            and not self._spare
            and self.backend.form == "gpu"
            and self._memory(camera)
        ):
            self._rehearse(camera)

    def forget(self, camera: Hashable) -> None:
        if memory := self._memories.pop(camera, None):
            memory.reset()
            self._spare.append(memory)

    def _rehearse(self, camera: Hashable) -> None:
        """A GPU captures a program on its first run, which must not fall on a gear change."""
        memory = self._memory(camera)
        for gear in self._gears.values():
            self._program(gear, self.mode.frames(still=True), None, None)()
            for _turn in range(2):
                self._program(gear, self.mode.frames(), self._adapter, memory)()
                if memory:
                    memory.commit()
        if memory:
            memory.reset()

    def _memory(self, camera: Hashable) -> Memory | None:
        if camera not in self._memories:
            if not self._adapter or not state_names(adapter := self._engine(self._adapter)):
                return None
            if len(self._memories) >= MAX_CAMERAS:
                raise GearshiftError(
                    f"A Classifier follows at most {MAX_CAMERAS} cameras. Reset those that are gone."
                )
            self._memories[camera] = self._spare.pop() if self._spare else Memory(self.backend, adapter)
        return self._memories[camera]

    def _program(self, gear: Gear, frames: int, adapter: str | None, memory: Memory | None) -> Program:
        route = _Route(gear.name, frames, adapter, memory, memory.turn if memory else 0)
        if route not in self._programs:
            images = {name: image for name, (image, _) in self._images(gear).items()}
            buffers = images | (memory.buffers() if memory else {})
            network = self._engine(gear.name)
            ends = [self._engine(name) for name in ("top", gear.detector) if name]
            for specs in (ends[0].inputs, *(end.outputs for end in ends)):
                buffers |= {name: self._buffer(name, spec) for name, spec in specs.items()}
            for name, spec in network.outputs.items():
                buffers[name] = self._buffer(name, spec.with_batch(self.mode.batch))
            rows = frames * self.mode.passes if adapter else frames
            steps = [Step(end, buffers, frames) for end in ends]
            if adapter:
                steps.insert(0, Step(self._engine(adapter), buffers, rows))
            else:
                buffers["adapted"] = buffers["probs"]
            results = [buffers[name] for end in ends for name in end.outputs]
            self._programs[route] = bind_gear(
                self.backend, Step(network, buffers, rows), steps, list(images.values()), results
            )
        return self._programs[route]

    def _graphs(self, gear: Gear) -> list[str]:
        return [name for name in (gear.name, self._adapter, "top", gear.detector) if name]

    def _floats(self, name: str, rows: int) -> list[Any]:
        buffer = self._buffers[name]
        return buffer.host[: buffer.spec.bytes_for(rows)].cast("f", buffer.spec.shape_for(rows)).tolist()

    def _engine(self, name: str) -> Engine:
        if name not in self._engines:
            graph = self.bundle.graph_file(name, self.backend.form)
            check = partial(check_probes, self.bundle, name, self.backend)
            self._engines[name] = self.backend.load(graph, self.mode.batch, check)
        return self._engines[name]

    def _images(self, gear: Gear) -> dict[str, tuple[Buffer, Framing]]:
        manifest, batch = self.bundle.manifest, self.mode.batch
        wanted = {"image": (gear.size, manifest.framing)}
        if gear.detector and manifest.detector and manifest.detector.size:
            wanted["detector_image"] = manifest.detector.size, manifest.detector.framing
        return {
            name: (self._buffer((name, size), Spec("uint8", (1, *size, 3)).with_batch(batch)), framing)
            for name, (size, framing) in wanted.items()
        }

    def _buffer(self, key: Hashable, spec: Spec) -> Buffer:
        if key not in self._buffers:
            self._buffers[key] = self.backend.allocate(spec)
        return self._buffers[key]

    def _check_shapes(self, gear: Gear, engine: Engine) -> None:
        labels, classes = len(self.bundle.manifest.labels), engine.outputs["probs"].shape[1]
        if labels != classes or engine.inputs["image"].shape[1:3] != gear.size:
            raise GearshiftError(
                f"The manifest of {self.bundle.name} gives {gear.name} {labels} labels and size {gear.size}, "
                f"but its graph has {classes} and {engine.inputs['image'].shape[1:3]}. {RESTORE}"
            )


def _ranking(indices: list[float], scores: list[float]) -> Ranking:
    return Ranking(list(map(int, indices)), scores)
