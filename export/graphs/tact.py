"""TACT (Liu et al., NeurIPS 2025) as graphs.

The directions along which a frame's augmented views z_0..z_n differ carry no class. P projects onto them.
The paper takes the first m, and trims features and prototypes about the origin:

    logits = W (I - mean P) (I - P) z_0

A ReLU network's features lie far from the origin, so that also cuts into what all images share, which shifts
each class by chance. Bundles take every direction, and trim about the views' mean mu and the stream's, c:

    z = z_0 - P (z_0 - mu);    logits = W z - W (mean P) (z - c) + b
"""

import onnx
import onnx_ir as ir

from ...bundle import ABOUT_FEATURES, NEXT
from ...calibration.heads import Head
from ...core import GearshiftError
from ..pooling import Pooling
from .builder import BATCH, FLOAT, Op, constant, finite, trace, unit_rows
from .gear import probabilities

MAX_DIRECTIONS = 64
SQUARINGS = 16  # ONNX has no SVD; this is the 65,536th power of the views' Gram matrix
WHITENINGS = 8  # each lets in directions two thirds as long as the last
MEMORY = 500  # frames, so that a camera's night is not judged by its day
NEGLIGIBLE = 1e-5  # a spread below this share of the features' length is rounding


def tact_graph(m: int = 1) -> onnx.ModelProto:
    """`features` [views, D], the original first -> `trimmed` [D], without the views' top `m` directions."""
    if not 0 <= m <= MAX_DIRECTIONS:
        raise GearshiftError(f"m must be from 0 to {MAX_DIRECTIONS}, not {m}.")

    def body(op: Op, views: ir.Value) -> list[ir.Value]:
        trimmed = op.Gather(views, [0])
        for direction in _directions(op, views, m):
            trimmed = _without(op, trimmed, direction)
        return [op.Squeeze(trimmed, [0])]

    return trace("tact", body, {"features": ["views", "features"]}, {"trimmed": ["features"]})


def tact_adapter(head: Head, pooling: Pooling | None) -> onnx.ModelProto:
    """`features` [views, D] -> `adapted` [1, K]. The state is means over the last MEMORY frames or so."""
    outputs, width = head.weight.shape

    def body(op: Op, views: ir.Value, frames: ir.Value, *means: ir.Value) -> list[ir.Value]:
        views = finite(op, views)
        weight = constant(op, "weight", head.weight.T)
        bias = constant(op, "bias", head.bias)
        original = op.Gather(views, [0])
        centred = _centred(op, views)
        offset = op.Gather(centred, [0])
        basis = _basis(op, views, centred)
        columns = op.Transpose(basis, perm=[1, 0])
        logits = op.Add(op.MatMul(views, weight), bias)

        frames = op.Min(op.Add(frames, 1.0), float(MEMORY))
        now = op.MatMul(columns, op.MatMul(basis, weight)), op.Sub(original, offset), *_evidence(op, logits)
        lost, centre, excess, spread = (
            op.Add(mean, op.Div(op.Sub(new, mean), frames)) for mean, new in zip(means, now, strict=True)
        )
        cut = op.MatMul(op.MatMul(offset, columns), basis)
        change = op.Add(op.MatMul(cut, weight), op.MatMul(op.Sub(op.Sub(original, cut), centre), lost))
        # Views that are only weaker than the frames have lost what tells classes apart: then trim nothing.
        weakening = op.Div(excess, op.Max(op.Sqrt(spread), 1e-6))
        share = op.Clip(op.Sub(2.0, op.Mul(weakening, 4.0)), 0.0, 1.0)
        adapted = op.Sub(op.Gather(logits, [0]), op.Mul(share, change))
        return [probabilities(op, adapted, pooling), frames, lost, centre, excess, spread]

    means = {"prototypes": [width, outputs], "centre": [1, width], "excess": [1, 1], "spread": [1, 1]}
    state = {ABOUT_FEATURES + name: shape for name, shape in ({"frames": [1, 1]} | means).items()}
    classes = len(pooling.labels) if pooling else outputs
    results = {"adapted": [1, classes]} | {NEXT + name: shape for name, shape in state.items()}
    return trace("tact", body, {"features": [BATCH, width]} | state, results)


def _evidence(op: Op, logits: ir.Value) -> tuple[ir.Value, ir.Value]:
    """By how much the original's best logit exceeds the views' on average, and the views' variance."""
    logits = op.Sub(logits, op.ReduceMean(logits, [1]))
    best = op.ReduceMax(logits, [1])
    deviations = _centred(op, logits)
    excess = op.Sub(op.Gather(best, [0]), op.ReduceMean(best))
    return excess, op.ReduceMean(op.Mul(deviations, deviations))


def _basis(op: Op, views: ir.Value, centred: ir.Value) -> ir.Value:
    """Rows U with P = U^T U. Newton-Schulz steps take each singular value that is not tiny to one."""
    length = op.ReduceL2(centred)
    real = op.Cast(op.Greater(length, op.Mul(op.ReduceL2(views), NEGLIGIBLE)), to=FLOAT)
    rows = op.Mul(centred, op.Div(real, op.Max(length, 1e-12)))
    for _ in range(WHITENINGS):
        cubed = op.MatMul(op.MatMul(rows, op.Transpose(rows, perm=[1, 0])), rows)
        rows = op.Sub(op.Mul(rows, 1.5), op.Mul(cubed, 0.5))
    return rows


def _centred(op: Op, rows: ir.Value) -> ir.Value:
    rows = op.Sub(rows, op.Gather(rows, [0]))  # first, so that identical views give exact zeros
    return op.Sub(rows, op.ReduceMean(rows, [0]))


def _directions(op: Op, views: ir.Value, m: int) -> list[ir.Value]:
    """Unit rows [1, D]; zeros once the views have no spread left."""
    centred = _centred(op, views)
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
