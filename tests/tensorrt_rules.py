"""What every GPU graph must satisfy. Tests of each kind of bundle call `suits_tensorrt` on theirs."""

import importlib.util

import onnx
from onnx import numpy_helper

from gearshift.bundle.reading import Bundle, GraphFile
from gearshift.devices.backends.trt_builder import build_plan, logger_of

# From onnx-tensorrt's operator table. All but those on the last line were already in TensorRT 8.4.
# Loop and If are supported too, but would prevent capture in a CUDA graph.
OPERATORS_IN_10_3 = set(
    """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Clip Concat ConstantOfShape Conv DequantizeLinear
    Div Equal Erf Exp Expand Flatten Gather GatherElements Gemm GlobalAveragePool Greater GreaterOrEqual
    HardSigmoid Identity IsNaN LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mul Neg Not Or
    Pad Pow
    QuantizeLinear Range ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Shape Sigmoid
    Slice Softmax Split Sqrt Squeeze Sub Sum Tanh TopK Transpose Unsqueeze Where
    HardSwish LayerNormalization
    """.split()  # noqa: SIM905
)


def suits_tensorrt(bundle):
    """Holds every GPU graph of a bundle to the rules, whatever its role."""
    opened = Bundle(bundle)
    for graph in opened.manifest.graphs:
        if "gpu" in graph.forms:
            file_suits_tensorrt(opened.graph_file(graph.name, "gpu").path)


def file_suits_tensorrt(path):
    model = onnx.load(path)
    assert (model.ir_version, [(each.domain, each.version) for each in model.opset_import]) == (8, [("", 18)])
    assert {node.op_type for node in model.graph.node} <= OPERATORS_IN_10_3, path
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if {"image", "detector_image"} & set(node.input):
            assert node.op_type == "Cast"
        if node.op_type.endswith("uantizeLinear"):
            zero_point = numpy_helper.to_array(constants[node.input[2]])
            assert zero_point.dtype == "int8" and not zero_point.any()
        if node.op_type == "TopK":
            assert numpy_helper.to_array(constants[node.input[1]]) <= 3840
        if node.op_type == "Resize":
            assert not attributes.get("antialias") and attributes.get("mode") != b"cubic"

    if importlib.util.find_spec("tensorrt_rtx"):  # NVIDIA's builder, on x86-64 Linux
        import tensorrt_rtx as trt

        logger_of(trt).warnings.clear()
        plan, _ = build_plan(trt, GraphFile(path.name, path, "", small=False), 4, b"")
        assert plan
        assert not [text for text in logger_of(trt).warnings if "profile" in text.lower()], path
