"""A gear in half precision, with what could overflow left in FP32."""

import warnings
from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass
from onnxruntime.transformers import float16

# Sums of squares pass 65504 easily, and their epsilons round to zero.
SENSITIVE = (
    *("LayerNormalization", "InstanceNormalization", "GroupNormalization", "LpNormalization"),
    *("Softmax", "LogSoftmax", "Exp", "Log", "Pow", "Sqrt", "Reciprocal"),
    *("ReduceMean", "ReduceSum", "ReduceL2", "ReduceSumSquare"),
)
OUR_NODES = "gearshift/"  # normalising the image, and the probabilities


def halve(gear: onnx.ModelProto, but: Collection[str] = ()) -> onnx.ModelProto:
    """`but` names more nodes to leave in FP32."""
    model = ir.from_proto(gear)
    for node in list(model.graph):
        if node.op_type == "BatchNormalization":
            _as_scale_and_shift(model.graph, node)
    shapes = [output.shape for output in model.graph.outputs]
    kept = _kept_in_float(model.graph)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        proto = float16.convert_float_to_float16(
            ir.to_proto(model), keep_io_types=True, node_block_list=[*but, *(node.name for node in kept)]
        )
    model = ir.from_proto(proto)
    _skip_round_trips(model.graph)
    IdentityEliminationPass()(model)
    for output, shape in zip(model.graph.outputs, shapes, strict=True):
        output.shape = shape
    return ir.to_proto(model)


def _as_scale_and_shift(graph: ir.Graph, norm: ir.Node) -> None:
    """A variance may not fit in FP16, but the scale does. The convolution's weights stay shareable."""
    x, *parameters = norm.inputs
    constants = [value.const_value.numpy() for value in parameters if value and value.const_value]
    producer = x.producer() if x else None
    if len(constants) < 4 or not producer or producer.op_type != "Conv":
        return
    weight, bias, mean, variance = constants
    scale = weight / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    spatial = [1] * len(producer.attributes.get_ints("strides", (1, 1)))
    nodes = []
    for op_type, constant in (("Mul", scale), ("Add", bias - mean * scale)):
        name = f"{norm.name}/{op_type}"
        tensor = ir.tensor(constant.astype(np.float32).reshape(1, -1, *spatial), name=f"{name}/constant")
        value = ir.val(tensor.name or "", tensor.dtype, tensor.numpy().shape, const_value=tensor)
        graph.register_initializer(value)
        nodes.append(ir.node(op_type, [x, value], name=name))
        x = nodes[-1].outputs[0]
        x.name = f"{name}/output"
    ir.convenience.replace_nodes_and_values(graph, norm, [norm], nodes, norm.outputs, nodes[-1].outputs)


def _kept_in_float(graph: ir.Graph) -> list[ir.Node]:
    def sensitive(node: ir.Node) -> bool:
        squares = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
        # TensorRT 10.3 makes a Gemm's factors FP32 constants, which an FP16 Gemm cannot take.
        factors = (node.attributes.get_float(key, 1) for key in ("alpha", "beta"))
        scaled = node.op_type == "Gemm" and set(factors) != {1}
        return squares or scaled or node.op_type in SENSITIVE or (node.name or "").startswith(OUR_NODES)

    def between_sensitive(node: ir.Node) -> bool:  # such as adding an epsilon
        neighbours = [*node.predecessors(), *node.successors()]
        return node.op_type in ("Add", "Mul", "Div", "Clip", "Max") and all(map(sensitive, neighbours))

    return [node for node in graph if sensitive(node) or between_sensitive(node)]


def _skip_round_trips(graph: ir.Graph) -> None:
    """The converter casts down and up again between two FP32 nodes, which would overflow after all."""

    def casts_to(node: ir.Node | None, dtype: ir.DataType) -> bool:
        return node is not None and node.op_type == "Cast" and node.attributes.get_int("to") == dtype

    for node in graph:
        source = node.inputs[0] if casts_to(node, ir.DataType.FLOAT) else None
        if source:
            down = source.producer()
            if down and casts_to(down, ir.DataType.FLOAT16) and down.inputs[0]:
                source = down.inputs[0]
                node.replace_input_with(0, source)
            if source.is_initializer() and source.const_value:
                source.dtype = source.const_value.dtype  # the converter mislabels constants that it keeps
            if source.dtype == ir.DataType.FLOAT:
                node.op_type = "Identity"
                node.attributes.clear()
