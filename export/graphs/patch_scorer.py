"""An inspector's last graph: from a gear's patches to their heat, the worst spot and the part's score."""

import numpy as np
import onnx
import onnx_ir as ir

from ...calibration.patch_bank import PatchBank, worst_of
from ...devices.vision.parts import SPOT
from .builder import FLOAT, Op, constant, trace


def patch_scorer(bank: PatchBank, grid: tuple[int, int], threshold: float) -> onnx.ModelProto:
    """`heat` and `ood_score` are shares of the threshold. `spot` counts the squares of patches, row by row.

    With w a row's weight, w|x - r|^2 = (x, |x|^2, 1) . w(-2r, 1, |r|^2), so all distances are one product.
    """
    rows, columns = grid
    width = len(bank.mean)
    squares = np.square(bank.rows).sum(1, keepdims=True)
    factors = np.hstack([-2 * bank.rows, np.ones_like(squares), squares]) * bank.weights[:, None] / threshold

    def body(op: Op, patches: ir.Value) -> list[ir.Value]:
        centred = op.Sub(op.Reshape(patches, [-1, width]), constant(op, "mean", bank.mean))
        x = op.MatMul(centred, constant(op, "whitening", bank.whitening))
        ones = constant(op, "ones", np.ones((rows * columns, 1)))
        terms = op.Concat(x, op.ReduceSum(op.Mul(x, x), [1]), ones, axis=1)
        nearest = op.ReduceMin(op.MatMul(terms, constant(op, "bank", factors.T)), [1], keepdims=0)
        heat = op.Reshape(nearest, [1, rows, columns])
        worst, _ = op.TopK(op.Reshape(heat, [1, -1]), [worst_of(rows * columns)], axis=1, _outputs=2)
        squares = op.AveragePool(op.Unsqueeze(op.Mul(heat, heat), [0]), kernel_shape=[SPOT, SPOT])
        spot = op.ArgMax(op.Reshape(squares, [1, -1]), axis=1, keepdims=0)
        return [op.ReduceMean(worst, [1], keepdims=0), heat, op.Cast(spot, to=FLOAT)]

    outputs = {"ood_score": [1], "heat": [1, rows, columns], "spot": [1]}
    return trace("patch_scorer", body, {"patches": [1, rows, columns, width]}, outputs)
