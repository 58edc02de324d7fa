"""A network's graph made into a gear: a uint8 frame in, probabilities and features out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import GraphBuilder

from ...devices.framing import Size
from ..pooling import Pooling
from .builder import BATCH, FLOAT, Op, constant, finish, set_outputs
from .measures import PRODUCTS, count_macs, shapes_for_one_image

RESHAPES = ("Identity", "Flatten", "Reshape", "Squeeze")


class Head(NamedTuple):
    """A linear classifier: logits = weight @ features + bias."""

    weight: np.ndarray  # [classes, features]
    bias: np.ndarray


class NetworkGraph:
    """A graph from normalised RGB [N, 3, H, W] to scores [N, K]."""

    def __init__(self, model: ir.Model, size: Size) -> None:
        self._model, self._size = model, size
        shapes = shapes_for_one_image(model, size)
        scores = model.graph.outputs[0]
        self.outputs = math.prod(shapes[scores])
        self.classes = max(self.outputs, 2)
        self._logits = _before(scores, "Softmax" if self.outputs > 1 else "Sigmoid")
        self.gives_probabilities = self._logits is not scores
        layer, biases = _last_linear(_before(self._logits, "LogSoftmax"))
        self._features = (layer and layer.inputs[0]) or self._logits
        self.width = math.prod(shapes[self._features])
        self.head = _head(layer, biases, self.outputs, self.width) if layer else None
        self.macs = count_macs(model.graph, shapes)

    def into_gear(
        self, mean: Sequence[float], std: Sequence[float], width: int, pooling: Pooling | None
    ) -> onnx.ModelProto:
        """Features are padded to `width`, so that all of a bundle's gears fill one buffer."""
        builder = feed_from_bytes(self._model.graph, "image", self._size, mean, std)
        op = builder.op
        logits = op.Flatten(self._logits)
        if self.outputs == 1:  # softmax over (0, x) is the sigmoid
            logits = op.Pad(logits, [0, 1, 0, 0])
        features = op.Flatten(self._features)
        if width > self.width:
            features = op.Pad(features, [0, 0, 0, width - self.width])
        shapes = {
            "probs": [BATCH, len(pooling.labels) if pooling else self.classes],
            "features": [BATCH, width],
        }
        set_outputs(builder, [probabilities(op, logits, pooling), features], shapes)
        return finish(self._model)


def probabilities(op: Op, logits: ir.Value, pooling: Pooling | None) -> ir.Value:
    """Pooled classes get the sum of their members' probabilities, among the classes that are kept."""
    if pooling is None:
        return op.Softmax(logits, axis=1)
    kept = op.Softmax(op.Gather(logits, list(pooling.owners), axis=1), axis=1)
    return op.MatMul(kept, constant(op, "pooling", pooling.matrix()))


def feed_from_bytes(
    graph: ir.Graph, name: str, size: Size, mean: Sequence[float], std: Sequence[float]
) -> GraphBuilder:
    """Replace a graph's normalised RGB input with BGR uint8 [N, H, W, 3]. Returns a builder to go on with."""
    builder = GraphBuilder(graph)
    builder.push_module("gearshift")  # keeps our names apart from the network's
    pixels = graph.inputs.pop()
    image = builder.input(name, ir.DataType.UINT8, [BATCH, *size, 3])
    pixels.replace_all_uses_with(_normalise(builder.op, image, mean, std))
    return builder


def _normalise(op: Op, image: ir.Value, mean: Sequence[float], std: Sequence[float]) -> ir.Value:
    def per_channel(name: str, values: np.ndarray) -> ir.Value:
        return constant(op, name, values.reshape(1, 3, 1, 1))

    # The cast comes first: TensorRT does nothing else with uint8.
    bgr = op.Transpose(op.Cast(image, to=FLOAT), perm=[0, 3, 1, 2])
    centred = op.Sub(op.Gather(bgr, [2, 1, 0], axis=1), per_channel("mean", 255 * np.array(mean)))
    return op.Mul(centred, per_channel("scale", 1 / (255 * np.array(std))))


def _producer(value: ir.Value) -> ir.Node | None:
    """The node that computed a value, looking past changes of shape."""
    node = value.producer()
    while node and node.op_type in RESHAPES and node.inputs[0]:
        node = node.inputs[0].producer()
    return node


def _before(value: ir.Value, op_type: str) -> ir.Value:
    """What `value` was before this op, or `value` itself where another op made it."""
    node = _producer(value)
    return node.inputs[0] or value if node and node.op_type == op_type else value


def _last_linear(logits: ir.Value) -> tuple[ir.Node | None, list[ir.Value]]:
    """The layer that makes the logits, if it is linear, and what is added to its product."""
    node, biases = _producer(logits), []
    if node and node.op_type == "Add":
        biases = [value for value in node.inputs if value and value.is_initializer()]
        computed = [value for value in node.inputs if value and value not in biases]
        node = _producer(computed[0]) if len(computed) == 1 else None
    if node and node.op_type in PRODUCTS:
        return node, [*biases, *filter(None, node.inputs[2:])]
    return None, []


def _head(layer: ir.Node, biases: list[ir.Value], outputs: int, width: int) -> Head | None:
    tensors = [value and value.const_value for value in (layer.inputs[1], *biases)]
    if not all(tensor is not None for tensor in tensors):
        return None
    weight, *added = (tensor.numpy() for tensor in tensors if tensor is not None)
    if layer.op_type != "Conv" and not layer.attributes.get_int("transB", 0):
        weight = weight.T
    if weight.size != outputs * width:
        return None
    head = Head(weight.reshape(outputs, width), sum((bias.ravel() for bias in added), np.zeros(outputs)))
    return head if outputs > 1 else Head(np.pad(head.weight, [(1, 0), (0, 0)]), np.pad(head.bias, (1, 0)))
