"""A detector's graph made into a gear: a uint8 frame in, and each candidate's box, score and class out."""

from typing import NamedTuple

import onnx
import onnx_ir as ir

from ...bundle import Size
from ...calibration.card import Card
from ..graphs.builder import Op, finish, set_outputs
from ..graphs.gear import feed_from_bytes
from ..graphs.measures import count_macs, shapes_for_one_image
from ..graphs.parser_rules import suit_tensorrt
from .layouts import Decoded, Layout, Match

SUMMARY = "summary"  # the output that probes hold
STRONGEST = 8  # scores in it


class DetectorGear(NamedTuple):
    model: onnx.ModelProto
    macs: int


def detector_gear(
    model: ir.Model, size: Size, card: Card, layout: Layout, match: Match, candidates: int
) -> DetectorGear:
    """Its own are padded to `candidates`, so that all of a bundle's gears fill the same buffers."""
    suit_tensorrt(model, size)
    macs = count_macs(model.graph, shapes_for_one_image(model, size))
    outputs = [model.graph.outputs[at] for at in match.order]
    builder = feed_from_bytes(model.graph, "image", size, card)
    op = builder.op
    decoded = layout.decode(op, outputs, size)
    boxes, scores, classes = decoded
    classes = op.Clip(classes, 0.0, len(card.labels) - 1.0)
    if spare := candidates - match.candidates:
        boxes = op.Pad(boxes, [0, 0, 0, 0, spare, 0])
        scores, classes = (op.Pad(each, [0, 0, 0, spare]) for each in (scores, classes))
    strongest = min(STRONGEST, match.candidates)
    each = [1, candidates]
    shapes = {"boxes": [*each, 4], "scores": each, "classes": each, SUMMARY: [1, strongest + 4]}
    set_outputs(builder, [boxes, scores, classes, _summary(op, decoded, strongest)], shapes)
    return DetectorGear(finish(model), macs)


def _summary(op: Op, decoded: Decoded, strongest: int) -> ir.Value:
    """The best scores, and the mean box by score. Rounding reorders the candidates, but not these."""
    best, _ = op.TopK(decoded.scores, [strongest], axis=1, _outputs=2)
    weights = op.Unsqueeze(op.Div(decoded.scores, op.Max(op.ReduceSum(decoded.scores, [1]), 1e-12)), [2])
    mean = op.ReduceSum(op.Mul(op.Clip(decoded.boxes, 0.0, 1.0), weights), [1], keepdims=0)
    return op.Concat(best, mean, axis=1)
