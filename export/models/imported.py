"""Another framework's graph as variants: in float, with its input understood and its scores found."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import optimizer

from ...bundle import Size, size_name
from ...calibration.card import Card
from ...core import GearshiftError, first_line, log
from ...devices.backends.ort import open_session
from ...devices.vision import resize
from ..graphs.gear import ends_in
from ..samples import sample_photos
from .batch_axis import free_batch
from .conventions import TAKEN, Clues, read_card, trained_size
from .float_graph import can_dequantise, dequantised
from .input_layout import Feeding, possible_feedings
from .opsets import at_our_opset, in_float32
from .variant import Doubt, Variant, at_sizes, is_one_row

OwnRuntime = Callable[[np.ndarray, int], np.ndarray]  # from an input to the output at that place

APART = 0.02  # the relative error allowed between converted scores and their own runtime's
APART_IF_QUANTISED = 0.5


class Imported:
    def __init__(self, name: str, proto: onnx.ModelProto, clues: Clues, keep_bytes: bool) -> None:
        self._name = name
        self._proto = in_float32(proto)
        self._clues = clues
        self._was_quantised = can_dequantise(self._proto)
        if self._was_quantised:
            self._proto, span = dequantised(at_our_opset(self._proto), keep_bytes)
            self._clues = clues._replace(quantised=span)
            log.info("%s is quantised. It becomes a float gear, from which `calibrate` makes INT8.", name)
        self._session = open_session(self._proto.SerializeToString())

    def variants(
        self, sizes: list[Size] | None, output: str | None, own: OwnRuntime | None = None
    ) -> list[Variant]:
        """A graph that was converted is checked against its `own` runtime."""
        failures = []
        trained = trained_size(self._proto) or (self._clues.beside and self._clues.beside.size)
        for feeding in possible_feedings(self._name, self._session):
            usual = trained or (224, 224)
            size = (feeding.size[0] or usual[0], feeding.size[1] or usual[1])
            read = read_card(self._name, self._proto, self._clues, size, feeding.layout, feeding.channels)
            try:
                variants = at_sizes(partial(self._variant, feeding, *read, output, own), sizes, size)
            except GearshiftError as error:
                failures.append(error)
                continue
            is_known = sizes or trained or all(feeding.size)
            guess = "" if is_known else ", at any size; guessed 224, and --resolutions sets it"
            colour = "grey" if feeding.channels == 1 else "colour"
            log.info("%s takes %s, %s%s", self._name, feeding.layout, colour, guess)
            return variants
        raise failures[0]

    def _variant(
        self,
        feeding: Feeding,
        card: Card,
        doubts: set[Doubt],
        asked: str | None,
        own: OwnRuntime | None,
        size: Size,
    ) -> Variant:
        outputs = self._outputs_at(feeding, card, size)
        name = _scores_among(outputs, asked, card.name)
        if any(node.op_type == "TopK" and name in node.output for node in self._proto.graph.node):
            raise GearshiftError(
                f"{card.name} gives only its best few scores. Export it again without the TopK."
            )

        def scores(images: np.ndarray) -> np.ndarray:
            return np.stack([self._run(feeding, image[None], [name])[0].ravel() for image in images])

        def graph() -> ir.Model:
            if len(outputs) > 1:
                log.info("Taking the scores from '%s'; --output names another", name)
            model = feeding.fed_rgb(at_our_opset(self._proto), name, size)
            if foreign := sorted({node.op_type for node in model.graph.all_nodes() if node.domain}):
                log.warning("TensorRT may refuse this model: %s is not standard ONNX.", ", ".join(foreign))
            return optimizer.optimize(free_batch(model, size, feeding.batch, scores))

        if own:
            resized = [resize(photo, size, card.framing) for photo in sample_photos()]
            images = card.normalise(np.stack(resized))
            theirs = [own(feeding.feed(image[None]), list(outputs).index(name)) for image in images]
            self._compare(scores(images), np.stack([each.ravel()[: outputs[name].size] for each in theirs]))
        [output] = (value for value in ir.from_proto(self._proto).graph.outputs if value.name == name)
        return Variant(
            card,
            size,
            outputs[name].size,
            scores,
            graph,
            grey=feeding.channels == 1,
            doubts=frozenset(doubts),
            multi_label=outputs[name].size > 1 and (self._clues.multi_label or ends_in(output, "Sigmoid")),
        )

    def _outputs_at(self, feeding: Feeding, card: Card, size: Size) -> dict[str, np.ndarray]:
        cannot = f"{card.name} cannot run at resolution {size_name(size)}"
        if any(own not in (None, side) for own, side in zip(feeding.size, size, strict=True)):
            raise GearshiftError(
                f"{cannot}: its input is fixed at {size_name(card.size)}. Drop --resolutions."
            )
        try:
            results = self._run(feeding, np.zeros((1, 3, *size), np.float32), None)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise GearshiftError(f"{cannot}: {first_line(error)}. Choose other --resolutions.") from error
        return {each.name: result for each, result in zip(self._session.get_outputs(), results, strict=True)}

    def _run(self, feeding: Feeding, image: np.ndarray, names: list[str] | None) -> list[np.ndarray]:
        results = self._session.run(names, {self._session.get_inputs()[0].name: feeding.feed(image)})
        return [each[:1] if feeding.batch > 1 and each.ndim else each for each in map(np.asarray, results)]

    def _compare(self, ours: np.ndarray, theirs: np.ndarray) -> None:
        apart = float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) + 1e-6))
        if not apart <= (APART_IF_QUANTISED if self._was_quantised else APART):
            raise GearshiftError(
                f"Converted, {self._name} gives scores {apart:.0%} away from its own on plain photos. "
                "Export the model that it was made from, as ONNX."
            )
        log.info("Converted, its scores are %.1f%% away from its own runtime's.", 100 * apart)


def _scores_among(outputs: dict[str, np.ndarray], asked: str | None, model: str) -> str:
    rows = [name for name, value in outputs.items() if value.dtype == np.float32 and is_one_row(value.shape)]
    rows = [name for name in rows if outputs[name].size]
    named = [name for name in rows if re.search("logit|prob", name, re.I)]
    listed = ", ".join(f"'{name}' {value.dtype} {list(value.shape)}" for name, value in outputs.items())
    if asked and asked not in rows:
        raise GearshiftError(f"'{asked}' is no list of float scores. {model} gives {listed}.")
    has_maps = any(not is_one_row(each.shape) or "box" in name.lower() for name, each in outputs.items())
    if not asked and (not rows or (has_maps and not named)):
        raise GearshiftError(
            f"{model} gives {listed}, like a segmenter, a bare backbone or a detector of another kind. "
            + TAKEN
            + " If one output holds a classifier's scores, name it with --output." * bool(rows)
        )
    if not asked and len({outputs[name].size for name in named or rows}) > 1:
        raise GearshiftError(f"{model} gives {listed}. Name the class scores with --output.")
    return asked or (named or rows)[0]
