"""A quantised graph as the float graph that it stands for, which `calibrate` can quantise for each device."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..graphs.builder import FLOAT, made_by, origin

QUANTISE = "QuantizeLinear"
DEQUANTISE = "DequantizeLinear"
MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MaxPool")
KEEPS_SIGN = (*MOVES, "AveragePool", "GlobalAveragePool", "ReduceMean", "Pad")
NEVER_NEGATIVE = ("Relu", "Clip", "Softmax", "Sigmoid", "HardSigmoid")

Span = tuple[float, float]


def can_dequantise(proto: onnx.ModelProto) -> bool:
    """A graph whose ops compute on integers themselves cannot be turned back."""
    ops = {node.op_type for node in proto.graph.node}
    on_integers = any(op.startswith(("QLinear", "QGemm", "DynamicQ")) or "Integer" in op for op in ops)
    return bool(ops & {QUANTISE, DEQUANTISE}) and not on_integers


def dequantised(model: ir.Model, keep_bytes: bool) -> tuple[onnx.ModelProto, Span | None]:
    """The float graph and its input's range. With `keep_bytes`, a uint8 input still takes raw pixels."""
    graph = model.graph
    span = None
    image = graph.inputs[0]
    takes_pixels = keep_bytes and image.dtype == ir.DataType.UINT8
    for value in graph.outputs:
        if made_by(origin(value, MOVES), QUANTISE):
            value.dtype = FLOAT
    for node in [node for node in graph if node.op_type in (QUANTISE, DEQUANTISE)]:
        result = node.inputs[0]
        scale, zero = _steps(node)
        assert result
        from_image = origin(result, MOVES) is image
        if (values := _known(result)) is not None:
            result = _constant(node, "value", _computed(node, values, scale, zero))
        elif from_image and takes_pixels:
            result = _insert(node, "Cast", result, to=FLOAT)
            result = _insert(node, "Sub", result, _constant(node, "zero", zero.astype(np.float32)))
            result = _insert(node, "Mul", result, _constant(node, "scale", scale))
        elif from_image:
            span = span or _span(scale, zero)
            image.dtype = FLOAT
        elif node.op_type == QUANTISE and not _span(scale, zero)[0] and _may_be_negative(result):
            # Quantisers leave a Relu or Relu6 out where the range does its work.
            ends = zip(("low", "high"), np.array(_span(scale, zero), np.float32), strict=True)
            result = _insert(node, "Clip", result, *(_constant(node, *end) for end in ends))
        _bypass(node, result)
    for value in (value for node in graph for value in node.outputs if not value.is_graph_output()):
        value.shape = value.type = None
    RemoveUnusedNodesPass()(model)
    return ir.to_proto(model), span


def _steps(node: ir.Node) -> tuple[np.ndarray, np.ndarray]:
    scale, zero = (value and _known(value) for value in (*node.inputs, None)[1:3])
    if scale is None:
        raise ValueError("its quantisation steps are not constants")
    return scale, np.zeros((), np.uint8) if zero is None else zero


def _span(scale: np.ndarray, zero: np.ndarray) -> Span:
    limits = np.iinfo(zero.dtype)
    low, high = (float(np.max((end - zero.astype(float)) * scale)) for end in (limits.min, limits.max))
    return low, high


def _known(value: ir.Value) -> np.ndarray | None:
    """A constant, also behind the transposes and reshapes that converters put on weights."""
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return tensor.numpy()
    node = made_by(value, "Transpose", "Reshape")
    if not node:
        return None
    known = [each and _known(each) for each in node.inputs]
    if known[0] is None or known[-1] is None:
        return None
    if node.op_type == "Reshape":
        return known[0].reshape(known[-1])
    return known[0].transpose(node.attributes.get_ints("perm"))


def _computed(node: ir.Node, values: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
    shape = [1] * values.ndim
    if scale.size > 1:
        shape[node.attributes.get_int("axis", 1)] = -1
    scale = scale.reshape(shape)
    offset = zero.astype(np.float32).reshape(shape)
    if node.op_type == DEQUANTISE:
        return (values.astype(np.float32) - offset) * scale
    return (np.round(values / scale) + offset).clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)


def _may_be_negative(value: ir.Value) -> bool:
    node = origin(value, KEEPS_SIGN).producer()
    return bool(node and node.op_type not in NEVER_NEGATIVE)


def _constant(node: ir.Node, name: str, values: np.ndarray) -> ir.Value:
    assert node.graph
    value = ir.val(f"{node.outputs[0].name}/{name}", const_value=ir.tensor(np.array(values, order="C")))
    node.graph.register_initializer(value)
    return value


def _insert(before: ir.Node, op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
    before.prepend(node := ir.node(op_type, inputs, attributes))
    node.outputs[0].name = f"{before.outputs[0].name}/{op_type}"
    return node.outputs[0]


def _bypass(node: ir.Node, result: ir.Value) -> None:
    if node.outputs[0].is_graph_output():  # which keeps its name
        node.op_type = "Identity"
        node.domain = ""
        node.attributes.clear()
        node.resize_inputs(1)
        node.replace_input_with(0, result)
    else:
        node.outputs[0].replace_all_uses_with(result)
