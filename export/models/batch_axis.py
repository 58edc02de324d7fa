"""Freeing a graph's batch dimension where that keeps its answers."""

import numpy as np
import onnx_ir as ir

from ...bundle import Size
from ...core import GearshiftError, log
from ...devices.backends.ort import open_session
from ..graphs.builder import BATCH
from .variant import Scores


def free_batch(model: ir.Model, size: Size, fixed: int, scores: Scores) -> ir.Model:
    """Tries the graph as it is, then with its Reshapes freed too. `fixed` is the batch it was made for."""
    noise = np.random.default_rng(0).random((3, *size), np.float32)
    images = np.stack([0.3 * noise, 1 - noise, 2 * noise])
    expected = scores(images)
    for reshapes in (False, True):
        trial = _with_batch(model, BATCH, size)
        if reshapes:
            _free_reshapes(trial.graph, fixed)
        if _agrees(trial, images, expected):
            return trial
    if fixed > 1:
        raise GearshiftError(
            f"The model only runs batches of {fixed}. Export it again with a batch of 1, or a free one."
        )
    log.info("The model cannot run a batch, so it will take one frame at a time.")
    return _with_batch(model, 1, size)


def _with_batch(model: ir.Model, batch: int | str, size: Size) -> ir.Model:
    copy = ir.from_proto(ir.to_proto(model))
    for node in copy.graph.all_nodes():
        for value in node.outputs:
            value.shape = None
    copy.graph.inputs[0].shape = ir.Shape([batch, 3, *size])
    return copy


def _free_reshapes(graph: ir.Graph, fixed: int) -> None:
    for number, node in enumerate([node for node in graph if node.op_type == "Reshape"]):
        tensor = node.inputs[1] and ir.convenience.get_const_tensor(node.inputs[1])
        if tensor and (shape := tensor.numpy().tolist())[:1] == [fixed]:
            shape[0] = 0 if -1 in shape else -1  # 0 copies the input's
            freed = ir.tensor(np.array(shape, np.int64), name=f"freed_shape_{number}")
            graph.register_initializer(value := ir.val(freed.name or "", const_value=freed))
            node.replace_input_with(1, value)
            node.attributes.pop("allowzero", None)


def _agrees(model: ir.Model, images: np.ndarray, expected: np.ndarray) -> bool:
    try:
        session = open_session(ir.to_proto(model).SerializeToString())
        feeds = ({session.get_inputs()[0].name: part} for part in (images, images[:1]))
        actual = np.concatenate([np.ravel(np.asarray(session.run(None, feed)[0])) for feed in feeds])
    except Exception:  # ONNX Runtime's errors share no base class
        return False
    wanted = np.concatenate([expected.ravel(), expected[0]])
    return actual.shape == wanted.shape and np.allclose(actual, wanted, 0, 1e-4 * np.abs(wanted).max())
