"""An ONNX file from any framework."""

from pathlib import Path

import onnx
from msgspec import structs

from ...bundle import Size
from ...core import GearshiftError, first_line
from .conventions import stated_licence
from .imported import Imported
from .sidecars import clues_beside
from .variant import Variant

MAX_BYTES = 2 << 30  # what ONNX can hold in one piece
TO_BYTES = (onnx.TensorProto.UINT8, onnx.TensorProto.INT8)


def onnx_variants(path: Path, sizes: list[Size] | None, output: str | None) -> list[Variant]:
    try:
        proto = read_onnx(path)
        labels = _unwrap_scores(proto.graph)
        clues = clues_beside(path)
        model = Imported(path.name, proto, clues._replace(labels=labels or clues.labels), keep_bytes=True)
    except GearshiftError:
        raise
    except Exception as error:  # protobuf's, ONNX's and ONNX Runtime's errors share no base class
        raise GearshiftError(
            f"{path} is not a whole ONNX model that ONNX Runtime can load: {first_line(error)}. "
            "Copy or export it again."
        ) from error
    return [
        each.with_card(structs.replace(each.card, licence=stated_licence(proto)))
        for each in model.variants(sizes, output)
    ]


def read_onnx(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 30} GB")
    proto = onnx.load(path, "protobuf", load_external_data=False)
    if not proto.graph.node:
        raise ValueError("it holds no graph")
    entries = (entry for tensor in proto.graph.initializer for entry in tensor.external_data)
    for file in {entry.value for entry in entries if entry.key == "location"}:
        if not (path.parent / file).exists():
            raise GearshiftError(f"{path} keeps its weights in {file}, which is missing. Put it beside it.")
    onnx.load_external_data_for_model(proto, str(path.parent))
    return proto


def _unwrap_scores(graph: onnx.GraphProto) -> list[str]:
    """An output that is a ZipMap, or cast to bytes, gives way to its floats. Returns a ZipMap's labels."""
    makers = {name: node for node in graph.node for name in node.output}
    labels = []
    for output in graph.output:
        if not (node := makers.get(output.name)):
            continue
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "ZipMap" or (node.op_type == "Cast" and given["to"] in TO_BYTES):
            labels += [label.decode() for label in given.get("classlabels_strings", ())]
            labels += map(str, given.get("classlabels_int64s", ()))
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    del graph.value_info[:]
    return labels
