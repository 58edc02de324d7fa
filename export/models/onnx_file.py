"""An ONNX classifier from any framework: finding out how it is fed, and which output holds its scores."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import replace
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxruntime import InferenceSession
from onnxscript import optimizer

from ...bundle.framing import Framing, Size, size_name
from ...bundle.manifest import MAX_SIDE
from ...calibration.card import Card
from ...core.errors import GearshiftError, first_line
from ...core.progress import log
from ...devices.backends.ort import open_session
from ...runtime.chaining.adapters import MAX_BATCH
from ..graphs.builder import BATCH, FLOAT, constant, extend
from .batching import free_batch
from .opsets import at_our_opset, in_float32
from .variant import Variant, at_sizes, is_one_row

MAX_BYTES = 2 << 30  # what ONNX can hold in one piece
LAYOUTS = {4: ("NCHW", "NHWC"), 3: ("NHW", "CHW", "HWC")}  # by the input's rank, the likeliest first
LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)
NOT_A_CLASSIFIER = "gearshift runs image classifiers: one image in, one float score for each class out."


@dataclass(frozen=True)
class _Input:
    """One reading of the model's input."""

    layout: str
    channels: int
    size: tuple[int | None, int | None]
    batch: int
    is_bytes: bool

    def feed(self, image: np.ndarray) -> np.ndarray:
        """From RGB [1, 3, H, W]."""
        image = (image * LUMA).sum(1, keepdims=True) if self.channels == 1 else image
        image = image.repeat(self.batch, 0).transpose(self.order).squeeze(self.absent)
        return image.round().clip(0, 255).astype(np.uint8) if self.is_bytes else image

    @property
    def order(self) -> list[int]:
        return [0, 2, 3, 1] if self.layout.endswith("C") else [0, 1, 2, 3]

    @property
    def absent(self) -> tuple[int, ...]:
        return tuple(axis for axis, name in enumerate("NC") if name not in self.layout)


def onnx_variants(path: Path, sizes: list[Size] | None, output: str | None) -> list[Variant]:
    proto, session = _open(path)
    failures = []
    for reading in _readings(path, session):
        native = reading.size[0] or 224, reading.size[1] or 224
        card = _card(path, proto, reading, native)
        try:
            variants = at_sizes(partial(_variant, proto, session, reading, card, output), sizes, native)
        except GearshiftError as error:
            failures.append(error)
            continue
        log.info(
            "%s takes %s, %s%s",
            path.name,
            reading.layout,
            "grey" if reading.channels == 1 else "colour",
            "" if sizes or all(reading.size) else ", at any size; guessed 224, and --resolutions sets it",
        )
        return variants
    raise failures[0]


def _open(path: Path) -> tuple[onnx.ModelProto, InferenceSession]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 30} GB")
        proto = onnx.load(path, "protobuf", load_external_data=False)
        if not proto.graph.node:
            raise ValueError("it holds no graph")
        entries = (entry for tensor in proto.graph.initializer for entry in tensor.external_data)
        for file in {entry.value for entry in entries if entry.key == "location"}:
            if not (path.parent / file).exists():
                raise GearshiftError(
                    f"{path} keeps its weights in {file}, which is missing. Put it beside it."
                )
        onnx.load_external_data_for_model(proto, str(path.parent))
        proto = in_float32(proto)
        return proto, open_session(proto.SerializeToString())
    except GearshiftError:
        raise
    except Exception as error:  # protobuf's, ONNX's and ONNX Runtime's errors share no base class
        raise GearshiftError(
            f"{path} is not a whole ONNX model that ONNX Runtime can load: {first_line(error)}. "
            "Copy or export it again."
        ) from error


def _readings(path: Path, session: InferenceSession) -> list[_Input]:
    inputs, found = session.get_inputs(), []
    if len(inputs) == 1 and inputs[0].type in ("tensor(float)", "tensor(uint8)"):
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        for layout in LAYOUTS.get(len(shape), ()):
            axes = dict(zip(layout, shape, strict=True))
            size, batch, channels = (axes["H"], axes["W"]), axes.get("N") or 1, axes.get("C", 1)
            is_picture = all(side is None or 3 < side <= MAX_SIDE for side in size)
            if is_picture and batch <= MAX_BATCH and (layout, batch) != ("NHW", 3):
                is_bytes = inputs[0].type == "tensor(uint8)"
                found += [_Input(layout, n, size, batch, is_bytes) for n in (3, 1) if channels in (n, None)]
    if not found:
        taken = ", ".join(f"'{each.name}' {each.type} {each.shape}" for each in inputs)
        raise GearshiftError(f"{path} takes {taken}, not one grey or colour image. {NOT_A_CLASSIFIER}")
    return found


def _card(path: Path, proto: onnx.ModelProto, reading: _Input, size: Size) -> Card:
    """A graph cannot say how its pixels were scaled, so this follows each framework's habit."""
    card = Card(path.name, size, Framing(), labels=_labels(proto))
    if reading.is_bytes or _scales_its_own_pixels(proto.graph):
        return replace(card, mean=(0, 0, 0), std=(1 / 255,) * 3)
    if proto.producer_name == "pytorch" and reading.channels == 3 and not card.labels:
        return Card(path.name) if size == (224, 224) else card
    return replace(card, mean=(0, 0, 0), std=(1, 1, 1))


def _scales_its_own_pixels(graph: onnx.GraphProto) -> bool:
    """Whether it divides by about 255 or 127.5 before its first layer, as Keras models do."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Conv", "Gemm", "MatMul"):
            break
        elif node.op_type in ("Mul", "Div"):
            factors = [
                constants[name] for name in node.input if name in constants and constants[name].data_type
            ]
            if factors and (factor := float(np.abs(onnx.numpy_helper.to_array(factors[0])).mean())):
                return 50 < (factor if node.op_type == "Div" else 1 / factor) < 260
    return False


def _labels(proto: onnx.ModelProto) -> list[str]:
    """Ultralytics keeps them in the metadata."""
    for entry in proto.metadata_props:
        with suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
            if entry.key == "names":
                names = ast.literal_eval(entry.value)
                return [str(names[index]) for index in range(len(names))]
    return []


def _variant(
    proto: onnx.ModelProto,
    session: InferenceSession,
    reading: _Input,
    card: Card,
    output: str | None,
    size: Size,
) -> Variant:
    def run(image: np.ndarray, names: list[str] | None) -> list[np.ndarray]:
        results = map(np.asarray, session.run(names, {session.get_inputs()[0].name: reading.feed(image)}))
        return [each[:1] if reading.batch > 1 and each.ndim else each for each in results]

    cannot = f"{card.name} cannot run at resolution {size_name(size)}"
    if any(own not in (None, side) for own, side in zip(reading.size, size, strict=True)):
        raise GearshiftError(f"{cannot}: its input is fixed at {size_name(card.size)}. Drop --resolutions.")
    try:
        results = run(np.zeros((1, 3, *size), np.float32), None)
    except Exception as error:
        raise GearshiftError(f"{cannot}: {first_line(error)}. Choose other --resolutions.") from error
    outputs = {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}
    name = _scores_among(outputs, output, card.name)
    if any(node.op_type == "TopK" and name in node.output for node in proto.graph.node):
        raise GearshiftError(f"{card.name} gives only its best few scores. Export it again without the TopK.")

    def scores(images: np.ndarray) -> np.ndarray:
        return np.stack([run(image[None], [name])[0].ravel() for image in images])

    def graph() -> ir.Model:
        model = free_batch(_fed_rgb(at_our_opset(proto), reading, name, size), size, reading.batch, scores)
        return optimizer.optimize(model)

    return Variant(card, size, outputs[name].size, scores, graph, grey=reading.channels == 1, guessed=True)


def _scores_among(outputs: dict[str, np.ndarray], asked: str | None, model: str) -> str:
    rows = [name for name, value in outputs.items() if value.dtype == np.float32 and is_one_row(value.shape)]
    rows = [name for name in rows if outputs[name].size]
    named = [name for name in rows if re.search("logit|prob", name, re.I)]
    listed = ", ".join(f"'{name}' {value.dtype} {list(value.shape)}" for name, value in outputs.items())
    if asked and asked not in rows:
        raise GearshiftError(f"'{asked}' is no list of float scores. {model} gives {listed}.")
    has_maps = any(
        not is_one_row(value.shape) or re.search("box", name, re.I) for name, value in outputs.items()
    )
    if not asked and (not rows or (has_maps and not named)):
        raise GearshiftError(
            f"{model} gives {listed}, like a detector, a segmenter or a bare backbone. {NOT_A_CLASSIFIER}"
            + " If one output is that, name it with --output." * bool(rows)
        )
    if not asked and len({outputs[name].size for name in named or rows}) > 1:
        raise GearshiftError(f"{model} gives {listed}. Name the class scores with --output.")
    return asked or (named or rows)[0]


def _fed_rgb(model: ir.Model, reading: _Input, output: str, size: Size) -> ir.Model:
    """The model from RGB [N, 3, H, W] to its scores alone."""
    graph = model.graph
    if len(graph.outputs) > 1:
        log.info("Taking the scores from '%s'; --output names another", output)
    graph.outputs[:] = [value for value in graph.outputs if value.name == output]
    builder = extend(graph, "imported")
    op, theirs = builder.op, graph.inputs.pop()
    image = builder.input("imported/rgb", FLOAT, [BATCH, 3, *size])
    if reading.channels == 1:
        image = op.ReduceSum(op.Mul(image, constant(op, "luma", LUMA)), [1])
    if reading.layout.endswith("C"):
        image = op.Transpose(image, perm=reading.order)
    if reading.absent:
        image = op.Squeeze(image, list(reading.absent))
    if reading.is_bytes:  # TensorRT takes no bytes inside a graph, so they stay floats until the model's Cast
        image = op.Round(image)
        if any(node.op_type != "Cast" for node in theirs.consumers()):
            image = op.Cast(image, to=ir.DataType.UINT8)
    theirs.replace_all_uses_with(image)
    graph.sort()
    RemoveUnusedNodesPass()(model)
    return model
