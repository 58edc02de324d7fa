"""A backend's steps as one program."""

from collections.abc import Sequence

from .contract import Backend, Buffer, Program, Step


def joined(
    backend: Backend, steps: Sequence[Step], upload: Sequence[Buffer], download: Sequence[Buffer]
) -> Program:
    """One program, even where an engine cannot take a batch: some imported models, and older adapters."""
    takes_batch = (step.rows == 1 or any(s.batched for s in step.engine.inputs.values()) for step in steps)
    at = next((at for at, takes in enumerate(takes_batch) if not takes), None)
    if at is None:
        return backend.bind(steps, upload, download)
    before = backend.bind(steps[:at], upload, [])
    after = joined(backend, steps[at + 1 :], [], download)
    engine, buffers, rows = steps[at]
    single = {
        name: backend.allocate(spec) for name, spec in (*engine.inputs.items(), *engine.outputs.items())
    }
    once = backend.bind([Step(engine, single, 1)], [], [])
    inputs, outputs = (
        [(single[name].address, buffers[name].address, spec.nbytes) for name, spec in specs.items()]
        for specs in (engine.inputs, engine.outputs)
    )

    def row_by_row() -> None:
        before()
        for row in range(rows):
            for one, many, size in inputs:
                backend.copy(one, many + row * size, size)
            once()
            for one, many, size in outputs:
                backend.copy(many + row * size, one, size)
        after()

    return row_by_row
