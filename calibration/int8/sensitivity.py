"""How much each layer's rounding harms a gear's features, measured with that layer alone in INT8."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from ...bundle import Form
from ...core import track
from ..scores import run_graph, session_of
from .activations import Layer
from .forms import QDQ

QUANTISE, DEQUANTISE = QDQ


def features_of(
    model: onnx.ModelProto, form: Form, pictures: Sequence[np.ndarray], output: str = "features"
) -> np.ndarray:
    return run_graph(session_of(model.SerializeToString(), form), pictures, output)[0]


def harm_of_each(
    model: onnx.ModelProto,
    in_int8: onnx.ModelProto,
    layers: Sequence[Layer],
    pictures: Sequence[np.ndarray],
    output: str,
) -> dict[str, float]:
    """Squared errors, which add up. `in_int8` is the same model with all those layers rounded."""
    constants = {tensor.name: tensor for tensor in in_int8.graph.initializer}
    by_name = {node.name: node for node in in_int8.graph.node}
    makers = {name: node for node in in_int8.graph.node for name in node.output}
    rounders = {node.input[0]: node for node in in_int8.graph.node if node.op_type == QUANTISE}

    def rounding_only(layer: Layer) -> onnx.ModelProto:
        """The float model, with the Q/DQ nodes of one layer: on its input, its weights and its output."""
        mixed = copy.deepcopy(model)
        at = next(at for at, node in enumerate(mixed.graph.node) if node.name == layer.node.name)
        own = mixed.graph.node[at]
        theirs = by_name[layer.node.name]
        before = []
        after = []
        if rounder := makers.get(theirs.input[0]):
            before += _there_and_back(own.input[0], "rounded/input", rounder)
            own.input[0] = "rounded/input"
        if weights := makers.get(theirs.input[1]):
            before.append(weights)
            own.input[1] = weights.output[0]
        if rounder := rounders.get(theirs.output[0]):
            after += _there_and_back("exact/output", own.output[0], rounder)
            own.output[0] = "exact/output"
        for place, nodes in ((at + 1, after), (at, before)):
            for node in reversed(nodes):
                mixed.graph.node.insert(place, node)
        needed = {name for node in before + after for name in node.input} & constants.keys()
        mixed.graph.initializer.extend(constants[name] for name in needed)
        return mixed

    wanted = features_of(model, "gpu", pictures, output)
    harm = {}
    for layer in track(layers, "Finding the sensitive layers"):
        error = features_of(rounding_only(layer), "gpu", pictures, output) - wanted
        harm[layer.node.name] = float(np.nan_to_num(np.square(error).sum()))
    return harm


def _there_and_back(source: str, result: str, like: onnx.NodeProto) -> list[onnx.NodeProto]:
    steps = like.input[1:]
    whole = f"{result}/whole"
    return [
        helper.make_node(QUANTISE, [source, *steps], [whole]),
        helper.make_node(DEQUANTISE, [whole, *steps], [result]),
    ]
