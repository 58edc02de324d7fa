"""The usual ways to prepare pixels, and which of them an ONNX graph says that it wants."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from ...bundle import Framing, Size
from ...calibration.card import Card, Channels
from ...core import GearshiftError
from ..labels.data import Unclear, parsed
from .variant import Doubt, parse_size


class Range(NamedTuple):
    mean: Channels
    std: Channels

    def on(self, card: Card) -> Card:
        return replace(card, mean=self.mean, std=self.std)

    def gap_to(self, low: float, high: float) -> float:
        """How far black and white fall from these values, relative to the distance between them."""
        black, white = ((shade - np.array(self.mean)) / self.std for shade in (0, 1))
        return (abs(black.min() - low) + abs(white.max() - high)) / (high - low)


UNIT = Range((0, 0, 0), (1, 1, 1))
SIGNED = Range((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
IMAGENET = Range(Card("").mean, Card("").std)
BYTES = Range((0, 0, 0), (1 / 255, 1 / 255, 1 / 255))
CAFFE = Range((0.485, 0.458, 0.408), BYTES.std)
RANGES = (UNIT, SIGNED, IMAGENET, BYTES, CAFFE)
COMMON = {"0 to 1": UNIT, "-1 to 1": SIGNED, "ImageNet's": IMAGENET, "0 to 255": BYTES}
FRAMINGS = (Framing("crop", 1), Framing("crop", 0.875), Framing("squash", 1))

NOMINAL_RANGES = {"nominalrange_0_255": BYTES, "normalized_1_1": SIGNED}  # ONNX's own metadata
TEACHABLE_INPUT = re.compile(r"(serving_default_)?sequential(_\d+)?_input(:0)?")
NEAR = 0.15
TAKEN = (
    "gearshift takes classifiers, with one score for each class, and ONNX detectors with K classes and N "
    "candidates: YOLOv8 to 11, [1, 4+K, N]; YOLOX, [1, N, 5+K] not decoded; D-FINE, labels [1, N], boxes "
    "[1, N, 4] and scores [1, N]; DETR and RF-DETR, boxes [1, N, 4] and logits [1, N, K]."
)


class Clues(NamedTuple):
    """What a file held besides its graph."""

    labels: list[str]
    stated: Range | None = None
    quantised: tuple[float, float] | None = None  # the lowest and highest values that its input can hold
    beside: Card | None = None  # from the files that lie beside it
    multi_label: bool = False


def read_card(
    name: str, proto: onnx.ModelProto, clues: Clues, size: Size, layout: str, channels: int
) -> tuple[Card, set[Doubt]]:
    """The card, and which parts of it are guesses. More trusted sources are asked first."""
    facts = {entry.key: entry.value for entry in proto.metadata_props}
    card = Card(name, size, Framing(), labels=clues.labels or stated_labels(proto))
    image = proto.graph.input[0]
    task = facts.get("task", "classify")
    if task != "classify" and "names" in facts:
        raise GearshiftError(
            f"{name} is an Ultralytics model for the task '{task}', and gives {_shapes(proto)}. {TAKEN} "
            "Export a classifier, or a detector with nms=False."
        )
    is_teachable = TEACHABLE_INPUT.fullmatch(image.name) and (size, layout) == ((224, 224), "NHWC")
    if is_teachable:  # as its own Python example resizes
        card = replace(card, framing=Framing(interpolation="lanczos"))
    if clues.stated:
        return clues.stated.on(card), {"framing"}
    if order := facts.get("Image.BitmapPixelFormat"):
        nominal = NOMINAL_RANGES.get(facts.get("Image.NominalPixelRange", "").lower(), UNIT)
        is_bgr = order.lower().startswith("bgr")
        return replace(nominal.on(card), bgr=is_bgr, framing=Framing("squash")), set()
    if "names" in facts and "task" in facts:  # Ultralytics
        return UNIT.on(card), set()
    if "names" in facts and "stride" in facts:  # YOLOv5
        return IMAGENET.on(card), set()
    if span := clues.quantised:
        nearest = min(RANGES, key=lambda each: each.gap_to(*span))
        if nearest.gap_to(*span) < NEAR:
            doubts: set[Doubt] = set() if is_teachable else {"order", "framing"}
            return replace(nearest.on(card), bgr=nearest == CAFFE), doubts
    if image.type.tensor_type.elem_type == onnx.TensorProto.UINT8 or _scales_its_own_pixels(proto.graph):
        return BYTES.on(card), {"order", "framing"}
    if beside := clues.beside:
        is_grey = channels == 1
        mean, std = ((values[0],) * 3 if is_grey else values for values in (beside.mean, beside.std))
        is_bgr = beside.bgr and not is_grey
        return replace(card, framing=beside.framing, mean=mean, std=std, bgr=is_bgr), set()
    if is_teachable:
        return SIGNED.on(card), set()
    if proto.producer_name == "pytorch" and channels == 3 and not card.labels:
        return Card(name) if size == (224, 224) else card, {"range", "order", "framing"}
    return UNIT.on(card), {"range", "order", "framing"}


def trained_size(proto: onnx.ModelProto) -> Size | None:
    """Ultralytics records the training size, also where the graph takes any size."""
    with suppress(GearshiftError, Unclear, KeyError):
        return parse_size(parsed({entry.key: entry.value for entry in proto.metadata_props}["imgsz"]))


def _shapes(proto: onnx.ModelProto) -> str:
    shapes = (each.type.tensor_type.shape.dim for each in proto.graph.output)
    return ", ".join(str([dim.dim_value or dim.dim_param for dim in shape]) for shape in shapes)


def stated_labels(proto: onnx.ModelProto) -> list[str]:
    with suppress(TypeError, ValueError, LookupError, Unclear):
        names = parsed({entry.key: entry.value for entry in proto.metadata_props}["names"])
        by_index = {int(key): name for key, name in names.items()} if isinstance(names, dict) else names
        return [str(by_index[index]) for index in range(len(names))]
    return []


def stated_licence(proto: onnx.ModelProto) -> str | None:
    return next((entry.value[:200] for entry in proto.metadata_props if entry.key == "license"), None)


def _scales_its_own_pixels(graph: onnx.GraphProto) -> bool:
    """Whether it divides by about 255 or 127.5 before its first layer, as Keras models do."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Conv", "Gemm", "MatMul"):
            break
        elif node.op_type in ("Mul", "Div"):
            tensors = [constants[name] for name in node.input if name in constants]
            factors = [onnx.numpy_helper.to_array(each) for each in tensors if each.data_type]
            factor = float(np.abs(factors[0]).mean()) if factors else 0
            if factor:
                return 50 < (factor if node.op_type == "Div" else 1 / factor) < 260
    return False
