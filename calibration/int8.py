"""One calibration of a gear's activation ranges, and the two INT8 graphs made from it."""

import copy
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization as ortq
from onnxscript import optimizer

from ..bundle.manifest import Form
from .fp16 import OUR_NODES
from .stem import with_fast_stem

WEIGHTED = ("Conv", "Gemm", "MatMul")
# These stay in INT8 between convolutions, which saves converting there and back.
BETWEEN = ("Add", "Clip", "MaxPool", "Relu")


def quantise(gear: Path, pictures: Iterable[np.ndarray]) -> dict[Form, onnx.ModelProto]:
    model = optimizer.optimize(onnx.load(gear))  # folds batch norm
    model = onnx.shape_inference.infer_shapes(model)
    nodes = _quantisable_nodes(model.graph)
    if not nodes:
        return {}
    ranges = _ranges(model, sorted({node.op_type for node in nodes}), pictures)
    layers = [node for node in nodes if node.op_type in WEIGHTED]
    # Without VNNI, x86 sums byte products in 16 bits, which 8-bit weights would overflow.
    cpu = _with_qdq(
        model,
        nodes,
        ranges,
        ortq.QuantType.QUInt8,
        seven_bit_weights=True,
        OpTypesToExcludeOutputQuantization=["Gemm", "MatMul"],
    )
    # TensorRT takes only zero-centred scales and float biases. It wants Q/DQ only on the layers'
    # inputs and on residual shortcuts, and fuses what lies between them itself.
    gpu = _with_qdq(
        model,
        layers,
        ranges,
        ortq.QuantType.QInt8,
        also=_projected_shortcuts(model.graph),
        ActivationSymmetric=True,
        QuantizeBias=False,
        OpTypesToExcludeOutputQuantization=list(WEIGHTED),
    )
    return {"cpu": with_fast_stem(cpu), "gpu": gpu}


def _quantisable_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Layers with weights, and the simple ops between convolutions. The classifier stays in float."""
    constants = {tensor.name for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in WEIGHTED and node.input[1] in constants]
    layers = [node for node in layers if not node.name.startswith(OUR_NODES)]
    body = {node.name for node in layers[:-1]}
    nodes, in_int8 = [], set()
    for node in graph.node:
        data = node.input if node.op_type == "Add" else node.input[:1]
        between = node.op_type in BETWEEN and in_int8.issuperset(data)
        if between or node.name in body:
            nodes.append(node)
            if between or node.op_type == "Conv":
                in_int8.add(node.output[0])
    return nodes


def _projected_shortcuts(graph: onnx.GraphProto) -> list[str]:
    """Where two convolutions are added, the output of the one that reaches further back.

    A plain shortcut needs nothing: it is also a convolution's input.
    """
    order = {name: at for at, node in enumerate(graph.node) for name in node.output}
    reach = {node.output[0]: order.get(node.input[0], -1) for node in graph.node if node.op_type == "Conv"}
    sums = (node.input for node in graph.node if node.op_type == "Add" and reach.keys() >= set(node.input))
    return [min(inputs, key=lambda name: reach[name]) for inputs in sums]


class _Reader(ortq.CalibrationDataReader):
    def __init__(self, pictures: Iterable[np.ndarray]) -> None:
        self._feeds = ({"image": picture[None]} for picture in pictures)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _ranges(model: onnx.ModelProto, op_types: list[str], pictures: Iterable[np.ndarray]) -> Any:
    """The mean of the images' extremes, so that one odd image cannot coarsen every step."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "gear.onnx"))
        calibrator = ortq.create_calibrator(
            path, op_types, str(Path(folder, "measuring.onnx")), extra_options={"moving_average": True}
        )
        calibrator.collect_data(_Reader(pictures))
        return calibrator.compute_data()


def _with_qdq(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    ranges: Any,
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
        tensors_range=copy.deepcopy(ranges),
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
