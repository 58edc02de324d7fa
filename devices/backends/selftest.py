"""A real small computation, to prove that a backend works before a bundle depends on it."""

from array import array
from pathlib import Path

from ...bundle import GraphFile
from ...core import EngineError, file_sha256
from .contract import Backend, Engine, Step

# y = relu(conv(x, [1, 2])) over x [batch, 1, 1, 4]. tests/devices/test_backends.py holds its source.
GRAPH = Path(__file__).with_name("selftest.onnx")
X = [1.0, 2.0, -3.0, 4.0]
Y = [5.0, 0.0, 5.0]


def self_test(backend: Backend) -> None:
    def check(engine: Engine) -> None:
        x, y = backend.allocate(engine.inputs["x"]), backend.allocate(engine.outputs["y"])
        x.host[:] = memoryview(array("f", X)).cast("B")
        backend.bind([Step(engine, {"x": x, "y": y}, 1)], [x], [y])()
        if (answer := y.host.cast("f").tolist()) != Y:
            raise EngineError(
                f"The {backend.name} backend computed {answer} where {Y} is right. Install it again."
            )

    backend.load(GraphFile("self-test", GRAPH, file_sha256(GRAPH), small=True), 1, check)
