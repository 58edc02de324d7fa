"""INT8 for a transformer's linear layers. Attention, the norms and the residual stream stay in float.

A few channels of a transformer's activations are far larger than the rest, and would take all 256 steps.
SmoothQuant (Xiao et al., ICML 2023) moves part of each channel's scale into the weights that read it.
"""

import copy
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ...bundle import Form
from ...devices.backends.ort import open_session
from .activations import Layer
from .forms import LARGEST_STEP, layers_of, with_half_remainder
from .rounding import Feedback, rounded

LINEAR_SHARE = 0.8  # of the weights, in a transformer
ROWS = 4096  # tokens at most, for a layer's second moments
LOPSIDED = 0.7  # of a range on one side of zero, as after a GELU
OUTLYING = 7  # a channel's reach, beside the median channel's
HEADROOM = 1.1  # clipping the largest activations costs far more than coarser steps do

Steps = tuple[np.ndarray, np.ndarray]  # a layer's weights as whole steps, and each filter's scale


class _Input(NamedTuple):
    """A tensor that linear layers read, and what was learnt of it."""

    smoothing: np.ndarray  # each channel is divided by this
    steps: dict[Form, list[Steps]]  # for each of its layers


def is_transformer(model: onnx.ModelProto) -> bool:
    layers = layers_of(model.graph)
    linear = sum(layer.weights.size for layer in layers if layer.node.op_type == "MatMul")
    has_classes = any(output.name == "probs" for output in model.graph.output)
    attentions = sum(node.op_type == "Softmax" for node in model.graph.node) - has_classes
    return attentions > 0 and linear > LINEAR_SHARE * sum(layer.weights.size for layer in layers)


class TransformerQuantiser:
    """A layer is rounded when it is first met, so gears of one backbone share their INT8 weights.

    Give it the deepest gear first.
    """

    def __init__(self) -> None:
        self._inputs: dict[bytes, _Input] = {}  # by the weights that read each
        self._ranges: dict[tuple[bytes, tuple[int, ...]], np.ndarray] = {}  # by those and the pictures' size

    def quantise(self, gear: onnx.ModelProto, pictures: Sequence[np.ndarray]) -> dict[Form, onnx.ModelProto]:
        readers = defaultdict[str, list[Layer]](list)
        for layer in layers_of(gear.graph):
            if layer.node.op_type == "MatMul" and layer.weights.ndim == 2:
                readers[layer.node.input[0]].append(layer)
        keys = {
            name: hashlib.sha256(layers[0].weights.tobytes()).digest() for name, layers in readers.items()
        }
        size = pictures[0].shape
        new = [name for name in readers if (keys[name], size) not in self._ranges]
        for name, extremes, rows in _observed(gear, new, pictures):
            if keys[name] not in self._inputs:
                self._inputs[keys[name]] = _rounded_layers(
                    readers[name], extremes, rows, _is_norm(gear, name)
                )
            smoothed = HEADROOM * extremes / self._inputs[keys[name]].smoothing
            self._ranges[keys[name], size] = np.array([min(smoothed.min(), 0), max(smoothed.max(), 1e-6)])

        def in_form(form: Form) -> onnx.ModelProto:
            editor = _Editor(gear)
            for name, layers in readers.items():
                smoothing, steps = self._inputs[keys[name]]
                source, shift = editor.round_input(name, smoothing, self._ranges[keys[name], size], form)
                for layer, own in zip(layers, steps[form], strict=True):
                    editor.round_layer(layer.node.output[0], source, shift, *own)
            model = ir.from_proto(editor.model)
            model.graph.sort()
            RemoveUnusedNodesPass()(model)
            return ir.to_proto(model)

        return {"cpu": in_form("cpu"), "gpu": with_half_remainder(in_form("gpu"))}


def _observed(
    gear: onnx.ModelProto, tensors: list[str], pictures: Sequence[np.ndarray]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each tensor's least and greatest values by channel, and a sample of its tokens."""
    if not tensors:
        return
    opened = copy.deepcopy(gear)
    opened.graph.output.extend(map(helper.make_empty_tensor_value_info, tensors))
    session = open_session(opened.SerializeToString())
    draw = np.random.default_rng(0)
    extremes = defaultdict[str, list[np.ndarray]](list)
    samples = defaultdict[str, list[np.ndarray]](list)
    for picture in pictures:
        for name, value in zip(
            tensors, map(np.asarray, session.run(tensors, {"image": picture[None]})), strict=True
        ):
            rows = value.reshape(-1, value.shape[-1])
            extremes[name] += rows.min(0), rows.max(0)
            samples[name].append(draw.permutation(rows)[: ROWS // len(pictures) + 1].astype(np.float16))
    for name in tensors:
        ends = np.stack([np.min(extremes[name], 0), np.max(extremes[name], 0)])
        yield name, ends, np.concatenate(samples.pop(name)).astype(np.float32)


def _is_norm(gear: onnx.ModelProto, tensor: str) -> bool:
    """Whether a layer norm makes it for linear layers alone. Its own scale can then do the smoothing."""
    graph = gear.graph
    [maker] = (node for node in graph.node if tensor in node.output)
    constants = {each.name for each in graph.initializer}
    only_linear = all(node.op_type == "MatMul" for node in graph.node if tensor in node.input)
    return maker.op_type == "LayerNormalization" and constants.issuperset(maker.input[1:]) and only_linear


def _rounded_layers(layers: list[Layer], extremes: np.ndarray, rows: np.ndarray, is_norm: bool) -> _Input:
    """Elsewhere than after a norm, smoothing costs a pass over memory, so it needs an outlying channel."""
    reach = abs(extremes).max(0).clip(min=1e-4)
    smooths = is_norm or reach.max() > OUTLYING * np.median(reach)
    weights_reach = np.max([abs(layer.weights).max(1) for layer in layers], 0).clip(min=1e-4)
    smoothing = np.sqrt(reach / weights_reach) ** smooths
    feedback = Feedback.of(((rows / smoothing).T @ (rows / smoothing))[None])

    def in_steps(layer: Layer, largest: int) -> Steps:
        filters = layer.filters * smoothing
        scales = abs(filters).max(1).clip(min=1e-8) / largest
        return rounded(filters / scales[:, None], feedback, largest).T, scales

    return _Input(
        smoothing, {form: [in_steps(each, LARGEST_STEP[form]) for each in layers] for form in LARGEST_STEP}
    )


class _Editor:
    """Edits a copy of a gear. New nodes go at the end, so the graph must be sorted afterwards."""

    def __init__(self, gear: onnx.ModelProto) -> None:
        self.model = copy.deepcopy(gear)
        self._graph = self.model.graph
        self._constants = {tensor.name: tensor for tensor in self._graph.initializer}
        self._makers = {name: node for node in self._graph.node for name in node.output}
        reads = Counter(name for node in self._graph.node for name in node.input)
        self._only_reader = {
            name: node for node in self._graph.node for name in node.input if reads[name] == 1
        }

    def round_input(
        self, name: str, smoothing: np.ndarray, ends: np.ndarray, form: Form
    ) -> tuple[str, float]:
        """Returns the rounded tensor, and what was taken from it.

        TensorRT takes only steps that are centred on zero, so for it a lopsided range is shifted there.
        """
        source = name
        if (smoothing != 1).any() and _is_norm(self.model, name):
            for at in range(1, len(self._makers[name].input)):
                self._scale(self._makers[name], at, 1 / smoothing)
        elif (smoothing != 1).any():
            factors = self._constant(f"{name}/smoothing", (1 / smoothing).astype(np.float32))
            source = self._node("Mul", [source, factors], f"{name}/smoothed")
        shift = float(ends.mean()) if form == "gpu" and abs(ends).max() > LOPSIDED * np.ptp(ends) else 0
        if shift:
            source = self._node(
                "Sub", [source, self._constant(f"{name}/shift", np.float32(shift))], f"{name}/shifted"
            )
        step = np.ptp(ends) / 255 if form == "cpu" else abs(ends - shift).max() / 127
        zero = np.uint8(round(-ends[0] / step)) if form == "cpu" else np.int8(0)
        steps = [self._constant(f"{name}/step", np.float32(step)), self._constant(f"{name}/zero", zero)]
        whole = self._node("QuantizeLinear", [source, *steps], f"{name}/whole")
        return self._node("DequantizeLinear", [whole, *steps], f"{name}/rounded"), shift

    def round_layer(
        self, output: str, source: str, shift: float, steps: np.ndarray, scales: np.ndarray
    ) -> None:
        factors = self._take_layer_scale(output, len(scales))
        inputs = [
            self._constant(f"{output}/steps", steps * np.sign(factors).astype(np.int8)),
            self._constant(f"{output}/scales", (scales * abs(factors)).clip(min=1e-20).astype(np.float32)),
            self._constant(f"{output}/zeros", np.zeros(len(scales), np.int8)),
        ]
        layer = self._makers[output]
        layer.input[:] = source, self._node("DequantizeLinear", inputs, f"{output}/weights", axis=1)
        if shift:
            layer.output[0] = f"{output}/product"
            taken = (shift * steps.sum(0) * scales * factors).astype(np.float32)
            self._node("Add", [layer.output[0], self._constant(f"{output}/taken", taken)], output)

    def _take_layer_scale(self, product: str, width: int) -> np.ndarray:
        """The factors that follow a layer and its bias, as in DINOv2, which its scales can hold instead."""
        add = self._only_reader.get(product)
        mul = self._only_reader.get(add.output[0]) if add and add.op_type == "Add" else None
        if not (
            add and mul and mul.op_type == "Mul" and self._constants.keys() >= {add.input[1], mul.input[1]}
        ):
            return np.ones(width)
        factors = numpy_helper.to_array(self._constants[mul.input[1]])
        if factors.shape != (width,):
            return np.ones(width)
        self._scale(add, 1, factors)
        mul.op_type = "Identity"
        del mul.input[1]
        return factors

    def _scale(self, node: onnx.NodeProto, at: int, factors: np.ndarray) -> None:
        """In a copy, since other nodes may read the same constant."""
        scaled = numpy_helper.to_array(self._constants[node.input[at]]) * factors
        node.input[at] = self._constant(f"{node.output[0]}/scaled_{at}", scaled.astype(np.float32))

    def _constant(self, name: str, value: np.ndarray | np.generic) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _node(self, op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self._graph.node.append(helper.make_node(op_type, inputs, [output], output, **attributes))
        return output
