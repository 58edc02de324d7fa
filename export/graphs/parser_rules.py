"""Rewriting what TensorRT 10.3's parser refuses: reductions over computed axes, and powers of integers."""

import numpy as np
import onnx_ir as ir

from ...bundle.framing import Size
from .builder import FLOAT, extend
from .measures import values_for_one_image


def suit_the_parser(model: ir.Model, size: Size) -> None:
    """Axes follow from ranks, which no image changes. If one did, the parity check would fail."""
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
            power, uses = node.outputs[0], list(node.outputs[0].uses())
            power.dtype = FLOAT
            whole = op.Cast(op.Round(power), to=ir.DataType.from_numpy(base.dtype))
            for user, place in uses:
                user.replace_input_with(place, whole)
    graph.sort()
