"""What flows through a gear on real images: each tensor's extremes, and each layer's second moments."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from ...devices.backends.ort import open_session

PLACES = 100  # at most, of each image in each layer
FLOORS = {"HardSwish": -3.0, "HardSigmoid": -3.0, "Sigmoid": -10.0}
ROWS_AT_ONCE = 1024
MOST_COLUMNS = 8192  # a wider layer's moments would fill the memory, so it is rounded plainly


class Layer(NamedTuple):
    """A convolution or a matrix product with constant weights."""

    node: onnx.NodeProto
    weights: np.ndarray

    def setting(self, name: str, default: object) -> np.ndarray:
        given = (onnx.helper.get_attribute_value(each) for each in self.node.attribute if each.name == name)
        return np.array(next(given, default))

    @property
    def filters_first(self) -> bool:
        return self.node.op_type == "Conv" or bool(self.setting("transB", 0))

    @property
    def filters(self) -> np.ndarray:
        """[filters, columns]"""
        return self.weights.reshape(len(self.weights), -1) if self.filters_first else self.weights.T

    @property
    def is_depthwise(self) -> bool:
        return self.node.op_type == "Conv" and self.weights.shape[1] == 1 < self.setting("group", 1)

    @property
    def has_rows(self) -> bool:
        """Whether `rows` understands it."""
        axes = 4 if self.node.op_type == "Conv" else 2
        is_plain = self.weights.ndim == axes and not self.setting("transA", 0)
        return is_plain and self.filters.shape[1] <= MOST_COLUMNS

    def rows(self, inputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """[groups, places, columns]: what its filters are multiplied with, at some places of one image."""
        if self.node.op_type != "Conv":
            rows = inputs.reshape(-1, inputs.shape[-1])
            return rows[random.permutation(len(rows))[:PLACES]][None]
        down, across = self.setting("strides", (1, 1))
        tall, wide = self.setting("dilations", (1, 1))
        height, width = (np.array(self.weights.shape[2:]) - 1) * (tall, wide) + 1
        same = (height - 1) // 2, (width - 1) // 2, height // 2, width // 2
        is_same = b"SAME" in self.setting("auto_pad", b"").item()
        top, left, bottom, right = self.setting("pads", same if is_same else (0, 0, 0, 0))
        padded = np.pad(inputs[0], [(0, 0), (top, bottom), (left, right)])
        windows = sliding_window_view(padded, (height, width), (1, 2))[:, ::down, ::across, ::tall, ::wide]  # pyright: ignore
        ys, xs = np.divmod(random.permutation(math.prod(windows.shape[1:3]))[:PLACES], windows.shape[2])
        rows = windows.transpose(1, 2, 0, 3, 4)[ys, xs]
        return rows.reshape(len(ys), int(self.setting("group", 1)), -1).transpose(1, 0, 2)


class Activations(NamedTuple):
    extremes: dict[str, np.ndarray]  # by tensor: [least and greatest, images]
    # By layer:
    moments: dict[str, np.ndarray]  # [groups, columns, columns]
    work: dict[str, int]

    def ranges(self, coverage: float) -> dict[str, np.ndarray]:
        """Each tensor's range is wide enough for this share of the images."""
        return {
            name: np.array([np.quantile(least, 1 - coverage), np.quantile(most, coverage)], np.float32)
            for name, (least, most) in self.extremes.items()
        }


def observe(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    layers: Sequence[Layer],
    pictures: Iterable[np.ndarray],
) -> Activations:
    """The tensors that `nodes` read and write."""
    constants = {"", *(tensor.name for tensor in model.graph.initializer)}
    tensors = sorted({name for node in nodes for name in (*node.input, *node.output)} - constants)
    opened = copy.deepcopy(model)
    del opened.graph.output[:]
    opened.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, tensors))
    session = open_session(opened.SerializeToString())
    random = np.random.default_rng(0)
    partners = _rectified_sums(model.graph, tensors)
    floors = _floors(model.graph)
    extremes: dict[str, list[tuple[float, float]]] = {name: [] for name in tensors}
    sums = [(layer, _Moments()) for layer in layers if layer.has_rows]
    values = {}
    for picture in pictures:
        values = dict(zip(tensors, map(np.asarray, session.run(None, {"image": picture[None]})), strict=True))
        for name, value in values.items():
            mattering = np.maximum(value, -values[partners[name]]) if name in partners else value
            extremes[name].append((max(mattering.min(), floors.get(name, -math.inf)), value.max()))
        for layer, moments in sums:
            moments.add(layer.rows(values[layer.node.input[0]], random))
    return Activations(
        {name: np.nan_to_num(np.array(each, np.float32)).T for name, each in extremes.items()},
        {layer.node.name: moments.total() for layer, moments in sums},
        {layer.node.name: values[layer.node.output[0]].size * layer.filters.shape[1] for layer in layers},
    )


def _rectified_sums(graph: onnx.GraphProto, tensors: Sequence[str]) -> dict[str, str]:
    """Each x that is read only by relu(x + y), with its y. How far x lies below -y makes no difference."""
    reads = Counter(name for node in graph.node for name in node.input)
    rectified = {node.input[0] for node in graph.node if node.op_type == "Relu" and reads[node.input[0]] == 1}
    sums = (node.input for node in graph.node if node.op_type == "Add" and node.output[0] in rectified)
    return {x: y for pair in sums for x, y in (pair, pair[::-1]) if reads[x] == 1 and {x, y} <= set(tensors)}


def _floors(graph: onnx.GraphProto) -> dict[str, float]:
    """For each tensor that is read only by an activation, the value below which that gives about zero."""
    readers = defaultdict[str, list[onnx.NodeProto]](list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    floors = {}
    for name, (first, *others) in readers.items():
        is_swish = len(others) == 1 and others[0].op_type == "Mul" and first.output[0] in others[0].input
        if first.op_type in FLOORS and (is_swish or not others):
            floors[name] = FLOORS[first.op_type]
    return floors


class _Moments:
    """Rows are gathered first, since a product of few rows spends its time on memory."""

    def __init__(self) -> None:
        self._waiting: list[np.ndarray] = []
        self._total = np.zeros((), np.float32)

    def add(self, rows: np.ndarray) -> None:
        self._waiting.append(rows)
        if sum(each.shape[1] for each in self._waiting) >= ROWS_AT_ONCE:
            self.total()

    def total(self) -> np.ndarray:
        if self._waiting:
            rows = np.concatenate(self._waiting, 1)
            self._waiting = []
            self._total = self._total + rows.transpose(0, 2, 1) @ rows
        return self._total
