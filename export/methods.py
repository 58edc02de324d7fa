"""The graphs that every bundle carries after its gears, each with its probes."""

import hashlib
from collections.abc import Sequence

import numpy as np
import onnx
from msgspec.structs import replace

from ..bundle import ELAPSED, Gear, Graph
from ..calibration.heads import Head
from ..devices.backends.ort import open_session
from .graphs.lame import lame_graph
from .graphs.stream import stream_graph
from .graphs.tact import tact_adapter
from .graphs.temperature import set_temperature
from .graphs.top import top_graph
from .pooling import Pooling
from .writer import BundleWriter, Tensors

GPU_ROUNDS = 20  # a Loop cannot be captured in a CUDA graph


def add_methods(writer: BundleWriter, classes: int, width: int) -> list[Graph]:
    random = np.random.default_rng(0)

    def frames(rows: int) -> dict[str, np.ndarray]:
        return {"probs": _probs(random, rows, classes), "features": random.random((rows, width), np.float32)}

    def run_of(rows: int) -> list[dict[str, np.ndarray]]:
        """Frames come in similar pairs, some seconds apart, so that every term of the adapter matters."""
        pairs = [frames(rows) for _ in range(3)] * 4
        shaken = [
            each | {"features": each["features"] * frames(rows)["features"]} for each in pairs for _ in "ab"
        ]
        return [each | {ELAPSED: np.full((rows, 1), 4, np.float32)} for each in shaken]

    # More frames than LAME has neighbours, at angles so uneven that rounding cannot change who is nearest.
    angles = 0.07 * np.array([0, 1, 4, 9, 15, 22, 32, 34])
    on_a_circle = np.stack([np.resize([np.cos(angle), np.sin(angle)], width) for angle in angles])
    batches = [frames(1), frames(2), frames(8) | {"features": on_a_circle.astype(np.float32)}]
    looped, unrolled = (
        writer.add_graph("lame", lame_graph(rounds=rounds, classes=classes, features=width), batches)
        for rounds in (None, GPU_ROUNDS)
    )
    stream = stream_graph(classes, width)
    return [
        Graph("lame", "adapter", {"cpu": looped, "gpu": unrolled}),
        writer.add_in_one_form("stream", "adapter", stream, [_after(stream, run_of(n)) for n in (1, 2)]),
        add_top(writer, classes),
    ]


def add_top(
    writer: BundleWriter, classes: int, watched: int | None = None, multi_label: bool = False
) -> Graph:
    random = np.random.default_rng(0)
    ranks = np.stack([random.permutation(classes) for _ in range(2)])  # so that no two scores tie
    probs, adapted = np.split(((ranks + 1) / classes).astype(np.float32), 2)
    model = top_graph(classes, watched, multi_label)
    return writer.add_in_one_form("top", "top", model, [{"probs": probs, "adapted": adapted}])


def add_tact(
    writer: BundleWriter,
    gears: Sequence[Gear],
    heads: Sequence[Head | None],
    width: int,
    pooling: Pooling | None,
) -> tuple[list[Gear], list[Graph]]:
    """A graph for each FP32 gear's head, if every gear ends in one."""
    if not all(heads):
        return list(gears), []
    padded = (Head(np.pad(w, [(0, 0), (0, width - w.shape[1])]), b) for w, b in filter(None, heads))
    return stage_tact(writer, gears, [tact_adapter(head, pooling) for head in padded])


def stage_tact(
    writer: BundleWriter, gears: Sequence[Gear], models: Sequence[onnx.ModelProto]
) -> tuple[list[Gear], list[Graph]]:
    """A graph for each FP32 gear, at its temperature, and for its copies. Equal ones are stored once."""
    by_digest = {}
    by_stem = {}
    distinct = {}
    for gear, model in zip((gear for gear in gears if gear.precision == "fp32"), models, strict=True):
        set_temperature(model, gear.temperature)
        digest = hashlib.sha256(model.SerializeToString(deterministic=True)).digest()
        name = by_stem[gear.stem] = by_digest.setdefault(digest, f"tact-{gear.stem}" if distinct else "tact")
        distinct.setdefault(name, model)
    probes = {name: [_tact_probe(model)] for name, model in distinct.items()}  # before the weights move out
    weights = writer.add_weights("tact", list(distinct.values())) if len(distinct) > 1 else None
    graphs = [
        writer.add_in_one_form(name, "adapter", distinct[name], probes[name], weights) for name in distinct
    ]
    return [replace(gear, tact=by_stem[gear.stem]) for gear in gears], graphs


def _tact_probe(model: onnx.ModelProto) -> Tensors:
    """Small features keep the softmax from saturating, which would hide errors or magnify rounding."""
    [weight] = (onnx.numpy_helper.to_array(each) for each in model.graph.initializer if each.name == "weight")
    frames = np.random.default_rng(0).random((3, 2, len(weight)), np.float32)
    frames /= np.float32(max(np.linalg.norm(weight, axis=0).max(), 1e-6))
    return _after(model, [{"features": views} for views in frames])


def _probs(random: np.random.Generator, rows: int, classes: int) -> np.ndarray:
    """Evenly spaced scores in a random order: no two are so close that rounding could swap them."""
    scores = np.exp(-np.stack([random.permutation(classes) for _ in range(rows)]).clip(max=60))
    return (scores / scores.sum(1, keepdims=True)).astype(np.float32)


def _after(adapter: onnx.ModelProto, frames: list[dict[str, np.ndarray]]) -> Tensors:
    """The last of `frames`, with the state that the others leave."""
    session = open_session(adapter.SerializeToString(), small=True)
    rows = len(frames[0]["features"])
    state = {
        each.name: np.zeros([side if isinstance(side, int) else rows for side in each.shape], np.float32)
        for each in session.get_inputs()
        if each.name not in frames[0]
    }
    for frame in frames[:-1]:
        state = dict(zip(state, map(np.asarray, session.run(None, frame | state)[1:]), strict=True))
    return frames[-1] | state
