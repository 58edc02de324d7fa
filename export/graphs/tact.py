"""TACT (Liu et al., NeurIPS 2025) as graphs.

The directions e_1..e_m along which a frame's augmented views differ most carry no class. With P = sum e e^T:

    trimmed = (I - P) z_0;    logits = mean over frames of [W (I - P)]  trimmed + b

The paper drops the bias b. We keep it, since a head may rely on it.
"""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ...core.errors import GearshiftError
from ..pooling import Pooling
from .builder import BATCH, FLOAT, Op, constant, finite, trace, unit_rows
from .gear import Head, probabilities

MAX_DIRECTIONS = 64
SQUARINGS = 16  # ONNX has no SVD; this is the 65,536th power of the views' Gram matrix
NEGLIGIBLE = 1e-5  # a spread below this share of the features' length is rounding


def tact_graph(m: int = 1) -> onnx.ModelProto:
    """`features` [views, D], the original first -> `trimmed` [D], without the views' top `m` directions."""
    if not 0 <= m <= MAX_DIRECTIONS:
        raise GearshiftError(f"m must be from 0 to {MAX_DIRECTIONS}, not {m}.")

    def body(op: Op, views: ir.Value) -> list[ir.Value]:
        return [op.Squeeze(_trim(op, views, _directions(op, views, m)), [0])]

    return trace("tact", body, {"features": ["views", "features"]}, {"trimmed": ["features"]})


def tact_adapter(head: Head, pooling: Pooling | None) -> onnx.ModelProto:
    """`features` [views, D] -> `adapted` [1, K], with one direction, and the running prototypes as state."""
    outputs, width = head.weight.shape

    def body(op: Op, views: ir.Value, lost: ir.Value, frames: ir.Value) -> list[ir.Value]:
        views = finite(op, views)
        weight = constant(op, "weight", head.weight.T)
        [direction] = _directions(op, views, 1)
        # The state is the mean of P W^T, not of (I - P) W^T, so that it starts from zeros.
        losing = op.Mul(op.Transpose(direction, perm=[1, 0]), op.MatMul(direction, weight))
        frames = op.Add(frames, 1.0)
        lost = op.Add(lost, op.Div(op.Sub(losing, lost), frames))
        trimmed = _trim(op, views, [direction])
        logits = op.Sub(op.MatMul(trimmed, weight), op.MatMul(trimmed, lost))
        return [probabilities(op, op.Add(logits, constant(op, "bias", head.bias)), pooling), lost, frames]

    state = {"feature_prototypes": [width, outputs], "feature_frames": [1, 1]}
    classes = len(pooling.labels) if pooling else outputs
    results = {"adapted": [1, classes]} | {f"next_{name}": shape for name, shape in state.items()}
    return trace("tact", body, {"features": [BATCH, width]} | state, results)


def _trim(op: Op, views: ir.Value, directions: Sequence[ir.Value]) -> ir.Value:
    original = op.Gather(views, [0])
    for direction in directions:
        original = _without(op, original, direction)
    return original


def _directions(op: Op, views: ir.Value, m: int) -> list[ir.Value]:
    """Unit rows [1, D]; zeros once the views have no spread left."""
    centred = op.Sub(views, op.Gather(views, [0]))  # first, so that identical views give exact zeros
    centred = op.Sub(centred, op.ReduceMean(centred, [0]))
    floor = op.Mul(op.ReduceL2(views), NEGLIGIBLE)
    directions = []
    for _ in range(m):
        power = op.MatMul(centred, op.Transpose(centred, perm=[1, 0]))
        for _ in range(SQUARINGS):
            power = op.Div(power, op.Max(op.ReduceL2(power), 1e-30))
            power = op.MatMul(power, power)
        # Every row is now a multiple of the top eigenvector. The longest is the most exact.
        longest = op.ArgMax(op.ReduceL2(power, [1]), axis=0, keepdims=0)
        spread = op.MatMul(unit_rows(op, op.Gather(power, longest)), centred)
        real = op.Cast(op.Greater(op.ReduceL2(spread), floor), to=FLOAT)
        directions.append(op.Mul(unit_rows(op, spread), real))
        centred = _without(op, centred, directions[-1])
    return directions


def _without(op: Op, rows: ir.Value, direction: ir.Value) -> ir.Value:
    return op.Sub(rows, op.Mul(op.ReduceSum(op.Mul(rows, direction), [1]), direction))
