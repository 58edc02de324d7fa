"""Any ONNX model as a float32 model at our opset."""

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from ...core import GearshiftError, first_line
from ..graphs.builder import FLOAT, IR_VERSION, OPSET

OTHER_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)


def in_float32(proto: onnx.ModelProto) -> onnx.ModelProto:
    """With weights as plain initializers, and without stored shapes, which often go stale."""
    model = ir.from_proto(onnx.inliner.inline_local_functions(proto) if proto.functions else proto)
    graph = model.graph
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]

    def widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        is_other = tensor.dtype in OTHER_FLOATS
        return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name) if is_other else tensor

    for value in graph.initializers.values():
        value.const_value = value.const_value and widened(value.const_value)
    for node in graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, widened(attribute.as_tensor()))
            elif node.op_type == "Cast" and name == "to" and attribute.as_int() in OTHER_FLOATS:
                node.attributes[name] = ir.AttrInt64(name, FLOAT)
    computed = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*graph.inputs, *graph.initializers.values(), *computed):
        if value.dtype in OTHER_FLOATS:
            value.dtype = FLOAT
    for value in computed:
        value.shape = None
    model.ir_version = IR_VERSION
    return ir.to_proto(model)


def at_our_opset(proto: onnx.ModelProto) -> ir.Model:
    version = max(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
    try:
        if version < OPSET:
            proto = onnx.version_converter.convert_version(proto, OPSET)
        return ir.from_proto(proto) if version <= OPSET else _lowered(proto)
    except (RuntimeError, onnx.defs.SchemaError, onnx.shape_inference.InferenceError) as error:
        raise GearshiftError(
            f"Cannot convert the model from opset {version} to {OPSET}, which JetPack reads: "
            f"{first_line(error)}. Export it again at opset {OPSET}."
        ) from error


def _lowered(proto: onnx.ModelProto) -> ir.Model:
    """Later opsets mostly add data types and options. If one of those mattered, the parity check fails."""
    standard = {node.op_type for node in proto.graph.node if not node.domain}
    newer = [("", name) for name in standard if not onnx.defs.has(name, OPSET)]
    if newer:  # such as Gelu, which the standard defines by older ops
        typed = onnx.shape_inference.infer_shapes(proto)
        proto = onnx.inliner.inline_selected_functions(typed, newer, inline_schema_functions=True)
    model = ir.from_proto(proto)
    for node in model.graph.all_nodes():
        if not node.domain:
            for name in node.attributes.keys() - onnx.defs.get_schema(node.op_type, OPSET).attributes.keys():
                del node.attributes[name]
    model.opset_imports[""] = OPSET
    return model
