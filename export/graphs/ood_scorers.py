"""OOD scorers as graphs. Each gives `ood_score` [N], larger for stranger frames."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ...calibration.card import Card
from ...calibration.heads import Head
from ...calibration.neighbours import NEIGHBOURS, Bank
from .builder import BATCH, Op, constant, finish, set_outputs, trace, unit_rows
from .gear import feed_from_bytes

Layer = tuple[np.ndarray, np.ndarray]  # weights [members, inputs, outputs], biases [members, 1, outputs]
SCORE = {"ood_score": [BATCH]}


def knn_graph(bank: Bank, lens: Head | None = None) -> onnx.ModelProto:
    """The mean cosine distance from `features` to the bank's nearest rows, or `lens`'s score if higher."""

    def body(op: Op, features: ir.Value) -> list[ir.Value]:
        row = unit_rows(op, op.Sub(unit_rows(op, features), constant(op, "centre", bank.centre)))
        cosines = op.MatMul(row, constant(op, "bank", bank.rows.T))
        nearest, _ = op.TopK(cosines, [min(NEIGHBOURS, len(bank.rows))], axis=1, _outputs=2)
        distance = op.Sub(1.0, op.ReduceMean(nearest, [1], keepdims=0))
        if lens is None:
            return [distance]
        spoilt = op.ReduceSum(op.Mul(features, constant(op, "lens", lens.weight)), [1], keepdims=0)
        return [op.Max(distance, op.Add(spoilt, constant(op, "lens_bias", lens.bias)))]

    return trace("knn", body, {"features": [BATCH, len(bank.centre)]}, SCORE)


def pds_graph(layers: Sequence[Layer]) -> onnx.ModelProto:
    """PDS = sum over classes of the largest probability that any head gives, all heads in one product.

    The heads read layer-normalised `features`, and have a ReLU between their layers.
    """
    width = layers[0][0].shape[1]

    def body(op: Op, features: ir.Value) -> list[ir.Value]:
        x = op.Mul(unit_rows(op, op.Sub(features, op.ReduceMean(features, [1]))), width**0.5)
        x = op.Unsqueeze(x, [0])
        for at, (weights, biases) in enumerate(layers):
            product = op.MatMul(op.Relu(x) if at else x, constant(op, f"weights{at}", weights))
            x = op.Add(product, constant(op, f"biases{at}", biases))
        largest = op.ReduceMax(op.Softmax(x, axis=2), [0], keepdims=0)
        return [op.ReduceSum(largest, [1], keepdims=0)]

    return trace("pds", body, {"features": [BATCH, width]}, SCORE)


def image_scorer(model: ir.Model, card: Card) -> onnx.ModelProto:
    """A traced scorer of normalised images, made to read `detector_image`."""
    builder = feed_from_bytes(model.graph, "detector_image", card.size, card)
    set_outputs(builder, list(model.graph.outputs), SCORE)
    return finish(model)
