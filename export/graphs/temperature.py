"""A temperature at the end of a finished graph, where a later calibration can replace it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...calibration.temperature import FLOOR

SCOPE = "gearshift/temperature/"


def set_temperature(model: onnx.ModelProto, temperature: float | None) -> None:
    """On its first output, which holds probabilities. None gives the graph its own scores back."""
    graph = model.graph
    output = graph.output[0].name
    plain = SCOPE + "plain"
    for items in (graph.node, graph.initializer):
        for at in reversed(range(len(items))):
            if items[at].name.startswith(SCOPE):
                del items[at]
    [last] = (node for node in graph.node if {output, plain} & set(node.output))
    last.output[0] = output if temperature is None else plain
    if temperature is None:
        return
    floor, divisor = SCOPE + "floor", SCOPE + "value"
    for name, value in ((floor, FLOOR), (divisor, temperature)):
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    value = plain
    for op_type, *constants in (("Add", floor), ("Log",), ("Div", divisor), ("Softmax",)):
        result = output if op_type == "Softmax" else f"{SCOPE}{op_type}/output"
        graph.node.append(helper.make_node(op_type, [value, *constants], [result], SCOPE + op_type))
        value = result
