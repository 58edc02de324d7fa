"""What all graphs share: the opset, the batch dimension, and a few common expressions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import GraphBuilder

OPSET = 18  # what TensorRT 10.3, and so JetPack 6.1, reads
IR_VERSION = 8  # goes with that opset
BATCH = "batch"
FLOAT = ir.DataType.FLOAT

Op = Any  # onnxscript's OpBuilder: `op.Add(a, b)` appends a node and returns its output
Shapes = Mapping[str, Sequence[int | str]]


def trace(
    name: str, body: Callable[..., Sequence[ir.Value]], inputs: Shapes, outputs: Shapes
) -> onnx.ModelProto:
    """The graph of `body(op, *inputs)`, with float inputs and outputs of these names and shapes."""
    builder = GraphBuilder(ir.Graph([], [], nodes=[], name=name, opset_imports={"": OPSET}))
    results = body(builder.op, *(builder.input(key, FLOAT, shape) for key, shape in inputs.items()))
    set_outputs(builder, results, outputs)
    return finish(ir.Model(builder.graph, ir_version=IR_VERSION))


def extend(graph: ir.Graph, scope: str) -> GraphBuilder:
    """A builder whose names cannot clash with those of a network's own graph."""
    for name, value in list(graph.initializers.items()):
        if name.startswith(("const_", scope)):  # how the builder names constants
            value.name = f"before_{scope}/{name}"
    builder = GraphBuilder(graph)
    builder.push_module(scope)
    return builder


def join(graph: ir.Graph, more: ir.Graph, inputs: Sequence[ir.Value], scope: str) -> list[ir.Value]:
    """Move `more` to the end of `graph`, fed by `inputs`. Returns its outputs."""
    outputs = list(more.outputs)
    nodes = list(more)
    ir.convenience.replace_all_uses_with(list(more.inputs), list(inputs))
    more.outputs.clear()
    more.remove(nodes)
    graph.extend(nodes)
    for name in list(more.initializers):
        moved = more.initializers.pop(name)
        moved.name = f"{scope}/{name}"
        graph.register_initializer(moved)
    return outputs


def set_outputs(builder: GraphBuilder, results: Sequence[ir.Value], outputs: Shapes) -> None:
    builder.graph.outputs.clear()
    for result, (name, shape) in zip(results, outputs.items(), strict=True):
        value = builder.op.Identity(result)
        value.dtype = FLOAT
        value.shape = ir.Shape(shape)
        builder.add_output(value, name)


def finish(model: ir.Model) -> onnx.ModelProto:
    """Tidy a model and serialise it, with nothing of the machine or the run that made it."""
    for tidy in (
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.TopologicalSortPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),
    ):
        tidy(model)
    graph = model.graph
    for value in (*graph.inputs, *graph.initializers.values()):
        value.metadata_props.clear()
    for node in graph.all_nodes():
        for value in node.outputs:
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.shape = value.type = None
    model.ir_version = IR_VERSION
    model.producer_name = "gearshift"
    model.producer_version = None
    return ir.to_proto(model)


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that computed `value`, if it is one of these ops."""
    node = value and value.producer()
    return node if node and node.op_type in op_types else None


def origin(value: ir.Value, past: Sequence[str]) -> ir.Value:
    """What `value` was before any run of these ops."""
    node = made_by(value, *past)
    return origin(node.inputs[0], past) if node and node.inputs[0] else value


def constant(op: Op, name: str, values: np.ndarray) -> ir.Value:
    return op.initializer(ir.tensor(np.ascontiguousarray(values, np.float32)), name)


def finite(op: Op, values: ir.Value) -> ir.Value:
    """NaN and infinity become zero, so that they cannot enter an adapter's state."""
    return op.Where(op.Less(op.Abs(values), 1e15), values, 0.0)


def unit_rows(op: Op, rows: ir.Value) -> ir.Value:
    """Each row scaled to length one; a row of zeros stays zero."""
    return op.Div(rows, op.Max(op.ReduceL2(rows, [1]), 1e-12))
