"""A graph's shapes and work for one image."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx import helper

from ...bundle import Size
from ...devices.backends.ort import open_session

PRODUCTS = ("Conv", "Gemm", "MatMul")  # what MACs count, attention included
Shapes = dict[ir.Value, list[int]]


def count_macs(graph: ir.Graph, shapes: Shapes) -> int:
    return sum(_macs(node, shapes) for node in graph if node.op_type in PRODUCTS)


def _macs(node: ir.Node, shapes: Shapes) -> int:
    data, weight = (shapes[value] for value in node.inputs[:2] if value)
    depth = math.prod(weight[1:]) if node.op_type == "Conv" else data[-1]
    return math.prod(shapes[node.outputs[0]]) * depth


def shapes_for_one_image(model: ir.Model, size: Size) -> Shapes:
    """Found by running the graph, since shape inference loses track inside attention."""
    graph = model.graph
    products = [node for node in graph if node.op_type in PRODUCTS]
    activations = [node.inputs[0] for node in graph if node.op_type in ("Softmax", "Sigmoid")]
    operands = [value for node in products for value in (*node.inputs[:2], node.outputs[0])]
    values = [value for value in dict.fromkeys([*graph.outputs, *operands, *activations]) if value]
    shapes = values_for_one_image(model, size, values, "Shape")
    return {value: shape.tolist() for value, shape in shapes.items()}


def values_for_one_image(
    model: ir.Model, size: Size, values: Sequence[ir.Value], op_type: str = "Identity"
) -> dict[ir.Value, np.ndarray]:
    """What an op makes of each of `values`, for a blank image."""
    probe = ir.to_proto(model)
    del probe.graph.output[:]
    for index, value in enumerate(values):
        probe.graph.node.append(helper.make_node(op_type, [value.name or ""], [f"probed/{index}"]))
        probe.graph.output.append(helper.make_empty_tensor_value_info(f"probed/{index}"))
    feed = {probe.graph.input[0].name: np.zeros((1, 3, *size), np.float32)}
    found = open_session(probe.SerializeToString()).run(None, feed)
    return dict(zip(values, map(np.asarray, found), strict=True))
