"""The last graph of every chain: the best few classes, packed for one small download."""

import onnx
import onnx_ir as ir

from ...runtime.types import BEST
from .builder import BATCH, FLOAT, Op, trace

MOST_LABELS = 256  # that one crop of a multi-label model can have


def top_graph(classes: int, watched: int | None = None, multi_label: bool = False) -> onnx.ModelProto:
    """`probs`, `adapted` -> `top` [N, before and after, index and score, best first].

    The `watched` class of an operating point comes last, wherever it ranks.
    """
    best = min(MOST_LABELS if multi_label else BEST, classes)

    def body(op: Op, probs: ir.Value, adapted: ir.Value) -> list[ir.Value]:
        both = op.Concat(op.Unsqueeze(probs, [1, 2]), op.Unsqueeze(adapted, [1, 2]), axis=1)
        scores, indices = op.TopK(both, [best], axis=3, _outputs=2)
        top = op.Concat(op.Cast(indices, to=FLOAT), scores, axis=2)
        if watched is None:
            return [top]
        score = op.Gather(both, [watched], axis=3)
        index = op.Expand([float(watched)], op.Shape(score))
        return [op.Concat(top, op.Concat(index, score, axis=2), axis=3)]

    inputs = {"probs": [BATCH, classes], "adapted": [BATCH, classes]}
    return trace("top", body, inputs, {"top": [BATCH, 2, 2, best + (watched is not None)]})
