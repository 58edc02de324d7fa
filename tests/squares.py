"""Scenes of red and blue squares, and a small network that really finds them, in each detector's layout."""

import cv2
import numpy as np
import onnx
import onnx_ir as ir
from helpers import COLOURS, write_video
from onnxscript import GraphBuilder

KINDS = ["red", "blue"]
FRAME = (240, 320)
SIDE = 48  # of a square in a frame
INPUT, SEEN = 160, 24  # the network's side, and a square's in it
FPS = 10
FLOOR = cv2.resize(
    np.random.default_rng(0).integers(90, 150, (30, 40, 1), np.uint8).repeat(3, 2), FRAME[::-1]
)


def scene(*squares):
    """Each is its colour, and the middle of its lower edge."""
    frame = FLOOR.copy()
    for colour, x, y in squares:
        x, y = round(x), round(y)
        cv2.rectangle(frame, (x - SIDE // 2, y - SIDE), (x + SIDE // 2 - 1, y - 1), COLOURS[colour], -1)
    return frame


def walk(colour, *points, seconds=1):
    """A square's place in each frame, with so many seconds from each point to the next."""
    steps = np.arange(round((len(points) - 1) * seconds * FPS) + 1) / (seconds * FPS)
    xs, ys = (np.interp(steps, range(len(points)), axis) for axis in zip(*points, strict=True))
    return [(colour, x, y) for x, y in zip(xs, ys, strict=True)]


def film_of(path, *walks):
    """A walk has None for frames in which it is not there."""
    frames = range(max(map(len, walks)))
    return write_video(path, [scene(*(w[at] for w in walks if w[at:] and w[at])) for at in frames], FPS)


def write_detector(path, layout, side=INPUT, seen=SEEN):
    builder = GraphBuilder(ir.Graph([], [], nodes=[], name=layout, opset_imports={"": 17}))
    op = builder.op
    names = iter(range(1000))

    def constant(values):
        return op.initializer(ir.tensor(np.array(values, np.float32)), f"weights_{next(names)}")

    def part(table, start, end):
        return op.Slice(table, [start], [end], [2])

    # From its pixels to levels of R, G and B, and then to whether they are red or blue.
    levels = {"yolox": (np.eye(3)[::-1], 0), "yolov8": (255 * np.eye(3), 0), "dfine": (255 * np.eye(3), 0)}
    scale, offset = levels.get(
        layout, (255 * np.diag([0.229, 0.224, 0.225]), 255 * np.array([0.485, 0.456, 0.406]))
    )
    hues = np.array([[1, -1, -1], [-1, -1, 1]]) / 60
    image = builder.input("images", ir.DataType.FLOAT, [1, 3, side, side])
    masks = op.Conv(
        image, constant((hues @ scale)[..., None, None]), constant(hues @ (offset * np.ones(3)) - 0.2)
    )
    masks = op.Clip(masks, 0.0, 1.0)

    # For each cell: how much of each colour lies around it, and where.
    window = seen + 16
    across = np.tile(np.arange(window) - (window - 1) / 2, (window, 1))
    zero = 0 * across
    kernels = np.array([[across] * 2, [across.T] * 2, [zero + 1, zero], [zero, zero + 1]]) / seen**2
    cells = op.Conv(masks, constant(kernels), strides=[8, 8], pads=[(window - 8) // 2] * 4)
    table = op.Transpose(op.Reshape(cells, [1, 4, -1]), perm=[0, 2, 1])
    shares = op.Clip(part(table, 2, 4), 0.0, 1.0)
    offsets = op.Div(part(table, 0, 2), op.Add(op.ReduceSum(part(table, 2, 4), [2]), 1e-3))
    scores = op.Mul(op.Pow(shares, 6.0), 0.95)
    ones = op.Add(op.Mul(offsets, 0.0), 1.0)

    if layout == "yolox":
        raw = op.Concat(
            op.Add(op.Div(offsets, 8.0), 0.5),
            op.Mul(ones, np.log(seen / 8).item()),
            part(ones, 0, 1),
            scores,
            axis=2,
        )
        coarse = (
            op.Reshape(op.MaxPool(masks, kernel_shape=[s, s], strides=[s, s]), [1, 2, -1]) for s in (16, 32)
        )
        unused = op.MatMul(
            op.Transpose(op.Concat(*coarse, axis=2), perm=[0, 2, 1]), constant(np.zeros((2, 7)))
        )
        outputs = {"output": op.Concat(raw, unused, axis=1)}
    else:
        middles = op.Add(offsets, constant([(x, y) for y in range(4, side, 8) for x in range(4, side, 8)]))
        boxes = op.Concat(middles, op.Mul(ones, float(seen)), axis=2)
        is_own = op.Cast(op.Less(op.Abs(op.Add(offsets, 0.07)), 4.0), to=ir.DataType.FLOAT)
        single = op.Mul(scores, op.ReduceMin(is_own, axes=[2]))  # as models without suppression give
        fractions = op.Clip(op.Div(boxes, float(side)), 0.0, 1.0)
        logits = op.Mul(single, 12.0)
    if layout == "yolov8":
        outputs = {"output0": op.Transpose(op.Concat(boxes, scores, axis=2), perm=[0, 2, 1])}
    elif layout == "detr":
        outputs = {
            "logits": op.Concat(logits, op.Mul(part(ones, 0, 1), 6.0), axis=2),
            "pred_boxes": fractions,
        }
    elif layout == "rf-detr":
        outputs = {"dets": fractions, "labels": op.Sub(logits, 6.0)}
    elif layout == "dfine":
        sizes = op.Cast(builder.input("orig_target_sizes", ir.DataType.INT64, ["N", 2]), to=ir.DataType.FLOAT)
        best, order = op.TopK(op.Reshape(single, [1, -1]), [30], axis=1, _outputs=2)
        query = op.Div(order, 2)
        half = op.Mul(part(fractions, 2, 4), 0.5)
        corners = op.Concat(op.Sub(part(fractions, 0, 2), half), op.Add(part(fractions, 0, 2), half), axis=2)
        corners = op.Mul(op.Gather(corners, op.Reshape(query, [-1]), axis=1), op.Concat(sizes, sizes, axis=1))
        outputs = {"labels": op.Sub(order, op.Mul(query, 2)), "boxes": corners, "scores": best}
    for name, value in outputs.items():
        value.dtype = ir.DataType.INT64 if (layout, name) == ("dfine", "labels") else ir.DataType.FLOAT
        builder.add_output(value, name)
    onnx.save(onnx.shape_inference.infer_shapes(ir.to_proto(ir.Model(builder.graph, ir_version=8))), path)
    return path
