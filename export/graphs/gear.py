"""A network's graph made into a gear: a uint8 frame in, probabilities and features out."""

import math

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import GraphBuilder

from ...bundle import Size
from ...calibration.card import Card
from ...calibration.heads import Head
from ...core import GearshiftError
from ..pooling import Pooling
from .builder import BATCH, FLOAT, Op, constant, extend, finish, made_by, origin, set_outputs
from .fusions import batch_heads, order_gelus
from .measures import PRODUCTS, count_macs, shapes_for_one_image
from .parser_rules import suit_tensorrt

RESHAPES = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
SQUASHES = ("Softmax", "Sigmoid", "HardSigmoid", "QLinearSoftmax", "QLinearSigmoid")
# What models do to probabilities that leaves them probabilities: rounding, clamping, scaling and averaging.
MILD = (
    *RESHAPES,
    "QuantizeLinear",
    "DequantizeLinear",
    "Cast",
    "Round",
    "Clip",
    "Add",
    "Mul",
    "Div",
    "ReduceMean",
    "Concat",
)
TINY = 1e-30


class NetworkGraph:
    """A graph from normalised RGB [N, 3, H, W] to scores [N, K]."""

    def __init__(self, model: ir.Model, size: Size, samples: np.ndarray) -> None:
        """`samples`, its scores for a few photos, reveal a model that gives probabilities with no Softmax."""
        self._model = model
        self._size = size
        suit_tensorrt(model, size)
        order_gelus(model.graph)
        shapes = shapes_for_one_image(model, size)
        scores = model.graph.outputs[0]
        self._outputs = math.prod(shapes[scores])
        self._classes = max(self._outputs, 2)
        self._logits = _before(scores, "Softmax" if self._outputs > 1 else "Sigmoid")
        unsquashed = _before(self._logits, "Sigmoid")
        sum_to_one = self._outputs > 1 and np.allclose(samples.sum(1), 1, atol=0.02)
        in_range = samples.min() >= 0 and (self._outputs > 1 or samples.max() <= 1)
        is_a_score = self._outputs == 1 and not _last_linear(scores)[0]  # as anomaly models give
        self._needs_log = (
            self._logits is scores and in_range and (sum_to_one or is_a_score or _squashed(scores))
        )
        self.gives_probabilities = self._needs_log or self._logits is not scores
        self.rescaled = self._needs_log and self._outputs > 1 and not sum_to_one
        layer, biases = _last_linear(_before(unsquashed, "LogSoftmax"))
        self._features = (layer and layer.inputs[0]) or self._logits
        self.width = math.prod(shapes[self._features])
        is_plain = unsquashed is self._logits
        self.head = _head(layer, biases, self._outputs, self.width) if layer and is_plain else None
        self.macs = count_macs(model.graph, shapes)
        batch_heads(model.graph, shapes)

    def as_probabilities(self, scores: np.ndarray, pooling: Pooling | None) -> np.ndarray:
        """What the gear should make of the original's scores."""
        probs = class_probabilities(scores, self.gives_probabilities)
        probs = pooling.summed(probs) if pooling else probs
        return probs / probs.sum(1, keepdims=True)

    def into_gear(self, card: Card, width: int, pooling: Pooling | None) -> onnx.ModelProto:
        """Features are padded to `width`, so that all of a bundle's gears fill one buffer."""
        builder = feed_from_bytes(self._model.graph, "image", self._size, card)
        op = builder.op
        probs = self._probs(op, pooling)
        features = op.Reshape(self._features, [-1, self.width])
        if width > self.width:
            features = op.Pad(features, [0, 0, 0, width - self.width])
        batch = _batch_of(self._model.graph)
        classes = len(pooling.labels) if pooling else self._classes
        set_outputs(builder, [probs, features], {"probs": [batch, classes], "features": [batch, width]})
        return finish(self._model)

    def _probs(self, op: Op, pooling: Pooling | None) -> ir.Value:
        logits = op.Reshape(self._logits, [-1, self._outputs])
        if self._outputs == 1:  # softmax over (0, x) is the sigmoid
            other = op.Sub(1.0, logits) if self._needs_log else op.Sub(logits, logits)
            logits = op.Concat(other, logits, axis=1)
        return probabilities(op, op.Log(op.Max(logits, TINY)) if self._needs_log else logits, pooling)


class MultiLabelGraph(NetworkGraph):
    """Each label has a probability of its own. A pooled one has its likeliest member's."""

    def __init__(self, model: ir.Model, size: Size, samples: np.ndarray) -> None:
        super().__init__(model, size, samples)
        self._scores = model.graph.outputs[0]
        self._classes = self._outputs
        if ends_in(self._scores, "Softmax") or ends_in(self._scores, "LogSoftmax"):
            raise GearshiftError("The model ends in a softmax, so it picks one class. Drop --multi-label.")
        self.gives_probabilities = _squashed(self._scores)
        self.rescaled = False
        self.head = None

    def as_probabilities(self, scores: np.ndarray, pooling: Pooling | None) -> np.ndarray:
        probs = scores if self.gives_probabilities else (1 + np.tanh(scores / 2)) / 2
        return (probs[:, list(pooling.owners), None] * pooling.matrix()).max(1) if pooling else probs

    def _probs(self, op: Op, pooling: Pooling | None) -> ir.Value:
        scores = op.Reshape(self._scores, [-1, self._outputs])
        probs = scores if self.gives_probabilities else op.Sigmoid(scores)
        if pooling is None:
            return probs
        kept = op.Unsqueeze(op.Gather(probs, list(pooling.owners), axis=1), [2])
        return op.ReduceMax(op.Mul(kept, constant(op, "pooling", pooling.matrix())), [1], keepdims=0)


def class_probabilities(scores: np.ndarray, are_probabilities: bool) -> np.ndarray:
    """Rows that sum to one. A single output is the second of two classes."""
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if are_probabilities else 0 * scores, scores])
    odds = scores if are_probabilities else np.exp(scores - scores.max(1, keepdims=True))
    odds = odds.clip(min=TINY)
    return odds / odds.sum(1, keepdims=True)


def ends_in(value: ir.Value, op_type: str) -> bool:
    return _before(value, op_type) is not value


def probabilities(op: Op, logits: ir.Value, pooling: Pooling | None) -> ir.Value:
    """Pooled classes get the sum of their members' probabilities, among the classes that are kept."""
    if pooling is None:
        return op.Softmax(logits, axis=1)
    kept = op.Softmax(op.Gather(logits, list(pooling.owners), axis=1), axis=1)
    return op.MatMul(kept, constant(op, "pooling", pooling.matrix()))


def feed_from_bytes(graph: ir.Graph, name: str, size: Size, card: Card) -> GraphBuilder:
    """Replace a graph's normalised input with BGR uint8 [N, H, W, 3]. Returns a builder to go on with."""
    builder = extend(graph, "gearshift")
    batch = _batch_of(graph)
    pixels = graph.inputs.pop()
    image = builder.input(name, ir.DataType.UINT8, [batch, *size, 3])
    pixels.replace_all_uses_with(_normalise(builder.op, image, card))
    return builder


def _batch_of(graph: ir.Graph) -> int | str:
    shape = graph.inputs[0].shape
    return 1 if shape and shape[0] == 1 else BATCH


def _normalise(op: Op, image: ir.Value, card: Card) -> ir.Value:
    def per_channel(name: str, values: np.ndarray) -> ir.Value:
        return constant(op, name, values[:: -1 if card.bgr else 1].reshape(1, 3, 1, 1))

    # The cast comes first: TensorRT does nothing else with uint8.
    planes = op.Transpose(op.Cast(image, to=FLOAT), perm=[0, 3, 1, 2])
    planes = planes if card.bgr else op.Gather(planes, [2, 1, 0], axis=1)
    if card.bgr and not any(card.mean) and np.allclose(card.std, 1 / 255):  # it takes the bytes as they are
        return planes
    centred = op.Sub(planes, per_channel("mean", 255 * np.array(card.mean)))
    return op.Mul(centred, per_channel("scale", 1 / (255 * np.array(card.std))))


def _before(value: ir.Value, op_type: str) -> ir.Value:
    """What `value` was before this op, or `value` itself where another op made it."""
    node = made_by(origin(value, RESHAPES), op_type)
    return (node and node.inputs[0]) or value


def _squashed(value: ir.Value, depth: int = 8) -> bool:
    """Whether every way back from a value soon meets a softmax, a sigmoid, or a clip to 0..1."""
    if made_by(value, *SQUASHES) or _is_clipped_to_unit(value):
        return True
    node = made_by(value, *MILD)
    if not node or not depth:
        return False
    inputs = node.inputs[:1] if node.op_type in RESHAPES else node.inputs
    computed = [each for each in inputs if each and ir.convenience.get_const_tensor(each) is None]
    return bool(computed) and all(_squashed(each, depth - 1) for each in computed)


def _is_clipped_to_unit(value: ir.Value) -> bool:
    clip = made_by(value, "Clip")
    ends = [each and ir.convenience.get_const_tensor(each) for each in clip.inputs[1:]] if clip else []
    known = [end.numpy().item() for end in ends if end is not None]
    return len(known) == 2 and 0 <= known[0] < known[1] <= 1


def _last_linear(logits: ir.Value) -> tuple[ir.Node | None, list[ir.Value]]:
    """The layer that makes the logits, if it is linear, and what is added to its product."""
    node = origin(logits, RESHAPES).producer()
    biases = []
    if node and node.op_type == "Add":
        biases = [value for value in node.inputs if value and value.is_initializer()]
        computed = [value for value in node.inputs if value and value not in biases]
        node = origin(computed[0], RESHAPES).producer() if len(computed) == 1 else None
    if node and node.op_type in PRODUCTS and node.inputs[0] and not node.inputs[0].is_initializer():
        return node, [*biases, *filter(None, node.inputs[2:])]
    return None, []


def _head(layer: ir.Node, biases: list[ir.Value], outputs: int, width: int) -> Head | None:
    tensors = [value and value.const_value for value in (layer.inputs[1], *biases)]
    if any(tensor is None for tensor in tensors):
        return None
    weight, *added = (tensor.numpy() for tensor in tensors if tensor is not None)
    if layer.op_type != "Conv" and not layer.attributes.get_int("transB", 0):
        weight = weight.T
    if weight.size != outputs * width:
        return None
    head = Head(weight.reshape(outputs, width), sum((bias.ravel() for bias in added), np.zeros(outputs)))
    return head if outputs > 1 else Head(np.pad(head.weight, [(1, 0), (0, 0)]), np.pad(head.bias, (1, 0)))
