"""A detector's network, from an ONNX file or from Hugging Face."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import optimizer

from ...bundle import Size
from ...core import GearshiftError, first_line, needs_extra
from ...devices.backends.ort import open_session
from ..models.conventions import stated_labels, stated_licence, trained_size
from ..models.float_graph import can_dequantise, dequantised
from ..models.onnx_file import read_onnx
from ..models.opsets import at_our_opset, in_float32
from ..models.sidecars import clues_beside
from .network import Network

USUAL_SIZE = (640, 640)


def network_of(model: object) -> Network | None:
    """None where it cannot be a detector. The classifiers' loader then says what is wrong with it."""
    text = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    if text.startswith("hf:") or os.path.isfile(Path(text, "config.json")):  # noqa: PTH113  # never raises
        with needs_extra("export,hf"):
            from .huggingface import huggingface_network
        return huggingface_network(text.removeprefix("hf:"))
    if text.lower().endswith(".onnx"):
        with suppress(Exception):  # protobuf's, ONNX's and ONNX Runtime's errors share no base class
            return _onnx_network(Path(text))
    return None


def _onnx_network(path: Path) -> Network | None:
    proto = in_float32(read_onnx(path))
    if all(0 < len(each.type.tensor_type.shape.dim) < 3 for each in proto.graph.output):
        return None
    licence = stated_licence(proto)
    if can_dequantise(proto):
        proto, _ = dequantised(at_our_opset(proto), False)
    [_, _, *sides] = (dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim)
    height, width = (
        own or usual for own, usual in zip(sides, trained_size(proto) or USUAL_SIZE, strict=True)
    )
    clues = clues_beside(path)

    def outputs(image: np.ndarray) -> list[np.ndarray]:
        try:
            session = open_session(_for_size(proto, image.shape[2:]).SerializeToString())
            return [*map(np.asarray, session.run(None, {session.get_inputs()[0].name: image}))]
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise GearshiftError(first_line(error)) from error

    def graph(size: Size) -> ir.Model:
        return optimizer.optimize(at_our_opset(_for_size(proto, size)))

    labels = clues.labels or stated_labels(proto)
    return Network(path.name, (height, width), labels, clues.beside, outputs, graph, licence)


def _for_size(proto: onnx.ModelProto, size: tuple[int, ...]) -> onnx.ModelProto:
    """Convolutions take any size, whatever the file declares. Its other inputs become constants.

    Ones suit both kinds: DETR's mask of real pixels, and the sides by which D-FINE scales its boxes.
    """
    model = ir.from_proto(proto)
    image, *others = model.graph.inputs
    image.shape = ir.Shape([1, 3, *size])
    model.graph.inputs[:] = [image]
    for value in others:
        shape = [side if isinstance(side, int) else 0 for side in value.shape or ()]
        free = (1, *size) if len(shape) == 3 else (1,) * len(shape)
        ones = np.ones([own or other for own, other in zip(shape, free, strict=True)])
        value.const_value = ir.tensor(
            ones.astype((value.dtype or ir.DataType.INT64).numpy()), name=value.name
        )
        value.shape = ir.Shape(ones.shape)
        model.graph.register_initializer(value)
    return ir.to_proto(model)
