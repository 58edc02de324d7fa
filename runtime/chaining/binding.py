"""A gear and the graphs after it as one program, even where the gear cannot take a batch."""

from collections.abc import Sequence

from ...devices.backends import Backend, Buffer, Program, Step


def bind_gear(
    backend: Backend, gear: Step, after: Sequence[Step], upload: Sequence[Buffer], download: Sequence[Buffer]
) -> Program:
    network, buffers, rows = gear
    if network.inputs["image"] == buffers["image"].spec:
        return backend.bind([gear, *after], upload, download)

    image = backend.allocate(network.inputs["image"])
    outputs = {name: backend.allocate(spec) for name, spec in network.outputs.items()}
    once = backend.bind([Step(network, outputs | {"image": image}, 1)], [image], list(outputs.values()))
    rest = backend.bind(after, [*upload, *(buffers[name] for name in outputs)], download)

    def one_frame_at_a_time() -> None:
        for row in range(rows):
            image.host[:] = _row(buffers["image"], row)
            once()
            for name, output in outputs.items():
                _row(buffers[name], row)[:] = output.host
        rest()

    return one_frame_at_a_time


def _row(buffer: Buffer, row: int) -> memoryview:
    return buffer.host[buffer.spec.bytes_for(row) : buffer.spec.bytes_for(row + 1)]
