"""Where Q/DQ nodes go in each form of an INT8 gear."""

import copy
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper
from onnxruntime import quantization as ortq
from onnxruntime.quantization.calibrate import TensorsData

from ...bundle import Form
from ..fp16 import OUR_NODES, halve
from .activations import Layer

WEIGHTED = ("Conv", "Gemm", "MatMul")
QDQ = ("QuantizeLinear", "DequantizeLinear")
# These stay in INT8 between convolutions, which saves converting there and back.
BETWEEN = ("Add", "Clip", "MaxPool", "Relu")
# Without VNNI, x86 sums byte products in 16 bits, which 8-bit weights would overflow.
LARGEST_STEP: dict[Form, int] = {"cpu": 64, "gpu": 127}

Ranges = Mapping[str, np.ndarray]  # by tensor: the least and greatest value to keep


def layers_of(graph: onnx.GraphProto) -> list[Layer]:
    """Every layer but the classifier, which stays in float."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    return [
        Layer(node, numpy_helper.to_array(constants[node.input[1]]))
        for node in graph.node
        if node.op_type in WEIGHTED and node.input[1] in constants and not node.name.startswith(OUR_NODES)
    ][:-1]


def int8_nodes(graph: onnx.GraphProto, layers: Collection[Layer]) -> list[onnx.NodeProto]:
    """The layers, and the simple ops between convolutions."""
    names = {layer.node.name for layer in layers}
    nodes = []
    in_int8 = set()
    for node in graph.node:
        data = node.input if node.op_type == "Add" else node.input[:1]
        between = node.op_type in BETWEEN and in_int8.issuperset(data)
        if between or node.name in names:
            nodes.append(node)
            if between or node.op_type == "Conv":
                in_int8.add(node.output[0])
    return nodes


def in_int8(model: onnx.ModelProto, form: Form, layers: Collection[Layer], ranges: Ranges) -> onnx.ModelProto:
    if form == "cpu":
        return _with_qdq(
            model,
            int8_nodes(model.graph, layers),
            ranges,
            ortq.QuantType.QUInt8,
            seven_bit_weights=True,
            OpTypesToExcludeOutputQuantization=["Gemm", "MatMul"],
        )
    # TensorRT takes only zero-centred scales and float biases. It wants Q/DQ only on the layers'
    # inputs and on residual shortcuts, and fuses what lies between them itself.
    return _with_qdq(
        model,
        [layer.node for layer in layers],
        ranges,
        ortq.QuantType.QInt8,
        also=_projected_shortcuts(model.graph),
        ActivationSymmetric=True,
        QuantizeBias=False,
        OpTypesToExcludeOutputQuantization=list(WEIGHTED),
    )


def with_half_remainder(model: onnx.ModelProto) -> onnx.ModelProto:
    """The GPU's form, with its float layers and what surrounds them in FP16.

    At our opset Q/DQ takes only FP32. So what TensorRT fuses into an INT8 layer keeps that type, as do the
    small steps between two such layers, where casts would cost more than they save.
    """
    graph = ir.from_proto(model).graph
    fused = set[ir.Node]()
    for node in graph:
        makers = node.predecessors()
        after_layer = node.op_type in BETWEEN and fused.issuperset(makers) and bool(makers)
        if node.op_type in QDQ or after_layer or any(maker.op_type in QDQ for maker in makers):
            fused.add(node)
    halved = set[ir.Node]()
    reached = [node for node in graph if node.op_type in WEIGHTED]
    while reached:
        if (node := reached.pop()) not in fused and node not in halved:
            halved.add(node)
            reached += [*node.predecessors(), *node.successors()]
    return halve(model, but=[node.name or "" for node in graph if node not in halved])


def stored_weights(graph: onnx.GraphProto) -> dict[str, tuple[onnx.TensorProto, np.ndarray]]:
    """By layer: its whole steps, and each filter's scale."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    stored = {
        node.output[0]: (constants[node.input[0]], numpy_helper.to_array(constants[node.input[1]]))
        for node in graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] in constants
    }
    layers = (node for node in graph.node if node.op_type in WEIGHTED)
    return {node.name: stored[node.input[1]] for node in layers if node.input[1] in stored}


def _projected_shortcuts(graph: onnx.GraphProto) -> list[str]:
    """Where two convolutions are added, the output of the one that reaches further back.

    A plain shortcut needs nothing: it is also a convolution's input.
    """
    order = {name: at for at, node in enumerate(graph.node) for name in node.output}
    reach = {node.output[0]: order.get(node.input[0], -1) for node in graph.node if node.op_type == "Conv"}
    sums = (node.input for node in graph.node if node.op_type == "Add" and reach.keys() >= set(node.input))
    return [min(inputs, key=lambda name: reach[name]) for inputs in sums]


def _with_qdq(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    ranges: Ranges,
    activations: ortq.QuantType,
    seven_bit_weights: bool = False,
    also: Iterable[str] = (),
    **options: object,
) -> onnx.ModelProto:
    quantiser = ortq.QDQQuantizer(
        copy.deepcopy(model),
        per_channel=True,
        reduce_range=seven_bit_weights,
        weight_qType=ortq.QuantType.QInt8,
        activation_qType=activations,
        tensors_range=TensorsData(
            ortq.CalibrationMethod.MinMax, {name: (ends[:1], ends[1:]) for name, ends in ranges.items()}
        ),
        nodes_to_quantize=[node.name for node in nodes],
        nodes_to_exclude=[],
        op_types_to_quantize=sorted({node.op_type for node in nodes}),
        extra_options={"WeightSymmetric": True, **options},
    )
    for tensor in also:
        quantiser.quantize_activation_tensor(tensor)
    quantiser.quantize_model()
    quantiser.model.topological_sort()
    return quantiser.model.model
