"""A detector's last graph: non-maximum suppression, with outputs of a fixed size.

ONNX's own operator gives as many boxes as it keeps, which a CUDA graph cannot capture. Cluster-NMS (Zheng et
al., 2020) reaches the same boxes by matrix products: a box stays if no stronger box that stays overlaps it.
"""

import numpy as np
import onnx
import onnx_ir as ir

from .builder import FLOAT, Op, constant, trace

ROUNDS = 10  # each settles one more link in a chain of overlapping boxes


def suppression_graph(candidates: int, classes: int, best: int, overlap: float) -> onnx.ModelProto:
    """`boxes`, `scores`, `classes`, `wanted` -> `objects` [1, best, 7], the strongest first.

    A row has the corners, the score, the class, and whether the box stays. `wanted` has a 1 for each class
    to find. Boxes of one class suppress each other beyond an intersection over union of `overlap`.
    """

    def body(op: Op, boxes: ir.Value, scores: ir.Value, kinds: ir.Value, wanted: ir.Value) -> list[ir.Value]:
        is_wanted = op.GatherElements(wanted, op.Cast(kinds, to=ir.DataType.INT64), axis=1)
        scores, order = op.TopK(op.Mul(scores, is_wanted), [best], axis=1, _outputs=2)
        order = op.Reshape(order, [best])
        boxes = op.Reshape(op.Gather(boxes, order, axis=1), [best, 4])
        kinds = op.Reshape(op.Gather(kinds, order, axis=1), [best, 1])

        def row(column: ir.Value) -> ir.Value:
            return op.Reshape(column, [1, best])

        def shared(start: ir.Value, end: ir.Value) -> ir.Value:
            return op.Relu(op.Sub(op.Min(end, row(end)), op.Max(start, row(start))))

        left, top, right, bottom = op.Split(boxes, axis=1, num_outputs=4, _outputs=4)
        area = op.Mul(op.Sub(right, left), op.Sub(bottom, top))
        both = op.Mul(shared(left, right), shared(top, bottom))
        either = op.Sub(op.Add(area, row(area)), both)
        rank = constant(op, "rank", np.arange(best)[:, None])
        are_rivals = op.And(op.Equal(kinds, row(kinds)), op.Less(rank, row(rank)))
        suppresses = op.Cast(op.And(are_rivals, op.Greater(both, op.Mul(either, float(overlap)))), to=FLOAT)
        stays = constant(op, "all", np.ones((1, best)))
        for _ in range(ROUNDS):
            stays = op.Relu(op.Sub(1.0, op.MatMul(stays, suppresses)))
        columns = (op.Reshape(each, [best, 1]) for each in (scores, kinds, stays))
        return [op.Unsqueeze(op.Concat(boxes, *columns, axis=1), [0])]

    each = [1, candidates]
    inputs = {"boxes": [*each, 4], "scores": each, "classes": each, "wanted": [1, classes]}
    return trace("suppression", body, inputs, {"objects": [1, best, 7]})


def suppression_probe(candidates: int, classes: int) -> dict[str, np.ndarray]:
    """Boxes on a coarse grid, so that many overlap, and no rounding decides by how much."""
    random = np.random.default_rng(0)
    corners = random.integers(48, size=(1, candidates, 2)) / 64
    probe = {
        "boxes": np.concatenate([corners, corners + 0.25], 2),
        "scores": random.permutation(candidates)[None] / candidates,
        "classes": random.integers(min(classes, 2), size=(1, candidates)),
        "wanted": np.ones((1, classes)),
    }
    return {name: values.astype(np.float32) for name, values in probe.items()}
