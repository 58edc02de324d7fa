"""The FP16 copy that `export` writes of each gear, for GPUs."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ..calibration.fp16 import halve
from ..calibration.scores import session_of
from ..core import first_line, log
from ..devices.vision import Picture
from .graphs.builder import finish
from .writer import TOLERANCES


def faithful_half(
    name: str, gear: onnx.ModelProto, resized: Sequence[Picture], judged: Sequence[str] | None = None
) -> onnx.ModelProto | None:
    """The FP16 copy, or None where it is further from `gear` than an engine may be from its probes."""
    if any(node.op_type.startswith("QLinear") or "uantize" in node.op_type for node in gear.graph.node):
        return None
    try:
        half = finish(ir.from_proto(halve(gear)))
        pairs = zip(_outputs(gear, resized, judged), _outputs(half, resized, judged), strict=True)
    except Exception as error:  # ONNX Runtime's errors share no base class
        log.warning("Left out %s, so a GPU runs FP32: %s.", name, first_line(error))
        return None
    if all(np.linalg.norm(copy - full) <= TOLERANCES["fp16"] * np.linalg.norm(full) for full, copy in pairs):
        return half
    log.warning("Left out %s, so a GPU runs FP32: the model's numbers do not fit in half precision.", name)
    return None


def _outputs(
    gear: onnx.ModelProto, resized: Sequence[Picture], names: Sequence[str] | None
) -> list[np.ndarray]:
    session = session_of(gear.SerializeToString())
    return [np.asarray(each) for picture in resized for each in session.run(names, {"image": picture[None]})]
