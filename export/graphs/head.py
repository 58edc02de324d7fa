"""A head: the user's classes from a gear's features, in a graph of its own."""

import copy

import onnx
import onnx_ir as ir

from ...calibration.heads import Head
from .builder import BATCH, Op, constant, finish, join, trace
from .temperature import set_temperature


def head_graph(head: Head, temperature: float | None) -> onnx.ModelProto:
    classes, width = head.weight.shape

    def body(op: Op, features: ir.Value) -> list[ir.Value]:
        product = op.MatMul(features, constant(op, "weight", head.weight.T))
        return [op.Softmax(op.Add(product, constant(op, "bias", head.bias)), axis=1)]

    model = trace("head", body, {"features": [BATCH, width]}, {"probs": [BATCH, classes]})
    set_temperature(model, temperature)
    return model


def with_head(gear: onnx.ModelProto, head: onnx.ModelProto, temperature: float | None) -> onnx.ModelProto:
    """One graph, in which the head has taken the place of the gear's own classes."""
    head = copy.deepcopy(head)  # joining renames its weights
    set_temperature(head, None)
    model = ir.from_proto(gear)
    replaced, features = model.graph.outputs
    replaced.name = "unused"
    [probs] = join(model.graph, ir.from_proto(head).graph, [features], "head")
    probs.shape = ir.Shape([(features.shape or [BATCH])[0], (probs.shape or [])[1]])
    model.graph.outputs[0] = probs
    whole = finish(model)
    set_temperature(whole, temperature)
    return whole
