"""What every GPU graph must satisfy. Tests of each kind of bundle call `suits_tensorrt` on theirs."""

import importlib.util

import onnx
from onnx import numpy_helper

from gearshift.bundle.reader import Bundle
from gearshift.devices.backends.trt_builder import Order, build_plan, logger_of

# From onnx-tensorrt's operator table. All but those on the last line were already in TensorRT 8.4.
# Loop and If are supported too, but would prevent capture in a CUDA graph.
OPERATORS_IN_10_3 = set(
    """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Clip Concat ConstantOfShape Conv DequantizeLinear
    Div Equal Erf Exp Expand Flatten Gather GatherElements Gemm GlobalAveragePool Greater GreaterOrEqual
    HardSigmoid Identity IsNaN LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mul Neg Not Or
    Cos CumSum Pad Pow Round Sin
    QuantizeLinear Range ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Shape Sigmoid
    Slice Softmax Split Sqrt Squeeze Sub Sum Tanh TopK Transpose Unsqueeze Where
    HardSwish LayerNormalization
    """.split()  # noqa: SIM905
)
FLOATS = {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16}
BUILT = set()  # a build takes seconds, and most bundles' graphs differ only in their numbers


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
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*inferred.input, *inferred.value_info)}
    types |= {name: tensor.data_type for name, tensor in constants.items()}
    for node in model.graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if {"image", "detector_image"} & set(node.input):
            assert node.op_type == "Cast"
        if node.op_type.endswith("uantizeLinear"):
            zero_point = numpy_helper.to_array(constants[node.input[2]])
            assert zero_point.dtype == "int8" and not zero_point.any()
        if node.op_type == "TopK":
            assert numpy_helper.to_array(constants[node.input[1]]) <= 3840
        if node.op_type.startswith("Reduce") and node.input[1:] and node.input[1]:
            assert node.input[1] in constants, f"{path}: the axes of {node.name} are computed"
        if node.op_type == "Pow":
            assert {types[name] for name in node.input} <= FLOATS, f"{path}: {node.name} takes integers"
        if node.op_type == "Resize":
            assert not attributes.get("antialias") and attributes.get("mode") != b"cubic"

    wiring = str([(node.op_type, node.input, node.attribute) for node in model.graph.node])
    if importlib.util.find_spec("tensorrt_rtx") and wiring not in BUILT:  # NVIDIA's builder, on x86-64 Linux
        import tensorrt_rtx as trt

        logger_of(trt).warned.clear()
        plan, _ = build_plan(trt, Order(path.name, str(path), 4))
        assert plan
        assert not [text for text in logger_of(trt).warned if "profile" in text.lower()], path
        BUILT.add(wiring)
