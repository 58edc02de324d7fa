"""Choosing an INT8 gear's ranges, and the layers that stay in float, by trial."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnxscript import optimizer

from ...bundle import Form
from ...core import log
from ..gate import feature_error
from .activations import Layer, observe
from .forms import LARGEST_STEP, Ranges, in_int8, int8_nodes, layers_of, stored_weights, with_half_remainder
from .rounding import Feedback, rounded
from .sensitivity import features_of, harm_of_each
from .stem import with_fast_stem

TRIAL_SHARE = 6  # one image in so many is kept apart to judge the trials
# Of the images, the share whose extremes a range holds. Holding all clips nothing, but one odd image then
# coarsens every step.
COVERAGES = (1.0, 0.95, 0.5)
GOOD_ENOUGH = 0.12  # the features' error, beside their length; about 93% of fine-grained answers then stay
WORTH_IT = 0.9  # of the error, for layers to stay in float
MOST_IN_FLOAT = 0.25  # of the work
# Depthwise networks lose more answers to the same error, and less speed to layers in float.
GOOD_ENOUGH_IF_DEPTHWISE = 0.06
MOST_IN_FLOAT_IF_DEPTHWISE = 0.8
FEW_JUDGES = 6  # images, for each layer's own trial
SMALL_SIDE = 128


class Trial(NamedTuple):
    error: float
    model: onnx.ModelProto
    ranges: Ranges
    layers: list[Layer]


def quantise(
    name: str, gear: onnx.ModelProto, pictures: Sequence[np.ndarray], judged: str = "features"
) -> dict[Form, onnx.ModelProto]:
    """`judged` is the output whose error decides between trials."""
    model = onnx.shape_inference.infer_shapes(optimizer.optimize(gear))  # folds batch norm
    if not (layers := layers_of(model.graph)):
        log.warning("Left out %s: the model has no float layer before its classifier.", name)
        return {}
    trials = _Trials(model, layers, pictures, judged)
    cpu = trials.best("cpu")
    gpu = trials.best("gpu")
    if in_float := len(layers) - len(cpu.layers):
        log.info("%s keeps %d sensitive layers of %d in float.", name, in_float, len(layers))
    if depthwise := sum(layer.is_depthwise for layer in layers):
        log.info(
            "%s may be no faster than FP32 on a CPU: it has depthwise layers (%d), as MobileNets do, and "
            "converting for the float steps between them is slow. `run` uses it only if it pays.",
            name,
            depthwise,
        )
    return {"cpu": with_fast_stem(cpu.model), "gpu": with_half_remainder(gpu.model)}


class _Trials:
    """Trials are judged by the features, which show an error long before the answers do."""

    def __init__(
        self, model: onnx.ModelProto, layers: list[Layer], pictures: Sequence[np.ndarray], judged: str
    ) -> None:
        self._judged = judged
        self._model = model
        self._layers = layers
        self._judges = pictures[::TRIAL_SHARE]
        others = [picture for at, picture in enumerate(pictures) if at % TRIAL_SHARE]
        self._seen = observe(model, int8_nodes(model.graph, layers), layers, _varied(others))
        moments = self._seen.moments
        self._feedback = {name: Feedback.of(moments.pop(name)) for name in list(moments)}
        is_depthwise = any(layer.is_depthwise for layer in layers)
        self._good_enough = GOOD_ENOUGH_IF_DEPTHWISE if is_depthwise else GOOD_ENOUGH
        self._most_in_float = MOST_IN_FLOAT_IF_DEPTHWISE if is_depthwise else MOST_IN_FLOAT
        self._wanted = features_of(model, "cpu", self._judges, judged)
        self._steps: dict[tuple[str, Form], np.ndarray] = {}

    def best(self, form: Form) -> Trial:
        trials = (self._try(form, self._seen.ranges(share), self._layers) for share in COVERAGES)
        best = min(trials, key=lambda trial: trial.error)
        if best.error <= self._good_enough:
            return best
        for layers in self._without_the_sensitive(best):
            trial = self._try(form, best.ranges, layers)
            best = trial if trial.error < WORTH_IT * best.error else best
            if best.error <= self._good_enough:
                break
        return best

    def _without_the_sensitive(self, whole: Trial) -> Iterator[list[Layer]]:
        """Ever fewer layers, each time with half of the harm. Those that do most for their work go first."""
        work = self._seen.work
        judges = self._judges[:: max(len(self._judges) // FEW_JUDGES, 1)]
        harm = harm_of_each(self._model, whole.model, self._layers, judges, self._judged)
        least_work = sum(work.values()) / len(work)  # since converting costs something too
        left = sorted(
            self._layers, key=lambda layer: harm[layer.node.name] / (work[layer.node.name] + least_work)
        )

        def total(figures: Mapping[str, float]) -> float:
            return sum(figures[layer.node.name] for layer in left)

        all_work = total(work)
        wanted = total(harm) / 2
        while left[1:] and total(work) - work[left[-1].node.name] >= (1 - self._most_in_float) * all_work:
            left.pop()
            if total(harm) <= wanted:
                wanted = total(harm) / 2
                yield list(left)
        yield left

    def _try(self, form: Form, ranges: Ranges, layers: list[Layer]) -> Trial:
        model = in_int8(self._model, form, layers, ranges)
        stored = stored_weights(model.graph)
        for layer in layers:
            name = layer.node.name
            if name in stored and name in self._feedback:
                tensor, scales = stored[name]
                if (name, form) not in self._steps:
                    self._steps[name, form] = self._rounded(layer, scales, LARGEST_STEP[form])
                tensor.CopyFrom(numpy_helper.from_array(self._steps[name, form], tensor.name))
        features = features_of(model, form, self._judges, self._judged)
        return Trial(feature_error(features, self._wanted), model, ranges, layers)

    def _rounded(self, layer: Layer, scales: np.ndarray, largest: int) -> np.ndarray:
        steps = rounded(layer.filters / scales.reshape(-1, 1), self._feedback[layer.node.name], largest)
        return steps.reshape(layer.weights.shape) if layer.filters_first else steps.T


def _varied(pictures: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Weights that are fitted to few places suit only those, and a small picture has few."""
    for picture in pictures:
        yield from (picture, picture[:, ::-1].copy())
        if min(picture.shape[:2]) <= SMALL_SIDE:
            yield np.roll(picture[::-1, :, ::-1], picture.shape[1] // 5, 1)
            yield np.roll(picture[::-1, ::-1][..., [1, 2, 0]], picture.shape[0] // 3, 0)
