"""The graphs that every bundle carries after its gears, each with its probes."""

import numpy as np
import onnx

from ..bundle.manifest import Graph
from ..devices.backends.ort import open_session
from .graphs.gear import Head
from .graphs.lame import lame_graph
from .graphs.stream import stream_graph
from .graphs.tact import tact_adapter
from .graphs.top import top_graph
from .pooling import Pooling
from .writer import BundleWriter, Tensors

GPU_ROUNDS = 20  # a Loop cannot be captured in a CUDA graph


def add_methods(
    writer: BundleWriter, classes: int, width: int, head: Head | None, pooling: Pooling | None
) -> list[Graph]:
    random = np.random.default_rng(0)

    def frames(rows: int) -> dict[str, np.ndarray]:
        # Evenly spaced scores in a random order: no two are so close that rounding could swap them.
        scores = np.exp(-np.stack([random.permutation(classes) for _ in range(rows)]).clip(max=60))
        probs = (scores / scores.sum(1, keepdims=True)).astype(np.float32)
        return {"probs": probs, "features": random.random((rows, width), np.float32)}

    def one_form(name: str, model: onnx.ModelProto, *probes: Tensors) -> Graph:
        form = writer.add_graph(name, model, probes)
        return Graph(name, "top" if name == "top" else "adapter", {"cpu": form, "gpu": form})

    # More frames than LAME has neighbours, at angles so uneven that rounding cannot change who is nearest.
    angles = 0.07 * np.array([0, 1, 4, 9, 15, 22, 32, 34])
    on_a_circle = np.stack([np.resize([np.cos(angle), np.sin(angle)], width) for angle in angles])
    batches = [frames(1), frames(2), frames(8) | {"features": on_a_circle.astype(np.float32)}]
    looped, unrolled = (
        writer.add_graph("lame", lame_graph(rounds=rounds, classes=classes, features=width), batches)
        for rounds in (None, GPU_ROUNDS)
    )
    stream = stream_graph(classes, width)
    graphs = [
        Graph("lame", "adapter", {"cpu": looped, "gpu": unrolled}),
        one_form("stream", stream, *(_after(stream, [frames(rows) for _ in range(6)]) for rows in (1, 2))),
        one_form("top", top_graph(classes), {"probs": frames(1)["probs"], "adapted": frames(1)["probs"]}),
    ]
    if head:
        # Small features keep the softmax from saturating, which would hide errors or magnify rounding.
        views = frames(2)["features"] / np.float32(max(np.linalg.norm(head.weight, axis=1).max(), 1e-6))
        graphs.append(one_form("tact", tact_adapter(head, pooling), {"features": views}))
    return graphs


def _after(adapter: onnx.ModelProto, frames: list[dict[str, np.ndarray]]) -> Tensors:
    """The last of `frames`, with the state that the others leave."""
    session = open_session(adapter.SerializeToString(), small=True)
    rows = len(frames[0]["probs"])
    state = {each.name: np.zeros((rows, *each.shape[1:]), np.float32) for each in session.get_inputs()[2:]}
    for frame in frames[:-1]:
        state = dict(zip(state, map(np.asarray, session.run(None, frame | state)[1:]), strict=True))
    return frames[-1] | state
