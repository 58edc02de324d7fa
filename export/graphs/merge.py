"""Several gears as one graph, in which what they compute alike is computed once."""

import hashlib
from collections.abc import Sequence

import onnx

from ...bundle import Bundle
from .weights import read_weights


def merged_features(bundle: Bundle, gears: Sequence[str]) -> onnx.ModelProto:
    """`image` in, and each gear's features out, as `features_0` and so on.

    Every tensor is renamed after a digest of how it is made, so equal tensors get equal names.
    """
    models = [onnx.load(bundle.graph_file(name, "cpu").path, load_external_data=False) for name in gears]
    constants: dict[str, onnx.TensorProto] = {}
    nodes: dict[str, onnx.NodeProto] = {}
    outputs = []
    for number, model in enumerate(models):
        names = {"": "", "image": "image"}
        for tensor in model.graph.initializer:
            own, tensor.name = tensor.name, ""
            names[own] = tensor.name = _digest(tensor)
            constants[tensor.name] = tensor
        for node in model.graph.node:
            made = list(node.output)
            node.input[:] = [names[name] for name in node.input]
            node.output[:] = ["*" * bool(name) for name in made]
            node.name = ""
            key = _digest(node)
            node.output[:] = [name and f"{key}/{at}" for at, name in enumerate(made)]
            names.update(zip(made, node.output, strict=True))
            nodes.setdefault(key, node)
        outputs.append(onnx.helper.make_tensor_value_info(f"features_{number}", onnx.TensorProto.FLOAT, None))
        nodes[outputs[-1].name] = onnx.helper.make_node("Identity", [names["features"]], [outputs[-1].name])
    graph = onnx.helper.make_graph(
        [*nodes.values()], "merged", models[0].graph.input, outputs, [*constants.values()]
    )
    merged = onnx.helper.make_model(
        graph, opset_imports=models[0].opset_import, ir_version=models[0].ir_version
    )
    read_weights(merged, bundle)
    return merged


def _digest(proto: onnx.TensorProto | onnx.NodeProto) -> str:
    return hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()[:20]
