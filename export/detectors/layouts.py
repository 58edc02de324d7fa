"""The layouts of detectors' outputs: how each is known, what pixels it wants, and how it is decoded."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...bundle import Letterbox, Size
from ...calibration.card import Card
from ..graphs.builder import FLOAT, Op, constant

STRIDES = (8, 16, 32)
YOLO_OVERLAP = 0.45
NEVER = 2.0  # an overlap that no boxes reach
UNDECODED = 20  # YOLOX's raw numbers are offsets and logarithms, and stay far below this

Outputs = Sequence[np.ndarray]


class Decoded(NamedTuple):
    boxes: ir.Value  # [1, N, 4]: corners, in fractions of the input
    scores: ir.Value  # [1, N]
    classes: ir.Value  # [1, N]


class Match(NamedTuple):
    order: list[int]  # of the outputs, as `decode` takes them
    candidates: int
    classes: int | None  # where the outputs show how many there are


class Layout(NamedTuple):
    name: str
    pixels: Card
    letterbox: Letterbox
    overlap: float  # beyond which boxes of one class suppress each other
    match: Callable[[Outputs, Size], Match | None]  # by the outputs for a photo
    decode: Callable[[Op, Sequence[ir.Value], Size], Decoded]


def _cells(size: Size) -> np.ndarray:
    """[N, 3]: each candidate's column, row and stride."""
    grids = [(np.indices((size[0] // stride, size[1] // stride)), stride) for stride in STRIDES]
    return np.concatenate([np.stack([x, y, 0 * x + stride], 2).reshape(-1, 3) for (y, x), stride in grids])


def _are_shares(values: np.ndarray) -> bool:
    return bool(values.size and values.min() >= -1e-3 and values.max() <= 1 + 1e-3)


def _tables(outputs: Outputs, count: int) -> bool:
    return len(outputs) == count and all(each.ndim == 3 and len(each) == 1 for each in outputs)


def _part(op: Op, table: ir.Value, start: int, end: int = 1 << 30, axis: int = 2) -> ir.Value:
    return op.Slice(table, [start], [end], [axis])


def _corners(op: Op, middles: ir.Value, sides: ir.Value) -> ir.Value:
    half = op.Mul(sides, 0.5)
    return op.Concat(op.Sub(middles, half), op.Add(middles, half), axis=2)


def _best(op: Op, scores: ir.Value, axis: int = 2) -> tuple[ir.Value, ir.Value]:
    classes = op.ArgMax(scores, axis=axis, keepdims=0)
    return op.ReduceMax(scores, [axis], keepdims=0), op.Cast(classes, to=FLOAT)


def _match_yolov8(outputs: Outputs, size: Size) -> Match | None:
    if _tables(outputs, 1):
        _, rows, candidates = outputs[0].shape
        is_in_pixels = outputs[0][0, :2].max() > min(size) / 2
        if candidates > rows and is_in_pixels and _are_shares(outputs[0][0, 4:]):
            return Match([0], candidates, rows - 4)
    return None


def _decode_yolov8(op: Op, outputs: Sequence[ir.Value], size: Size) -> Decoded:
    boxes = op.Transpose(_part(op, outputs[0], 0, 4, axis=1), perm=[0, 2, 1])
    boxes = op.Div(boxes, constant(op, "sides", np.array(size[::-1] * 2)))
    corners = _corners(op, _part(op, boxes, 0, 2), _part(op, boxes, 2))
    return Decoded(corners, *_best(op, _part(op, outputs[0], 4, axis=1), axis=1))


def _match_yolox(outputs: Outputs, size: Size) -> Match | None:
    if _tables(outputs, 1):
        [table] = outputs[0]
        if len(table) == len(_cells(size)) and _are_shares(table[:, 5:]) and table.max() < UNDECODED:
            return Match([0], len(table), table.shape[1] - 5)
    return None


def _decode_yolox(op: Op, outputs: Sequence[ir.Value], size: Size) -> Decoded:
    [table] = outputs
    cells = _cells(size)
    steps = constant(op, "steps", cells[:, 2:] / size[::-1])
    middles = op.Mul(op.Add(_part(op, table, 0, 2), constant(op, "cells", cells[:, :2])), steps)
    sides = op.Mul(op.Exp(_part(op, table, 2, 4)), steps)
    scores, classes = _best(op, _part(op, table, 5))
    return Decoded(_corners(op, middles, sides), op.Mul(op.Gather(table, 4, axis=2), scores), classes)


def _match_dfine(outputs: Outputs, _: Size) -> Match | None:
    order = sorted(range(len(outputs)), key=lambda at: (-outputs[at].ndim, outputs[at].dtype.kind))
    if len(order) == 3:
        boxes, scores, labels = (outputs[at] for at in order)
        fits = boxes.shape == (*scores.shape, 4) and scores.shape == labels.shape and scores.ndim == 2
        is_in_fractions = fits and scores.size and np.abs(boxes).max() < UNDECODED
        if is_in_fractions and labels.dtype.kind == "i" and _are_shares(scores):
            return Match(order, scores.size, None)
    return None


def _decode_dfine(op: Op, outputs: Sequence[ir.Value], _: Size) -> Decoded:
    boxes, scores, labels = outputs
    return Decoded(boxes, scores, op.Cast(labels, to=FLOAT))


def _match_queries(outputs: Outputs, has_nothing: bool) -> Match | None:
    for order in ([0, 1], [1, 0]) if _tables(outputs, 2) else ():
        [boxes], [logits] = (outputs[at] for at in order)
        if boxes.shape == (len(logits), 4) and _are_shares(boxes) and not _are_shares(logits):
            return Match(order, len(boxes), logits.shape[1] - has_nothing)
    return None


def _decode_detr(op: Op, outputs: Sequence[ir.Value], _: Size) -> Decoded:
    boxes, logits = outputs
    corners = _corners(op, _part(op, boxes, 0, 2), _part(op, boxes, 2))
    return Decoded(corners, *_best(op, _part(op, op.Softmax(logits, axis=2), 0, -1)))


def _decode_rf_detr(op: Op, outputs: Sequence[ir.Value], _: Size) -> Decoded:
    boxes, logits = outputs
    return Decoded(_corners(op, _part(op, boxes, 0, 2), _part(op, boxes, 2)), *_best(op, op.Sigmoid(logits)))


UNIT = Card("", mean=(0, 0, 0), std=(1, 1, 1))
BYTES = Card("", mean=(0, 0, 0), std=(1 / 255, 1 / 255, 1 / 255), bgr=True)
LAYOUTS = (
    Layout("YOLOv8", UNIT, "centre", YOLO_OVERLAP, _match_yolov8, _decode_yolov8),
    Layout("YOLOX", BYTES, "corner", YOLO_OVERLAP, _match_yolox, _decode_yolox),
    Layout("D-FINE", UNIT, "squash", NEVER, _match_dfine, _decode_dfine),
    Layout("DETR", Card(""), "squash", NEVER, lambda outputs, _: _match_queries(outputs, True), _decode_detr),
    Layout(
        "RF-DETR",
        Card(""),
        "squash",
        NEVER,
        lambda outputs, _: _match_queries(outputs, False),
        _decode_rf_detr,
    ),
)


def layout_of(outputs: Outputs, size: Size, classes: int) -> tuple[Layout, Match] | None:
    """DETR and RF-DETR look alike. The number of `classes` that the model states, if any, tells them apart.

    Otherwise the logits do: most queries find nothing, which DETR says with its last class.
    """
    found = [(each, match) for each in LAYOUTS if (match := each.match(outputs, size))]
    found = [each for each in found if each[1].classes == classes] or found
    if [layout.name for layout, _ in found] == ["DETR", "RF-DETR"]:
        [logits] = outputs[found[0][1].order[1]]
        says_nothing = (logits.argmax(1) == logits.shape[1] - 1) & (logits[:, -1] > 0)
        return found[0 if says_nothing.mean() > 0.5 else 1]
    return next(iter(found), None)
