"""Holding an engine to the outputs that its graph gave at export."""

import math

import msgspec

from ...bundle import Bundle
from ...core import WrongResults
from .contract import Backend, Engine, Step


def check_probes(bundle: Bundle, name: str, backend: Backend, engine: Engine) -> None:
    def tensors(file: str) -> dict[str, bytes]:
        return msgspec.msgpack.decode(bundle.path(file).read_bytes(), type=dict[str, bytes])

    inputs = {tensor: backend.allocate(spec) for tensor, spec in engine.inputs.items()}
    outputs = {tensor: backend.allocate(spec) for tensor, spec in engine.outputs.items()}
    batch = max((spec.shape[0] for spec in engine.inputs.values() if spec.batched), default=1)
    for probe in bundle.form(name, backend.form).probes:
        if probe.rows > batch:
            continue
        for tensor, data in tensors(probe.inputs).items():
            inputs[tensor].host[: len(data)] = data
        step = Step(engine, inputs | outputs, probe.rows)
        backend.bind([step], list(inputs.values()), list(outputs.values()))()
        for tensor, data in tensors(probe.outputs).items():
            expected = memoryview(data).cast("f").tolist()
            actual = outputs[tensor].host[: len(data)].cast("f").tolist()
            error = math.dist(actual, expected) / max(math.hypot(*expected), 1e-6)
            if not error <= probe.tolerance:  # NaN fails too
                raise WrongResults(
                    f"{name} {WrongResults.WORDS} on the {backend.name} backend: '{tensor}' is {error:.0%} "
                    f"from the bundle's probe, where {probe.tolerance:.0%} is allowed. "
                    "Choose another precision or backend."
                )
