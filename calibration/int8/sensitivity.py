"""How much each layer's rounding harms a gear's features, measured with that layer alone in INT8."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from ...core import track
from ..scores import run_graph, session_of
from .activations import Layer
from .forms import QDQ

QUANTISE, DEQUANTISE = QDQ


def harm_of_each(
    model: onnx.ModelProto, in_int8: onnx.ModelProto, layers: Sequence[Layer], pictures: Sequence[np.ndarray]
) -> dict[str, float]:
    """Squared errors, which add up. `in_int8` is the same model with all those layers rounded."""

    def features(graph: onnx.ModelProto) -> np.ndarray:
        return run_graph(session_of(graph.SerializeToString(), "gpu"), pictures, "features")[0]

    wanted = features(model)
    rounded = _Rounded(in_int8.graph)
    return {
        layer.node.name: float(np.nan_to_num(np.square(features(rounded.only(layer, model)) - wanted).sum()))
        for layer in track(layers, "Finding the sensitive layers")
    }


class _Rounded:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._nodes = {node.name: node for node in graph.node}
        self._makers = {name: node for node in graph.node for name in node.output}
        self._rounders = {node.input[0]: node for node in graph.node if node.op_type == QUANTISE}

    def only(self, layer: Layer, model: onnx.ModelProto) -> onnx.ModelProto:
        """The float model, with the Q/DQ nodes of one layer: on its input, its weights and its output."""
        mixed = onnx.ModelProto()
        mixed.CopyFrom(model)
        at = next(at for at, node in enumerate(mixed.graph.node) if node.name == layer.node.name)
        own = mixed.graph.node[at]
        theirs = self._nodes[layer.node.name]
        before = []
        after = []
        if rounder := self._makers.get(theirs.input[0]):
            before += _there_and_back(own.input[0], "rounded/input", rounder)
            own.input[0] = "rounded/input"
        if weights := self._makers.get(theirs.input[1]):
            before.append(weights)
            own.input[1] = weights.output[0]
        if rounder := self._rounders.get(theirs.output[0]):
            after += _there_and_back("exact/output", own.output[0], rounder)
            own.output[0] = "exact/output"
        for place, nodes in ((at + 1, after), (at, before)):
            for node in reversed(nodes):
                mixed.graph.node.insert(place, node)
        needed = {name for node in before + after for name in node.input} & self._constants.keys()
        mixed.graph.initializer.extend(map(self._constants.__getitem__, needed))
        return mixed


def _there_and_back(source: str, result: str, like: onnx.NodeProto) -> list[onnx.NodeProto]:
    steps = like.input[1:]
    whole = f"{result}/whole"
    return [
        helper.make_node(QUANTISE, [source, *steps], [whole]),
        helper.make_node(DEQUANTISE, [whole, *steps], [result]),
    ]
