"""The CPU's INT8 graph with its first convolution on runs of four pixels.

ONNX Runtime's fast INT8 kernel needs a multiple of four input channels, and an image has three. Four pixels
side by side are the same bytes as one of twelve channels, and the outputs for them are the same bytes too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import GraphBuilder

RUN = 4
RGB_STEM = "Cast Transpose Gather Sub Mul QuantizeLinear DequantizeLinear Conv QuantizeLinear"


def with_fast_stem(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The same integers come out. A graph that starts any other way is returned as it is."""
    model = ir.from_proto(proto)
    image = model.graph.inputs[0]
    nodes = _only_path(image, len(RGB_STEM.split()))
    if " ".join(node.op_type for node in nodes) != RGB_STEM:
        return proto
    cast, _, _, centre, scale, quantise, dequantise, conv, requantise = nodes
    _, height, width, _ = (side if isinstance(side, int) else 0 for side in image.shape or ())
    weights, *bias = (value.producer() for value in conv.inputs[1:] if value)
    assert weights
    kernel = _array(weights.inputs[0])
    attributes = conv.attributes
    down, across = attributes.get_ints("strides", (1, 1))
    top, left, bottom, right = attributes.get_ints("pads", (0, 0, 0, 0))
    filters, channels, tall, wide = kernel.shape
    is_plain = attributes.get_string("auto_pad", "NOTSET") == "NOTSET" and channels == 3
    is_plain = is_plain and {*attributes.get_ints("dilations", [1])} == {1}
    divides_evenly = not width % RUN and (width + left + right - wide) // across + 1 == width // across
    if not (is_plain and divides_evenly and across in (2, 4)):
        return proto

    builder = GraphBuilder(model.graph)
    builder.push_module("stem")
    op = builder.op
    outputs_each = RUN // across

    def constant(name: str, values: np.ndarray) -> ir.Value:
        return op.initializer(ir.tensor(np.ascontiguousarray(values)), name)

    def reshaped(value: ir.Value, name: str, *shape: int) -> ir.Value:
        return op.Reshape(value, constant(name, np.array([-1, *shape], np.int64)))

    def moved(value: ir.Value, made_by: ir.Node, *moves: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Each move gets Q/DQ of its own. Backends drop those, but OpenVINO needs them to stay in INT8."""
        for move in moves:
            steps = made_by.inputs[1:]
            value = op.QuantizeLinear(move(op.DequantizeLinear(value, *steps)), *steps)
        return value

    to_planes, to_pixels = (partial(op.Transpose, perm=order) for order in ([0, 3, 1, 2], [0, 2, 3, 1]))

    # Whole rows, because broadcasting along three channels is slow. The kernel takes BGR instead.
    mean, factor = (np.tile(_array(node.inputs[1]).ravel()[::-1], width) for node in (centre, scale))
    rows = op.Mul(
        op.Sub(reshaped(cast.outputs[0], "rows", width * 3), constant("mean", mean)),
        constant("scale", factor),
    )
    whole = op.QuantizeLinear(rows, *quantise.inputs[1:])
    runs = moved(whole, quantise, lambda x: reshaped(x, "runs", height, width // RUN, RUN * 3), to_planes)
    dequantise.replace_input_with(0, runs)

    for node in filter(None, (weights, *bias)):  # each filter, with its scale, once for each output of a run
        for at, value in enumerate(node.inputs):
            if value and _array(value).size == filters:
                tiled = np.tile(_array(value).ravel(), outputs_each)
                node.replace_input_with(at, constant(f"{value.name}/tiled", tiled))
    kernel, before = _on_runs(kernel[:, ::-1], left, across)
    weights.replace_input_with(0, constant("kernel", kernel))
    pads = top, before, bottom, kernel.shape[3] - 1 - before
    for name, values in {"strides": (down, 1), "pads": pads, "kernel_shape": kernel.shape[2:]}.items():
        attributes[name] = ir.AttrInt64s(name, values)

    result = requantise.outputs[0]
    readers = result.uses()
    shape = ((height + top + bottom - tall) // down + 1, width // across, filters)
    planes = moved(result, requantise, to_pixels, lambda x: reshaped(x, "pixels", *shape), to_planes)
    for reader, at in readers:
        reader.replace_input_with(at, planes)
    model.graph.sort()
    return ir.to_proto(model)


def _on_runs(kernel: np.ndarray, left: int, stride: int) -> tuple[np.ndarray, int]:
    """A shifted copy of the kernel for each output of a run, and how many runs it reaches to the left."""
    filters, _, tall, wide = kernel.shape
    before = -(-left // RUN)
    starts = [before * RUN - left + shift for shift in range(0, RUN, stride)]
    runs = max(-(-(starts[-1] + wide) // RUN), before + 1)
    copies = [np.pad(kernel, [(0, 0)] * 3 + [(start, runs * RUN - start - wide)]) for start in starts]
    split = np.concatenate(copies).reshape(-1, 3, tall, runs, RUN)
    return split.transpose(0, 4, 1, 2, 3).reshape(filters * len(starts), RUN * 3, tall, runs), before


def _only_path(value: ir.Value, most: int) -> list[ir.Node]:
    """The steps after a value, as far as nothing else reads their results."""
    nodes: list[ir.Node] = []
    while len(value.consumers()) == 1 and len(nodes) < most:
        nodes.append(value.consumers()[0])
        value = nodes[-1].outputs[0]
    return nodes


def _array(value: ir.Value | None) -> np.ndarray:
    assert value and value.const_value is not None
    return value.const_value.numpy()
