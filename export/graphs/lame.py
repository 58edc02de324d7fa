"""LAME (Boudiaf et al., CVPR 2022) as one graph.

With probabilities q and an affinity W between the frames' features:

    u = log(q + 1e-10);   z = softmax(u);   repeat  z = softmax(u + W z)
"""

import onnx
import onnx_ir as ir

from ...core import GearshiftError
from .builder import BATCH, FLOAT, Op, trace, unit_rows

MAX_ROUNDS = 100
SETTLED = 1e-6  # the loop stops once no assignment moves further than this
MAX_K = 3840  # TensorRT's limit for TopK
# Cosines lie in [-1, 1]. Padding ranks below every frame, and a frame itself below the padding.
PADDING = -3.0
ITSELF = -4.0


def lame_graph(
    affinity: str = "knn",
    k: int = 5,
    symmetric: bool = False,
    rounds: int | None = None,
    *,
    classes: int | None = None,
    features: int | None = None,
) -> onnx.ModelProto:
    """`probs` [N, K], `features` [N, D] -> `adapted` [N, K].

    `affinity` is knn, rbf or linear. With `rounds` the solver is unrolled, as GPUs need; without, it
    loops until it settles. `classes` and `features` fix K and D, which are otherwise free.
    """
    if affinity not in AFFINITIES:
        raise GearshiftError(f"There is no affinity '{affinity}'. Choose {', '.join(AFFINITIES)}.")
    if not 1 <= k <= MAX_K:
        raise GearshiftError(f"k must be from 1 to {MAX_K}, not {k}.")
    if rounds is not None and not 1 <= rounds <= MAX_ROUNDS:
        raise GearshiftError(f"rounds must be None or from 1 to {MAX_ROUNDS}, not {rounds}.")
    per_class = [BATCH, classes or "classes"]

    def body(op: Op, probs: ir.Value, vectors: ir.Value) -> list[ir.Value]:
        unit = unit_rows(op, vectors)
        cosines = op.MatMul(unit, op.Transpose(unit, perm=[1, 0]))
        count = op.Gather(op.Shape(probs), 0)
        w = AFFINITIES[affinity](op, cosines, op.Range(0, count, 1), k)
        if symmetric:
            w = op.Mul(op.Add(w, op.Transpose(w, perm=[1, 0])), 0.5)
        if affinity != "knn":  # a frame alone would otherwise vote for itself
            w = op.Mul(w, op.Cast(op.Greater(count, 1), to=FLOAT))

        u = op.Log(op.Add(probs, 1e-10))
        z = op.Softmax(u, axis=1)
        if rounds is None:
            return [_until_settled(op, u, w, z, per_class)]
        for _ in range(rounds):
            z = _update(op, u, w, z)
        return [z]

    inputs = {"probs": per_class, "features": [BATCH, features or "features"]}
    return trace("lame", body, inputs, {"adapted": per_class})


def _update(op: Op, u: ir.Value, w: ir.Value, z: ir.Value) -> ir.Value:
    return op.Softmax(op.Add(u, op.MatMul(w, z)), axis=1)


def _until_settled(op: Op, u: ir.Value, w: ir.Value, z: ir.Value, shape: list[int | str]) -> ir.Value:
    def one_round(op: Op, _round: ir.Value, _moving: ir.Value, z: ir.Value) -> list[ir.Value]:
        updated = _update(op, u, w, z)
        return [op.Greater(op.ReduceMax(op.Abs(op.Sub(updated, z)), keepdims=0), SETTLED), updated]

    flag = ir.DataType.BOOL
    body = op.builder.subgraph(
        one_round,
        [ir.val("round", ir.DataType.INT64, []), ir.val("moving", flag, []), ir.val("z", FLOAT, shape)],
        [ir.val("still_moving", flag, []), ir.val("next_z", FLOAT, shape)],
    )
    return op.Loop(MAX_ROUNDS, True, z, body=body)


def _knn(op: Op, cosines: ir.Value, index: ir.Value, k: int) -> ir.Value:
    """W_ij = 1 where j is among i's k nearest others. i is left out by index: still frames tie with it."""
    _, nearest = _top_k(op, op.Where(_diagonal(op, index), ITSELF, cosines), k)
    chosen = op.Cast(op.Equal(op.Unsqueeze(nearest, [2]), index), to=FLOAT)
    return op.ReduceSum(chosen, [1], keepdims=0)


def _rbf(op: Op, cosines: ir.Value, index: ir.Value, k: int) -> ir.Value:
    """W_ij = exp(-d_ij^2 / 2s^2), where s is the mean distance to the k-th nearest, oneself counted."""

    def squared_distance(cosine: ir.Value) -> ir.Value:
        return op.Relu(op.Sub(2.0, op.Mul(cosine, 2.0)))

    cosines = op.Where(_diagonal(op, index), 1.0, cosines)
    nearest, _ = _top_k(op, cosines, k)
    kth = op.ReduceMin(op.Where(op.Equal(nearest, PADDING), 1.0, nearest), [1])
    s = op.ReduceMean(op.Sqrt(squared_distance(kth)))
    width = op.Max(op.Mul(op.Mul(s, s), 2.0), 1e-4)  # s is 0 on identical frames
    return op.Exp(op.Neg(op.Div(squared_distance(cosines), width)))


def _linear(op: Op, cosines: ir.Value, index: ir.Value, k: int) -> ir.Value:
    return cosines


def _diagonal(op: Op, index: ir.Value) -> ir.Value:
    return op.Equal(op.Unsqueeze(index, [1]), index)


def _top_k(op: Op, cosines: ir.Value, k: int) -> tuple[ir.Value, ir.Value]:
    """Each row's k largest, ties to the lower index. k padding columns let TopK take any batch."""
    return op.TopK(op.Pad(cosines, [0, 0, 0, k], PADDING), [k], axis=1, _outputs=2)


AFFINITIES = {"knn": _knn, "rbf": _rbf, "linear": _linear}
