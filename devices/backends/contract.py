"""What a backend does: allocate buffers, load a graph as an engine, and bind engines to buffers."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from ...bundle import Bundle, Form, Gear, GraphFile

Dtype = Literal["uint8", "float32"]
Program = Callable[[], None]


@dataclass(frozen=True)
class Spec:
    """A tensor's type and shape. With `batched`, a step may use only its leading rows."""

    dtype: Dtype
    shape: tuple[int, ...]
    batched: bool = False

    def with_batch(self, batch: int) -> "Spec":
        return Spec(self.dtype, (batch, *self.shape[1:]), batch > 1)

    def shape_for(self, rows: int) -> tuple[int, ...]:
        return (rows, *self.shape[1:]) if self.batched else self.shape

    def bytes_for(self, rows: int) -> int:
        return math.prod(self.shape_for(rows)) * (1 if self.dtype == "uint8" else 4)

    @property
    def nbytes(self) -> int:
        return self.bytes_for(self.shape[0])


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor at `address` on the backend's device. `host` is the bytes that programs upload or download."""

    spec: Spec
    address: int
    host: memoryview


class Block(Protocol):
    """Memory on the backend's device that only `copy` reaches."""

    @property
    def address(self) -> int: ...


class Engine(Protocol):
    @property
    def inputs(self) -> Mapping[str, Spec]: ...

    @property
    def outputs(self) -> Mapping[str, Spec]: ...


class Step(NamedTuple):
    """One engine, run on the first `rows` rows of a buffer for each of its inputs and outputs."""

    engine: Engine
    buffers: Mapping[str, Buffer]
    rows: int


class Backend(Protocol):
    name: str
    form: Form  # which of a graph's two files it reads
    batch_pixels: int  # in a batch that keeps it busy; a larger one only takes more memory
    takes_any_batch: bool  # in one engine; otherwise a lone crop is faster in an engine of its own
    precisions: tuple[str, ...]  # the gears that suit it
    fingerprint: str  # equal on machines that can share timings
    engine_key: str  # equal on machines that can share engines
    captures: bool  # whether programs become CUDA graphs, from their first run
    failed_captures: int
    lock: AbstractContextManager[object]  # where builds are slow, threads share it, and this keeps others off

    def allocate(self, spec: Spec) -> Buffer:
        """A buffer of zeros that lives until its last reference goes, or `close`."""
        ...

    def reserve(self, size: int) -> Block:
        """Bytes of any value, which live as a buffer does."""
        ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Between addresses on the device, in order with programs and other copies."""
        ...

    def is_compiled(self, digest: str, batch: int) -> bool:
        """Whether `load` has no slow build to wait for, for the graph with this digest."""
        ...

    def load(self, graph: GraphFile, batch: int, check: Callable[[Engine], None]) -> Engine:
        """An engine for 1 to `batch` rows that has passed `check`."""
        ...

    def bind(self, steps: Sequence[Step], upload: Sequence[Buffer], download: Sequence[Buffer]) -> Program:
        """A call that uploads, runs the steps in order, downloads, and returns when all is done."""
        ...

    def close(self) -> None: ...


def runs_on(bundle: Bundle, gear: Gear, backend: Backend) -> bool:
    return gear.precision in backend.precisions and backend.form in bundle.graph(gear.name).forms
