"""Rewriting what TensorRT 10.3's parser refuses, and what TensorRT is reported to compute wrongly."""

import numpy as np
import onnx_ir as ir

from ...bundle import Size
from .builder import FLOAT, extend, made_by
from .measures import values_for_one_image


def suit_tensorrt(model: ir.Model, size: Size) -> None:
    _drop_nan_guards(model.graph)
    _fold_tables(model, size)
    _suit_the_parser(model, size)


def _drop_nan_guards(graph: ir.Graph) -> None:
    """PyTorch's fused attention zeroes rows that are wholly masked, and no picture has one."""
    for node in [node for node in graph if node.op_type == "Where"]:
        condition, _, kept = node.inputs
        is_nan = made_by(condition, "IsNaN")
        if is_nan and kept and is_nan.inputs[0] is kept and made_by(kept, "Softmax"):
            node.outputs[0].replace_all_uses_with(kept, replace_graph_outputs=True)


def _fold_tables(model: ir.Model, size: Size) -> None:
    """Fold what no pixel changes: a transformer's resized position table, and its all-zero mask."""
    from_pixels = set[ir.Value | None](model.graph.inputs)
    nodes = []
    for node in model.graph:
        has_a_body = node.op_type in ("If", "Loop", "Scan")  # which may read anything
        if has_a_body or (node.op_type != "Shape" and from_pixels.intersection(node.inputs)):
            from_pixels.update(node.outputs)
        elif node.op_type in ("Resize", "Where"):
            nodes.append(node)
    if not nodes:
        return
    op = extend(model.graph, "folded").op
    found = values_for_one_image(model, size, [node.outputs[0] for node in nodes])
    for at, node in enumerate(nodes):
        value = node.outputs[0]
        users = node.successors()
        if node.op_type == "Resize":
            value.replace_all_uses_with(op.initializer(ir.tensor(found[value]), f"resized_{at}"))
        elif not found[value].any() and all(user.op_type == "Add" for user in users):
            for user in users:
                [other] = (each for each in user.inputs if each and each is not value)
                user.outputs[0].replace_all_uses_with(other, replace_graph_outputs=True)


def _suit_the_parser(model: ir.Model, size: Size) -> None:
    """The parser takes no computed axes, and no powers of integers.

    Axes follow from ranks, which no image changes. If one did, the parity check would fail.
    """
    graph = model.graph
    reductions = [
        (node, axes)
        for node in graph
        if node.op_type.startswith("Reduce")
        for axes in node.inputs[1:]
        if axes and not axes.is_initializer()
    ]
    powers = [node for node in graph if node.op_type == "Pow"]
    operands = [value for node in powers for value in node.inputs if value]
    if not (reductions or powers):
        return
    found = values_for_one_image(model, size, [*(axes for _, axes in reductions), *operands])
    op = extend(graph, "parser").op
    for at, (node, axes) in enumerate(reductions):
        node.replace_input_with(1, op.initializer(ir.tensor(found[axes]), f"axes_{at}"))
    for at, node in enumerate(powers):
        base = found[node.inputs[0]]  # pyright: ignore
        for place, value in enumerate(node.inputs):
            if value and found[value].dtype.kind != "f":
                floated = (
                    op.initializer(ir.tensor(found[value].astype(np.float32)), f"operand_{at}_{place}")
                    if value.is_initializer()
                    else op.Cast(value, to=FLOAT)
                )
                node.replace_input_with(place, floated)
        if base.dtype.kind != "f":
            power = node.outputs[0]
            uses = list(power.uses())
            power.dtype = FLOAT
            whole = op.Cast(op.Round(power), to=ir.DataType.from_numpy(base.dtype))
            for user, place in uses:
                user.replace_input_with(place, whole)
    graph.sort()
