"""One FP32 gear and its copies: made, checked, given their temperatures and thresholds, and staged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import replace
from onnxruntime import InferenceSession

from ...bundle import Bundle, Form, Framing, Gear, Graph, Precision, Role
from ...calibration.checks import Checks
from ...calibration.fp16 import halve
from ...calibration.gate import Gate
from ...calibration.int8.quantiser import quantise
from ...calibration.int8.transformer import TransformerQuantiser, is_transformer
from ...calibration.ood import carried_threshold
from ...calibration.scores import answers_of, run_graph, run_on, session_of, share
from ...calibration.shortfall import ASSUMED_DISAGREEMENTS, ASSUMED_LEAD
from ...calibration.temperature import tempered
from ...core import first_line, log
from ..graphs.builder import finish
from ..graphs.head import with_head
from ..graphs.temperature import set_temperature
from ..graphs.weights import read_weights
from ..writer import BundleWriter, Probes

FORMS: tuple[Form, ...] = ("cpu", "gpu")


@dataclass
class Draft:
    """A gear before it is written. Only INT8 has a graph for each form; the others' one graph serves both.

    A taught gear's `head` takes the temperature, so that its own file stays as other bundles have it.
    """

    gear: Gear
    models: dict[Form, onnx.ModelProto]
    weights: str | None = None  # the file that an existing graph reads
    head: onnx.ModelProto | None = None
    is_new: bool = False
    temperatures: dict[Form, float | None] = field(default_factory=dict)
    probs: dict[Form, np.ndarray] = field(default_factory=dict)  # without a temperature
    region_probs: dict[Form, np.ndarray] = field(default_factory=dict)  # for recall, if framed otherwise
    features: dict[Form, np.ndarray] = field(default_factory=dict)  # where it has no answers of its own
    ood_scores: dict[Form, np.ndarray] = field(default_factory=dict)  # where the OOD scorer reads features

    def served_by(self, form: Form) -> tuple[Form, ...]:
        return (form,) if self.gear.precision == "int8" else FORMS

    def describe(self, form: Form) -> str:
        return self.gear.name + f" for the {form.upper()}" * (self.gear.precision == "int8")


class Drafter:
    def __init__(self, bundle: Bundle, checks: Checks, gate: Gate, precisions: Sequence[Precision]) -> None:
        self._bundle = bundle
        self._checks = checks
        self._gate = gate
        self._precisions = precisions
        self._transformers = TransformerQuantiser()
        self._framing = bundle.manifest.framing
        self.originals = [gear for gear in bundle.manifest.gears if gear.precision == "fp32"]
        self._right_answers = self._for_ranking()

    def drafts(self, original: Gear) -> list[Draft]:
        """The gear itself, the copies that it keeps, and the new copies that pass the gate."""
        manifest = self._bundle.manifest
        family = [gear for gear in manifest.gears if gear.stem == original.stem]
        # A copy that was taught has a head and an OOD scorer for its own features. A new one would not.
        taught = {gear.precision for gear in family if manifest.taught and gear.ood_scorer}
        to_make: list[Precision] = [each for each in self._precisions if each not in taught]
        kept = [self._opened(gear) for gear in family if gear.precision not in to_make]
        first = next(draft for draft in kept if draft.gear.name == original.name)
        drafts = [*kept, *self._copies(first, to_make)]
        self._measure(drafts)
        for draft in drafts:
            if draft.is_new:
                self._inherit_thresholds(draft, first)
            else:
                self._rank(draft)
        drafts = [draft for draft in drafts if not draft.is_new or self._passes(draft, first)]
        for draft in drafts:
            self._fit_scores(draft)
        return drafts

    def _for_ranking(self) -> np.ndarray | None:
        """The labels or else the largest gear's answers, unless the bundle has as good a ranking already."""
        checks = self._checks
        first = self.originals[0]
        is_ranked = first.accuracy is not None or (checks.truth is None and first.agreement is not None)
        is_as_telling = checks.are_fresh and (checks.truth is not None or first.accuracy is None)
        has_more = checks.in_gate.sum() > first.sample_size
        if self._bundle.manifest.is_one_class or (is_ranked and not (is_as_telling and has_more)):
            return None
        if checks.truth is not None:
            return checks.truth
        largest = max(self.originals, key=lambda gear: gear.macs)
        graph = self._runnable(self._opened(largest), "cpu")
        pictures = checks.images.pictures("Ranking gears")
        probs = run_on(graph, pictures, largest.size, self._framing, "probs")
        return answers_of(probs[checks.in_gate], self._gate.multi_label)

    def _opened(self, gear: Gear) -> Draft:
        forms = self._bundle.graph(gear.name).forms
        forms = forms if gear.precision == "int8" else {"cpu": forms["cpu"]}
        models: dict[Form, onnx.ModelProto] = {f: self._plain(forms[f].file) for f in FORMS if f in forms}
        head = self._plain(self._bundle.form(gear.head, "cpu").file) if gear.head else None
        return Draft(gear, models, next(iter(forms.values())).weights, head)

    def _plain(self, file: str) -> onnx.ModelProto:
        """The graph in `file`, without its temperature."""
        model = onnx.load(self._bundle.path(file), load_external_data=False)
        set_temperature(model, None)
        return model

    def _runnable(self, draft: Draft, form: Form) -> bytes:
        whole = self._whole(draft.models[form])
        return (with_head(whole, draft.head, None) if draft.head else whole).SerializeToString()

    def _whole(self, model: onnx.ModelProto) -> onnx.ModelProto:
        whole = onnx.ModelProto.FromString(model.SerializeToString())
        read_weights(whole, self._bundle)
        return whole

    def _copies(self, original: Draft, precisions: Sequence[Precision]) -> Iterator[Draft]:
        gear = original.gear
        for precision in precisions:
            whole = self._whole(original.models["cpu"])
            name = f"{gear.stem}-{precision}"
            if precision == "int8":
                images = self._checks.for_ranges
                resized = images.resized(gear.size, self._framing, f"Reading images for {name}")
                pictures = [picture for picture, _ in resized]
                make = self._transformers.quantise if is_transformer(whole) else partial(quantise, name)
                models = make(whole, pictures)
            else:
                models: dict[Form, onnx.ModelProto] = {"cpu": halve(whole)}
            models = {form: finish(ir.from_proto(model)) for form, model in models.items()}
            copy = replace(gear, name=name, precision=precision)
            yield Draft(copy, models, head=original.head, is_new=True)

    def _measure(self, drafts: list[Draft]) -> None:
        sessions: list[tuple[Draft, Form, InferenceSession]] = []
        for draft in drafts:
            for form in draft.models:
                try:
                    sessions.append((draft, form, session_of(self._runnable(draft, form), form)))
                except Exception as error:  # ONNX Runtime's errors share no base class
                    if not draft.is_new:
                        raise
                    message = "Left out %s. Is the model quantised already? %s"
                    log.warning(message, draft.describe(form), first_line(error))
        manifest = self._bundle.manifest
        gear = drafts[0].gear

        def outputs(framing: Framing) -> Iterator[tuple[Draft, Form, list[np.ndarray]]]:
            """Each picture is read once for all the sessions, and not kept."""
            resized = self._checks.images.resized(gear.size, framing, f"Checking {gear.stem}")
            rows = [
                [run_graph(session, [picture], "probs", "features") for *_, session in sessions]
                for picture, _ in resized
            ]
            for (draft, form, _), own in zip(sessions, zip(*rows, strict=True), strict=True):
                yield draft, form, [np.concatenate(each) for each in zip(*own, strict=True)]

        for draft, form, (probs, features) in outputs(manifest.framing):
            draft.probs[form] = probs
            if manifest.is_untaught or draft.gear.needs_head:
                draft.features[form] = features
            if draft.gear.ood_scorer and not (manifest.ood_scorer and manifest.ood_scorer.size):
                ood_scorer = session_of(self._bundle.graph_file(draft.gear.ood_scorer, "cpu").path)
                draft.ood_scores[form] = np.asarray(ood_scorer.run(None, {"features": features})[0])
        if self._checks.recall and manifest.region_framing != manifest.framing:
            for draft, form, (probs, _) in outputs(manifest.region_framing):
                draft.region_probs[form] = probs

    def _inherit_thresholds(self, copy: Draft, original: Draft) -> None:
        """The original's OOD scorer reads the copy's features too, but scores them a little otherwise."""

        def carried(thresholds: dict[Form, float]) -> dict[Form, float]:
            found = {}
            for form in copy.probs if thresholds else ():
                limit = thresholds["cpu"]
                if copy.ood_scores:
                    limit = carried_threshold(limit, original.ood_scores["cpu"], copy.ood_scores[form])
                found |= dict.fromkeys(copy.served_by(form), limit)
            return found

        own, of_regions = map(carried, (original.gear.thresholds, original.gear.region_thresholds))
        copy.gear = replace(copy.gear, thresholds=own, region_thresholds=of_regions)

    def _verdicts(self, draft: Draft, form: Form) -> np.ndarray:
        """Probabilities to judge a copy by. A model of one class has only its flag to get wrong."""
        if not (self._bundle.manifest.is_one_class and draft.ood_scores):
            return draft.probs[form][self._checks.in_gate]
        is_flagged = draft.ood_scores[form][self._checks.in_gate] > draft.gear.thresholds[form]
        return np.eye(2)[is_flagged.astype(int)]

    def _rank(self, draft: Draft) -> None:
        if self._right_answers is None or draft.features:
            return
        by_form = dict(draft.gear.by_form)
        labelled = self._checks.truth is not None
        for form, probs in reversed(draft.probs.items()):
            answers = answers_of(probs[self._checks.in_gate], self._gate.multi_label)
            right = share(answers == self._right_answers)
            figures = {"accuracy": right if labelled else None, "agreement": None if labelled else right}
            for each in by_form.keys() & draft.served_by(form):
                by_form[each] = replace(by_form[each], **figures)
            draft.gear = replace(draft.gear, by_form=by_form, images=len(self._right_answers), **figures)

    def _passes(self, copy: Draft, original: Draft) -> bool:
        """Whether any form of the copy passes the gate. The forms that fail are dropped."""
        by_form = {}
        before = self._verdicts(original, "cpu")
        for form in list(copy.probs):
            what = copy.describe(form)
            after = self._verdicts(copy, form)
            if copy.features:
                figures = self._gate.by_features(what, original.features["cpu"], copy.features[form])
            else:
                figures = self._gate.figures(what, original.gear, before, after, self._checks.truth)
            if figures:
                by_form |= dict.fromkeys(copy.served_by(form), figures)
            else:
                del copy.probs[form]
        copy.models = {form: copy.models[form] for form in copy.probs}
        if not by_form:
            return False
        own, of_regions = (
            {form: each[form] for form in by_form if each}
            for each in (copy.gear.thresholds, copy.gear.region_thresholds)
        )
        gear = replace(copy.gear, thresholds=own, region_thresholds=of_regions)
        if gear.shortfall is not None and not copy.features:  # its changed answers count against it
            changed = 1 - min(figures.fp32_agreement or 0 for figures in by_form.values())
            gear = replace(
                gear, shortfall=share(gear.shortfall + changed * ASSUMED_LEAD / ASSUMED_DISAGREEMENTS)
            )
        copy.gear = replace(gear, images=original.gear.images, by_form=by_form).on(min(by_form))
        return True

    def _fit_scores(self, draft: Draft) -> None:
        temperatures = draft.temperatures
        thresholds = {}
        for form, probs in draft.probs.items():
            temperatures[form] = (
                None if draft.features else self._checks.temperature(probs, draft.gear.temperature)
            )
            framed = [each[form] for each in (draft.probs, draft.region_probs) if each]
            what = draft.describe(form)
            found = self._checks.threshold(what, [tempered(each, temperatures[form]) for each in framed])
            thresholds |= {} if found is None else dict.fromkeys(draft.served_by(form), found)
        temperature = temperatures[min(temperatures)]
        head = f"head-{draft.gear.name}" if draft.head else None
        draft.gear = replace(draft.gear, temperature=temperature, recall_thresholds=thresholds, head=head)
        draft.probs, draft.region_probs, draft.features = {}, {}, {}


def stage(writer: BundleWriter, drafts: list[Draft], bundle: Bundle) -> list[Graph]:
    """`drafts` come from originals that share their weights, and so their new FP16 copies do."""
    halves = [draft for draft in drafts if draft.is_new and draft.gear.precision == "fp16"]
    name = (drafts[0].weights or "").partition("-fp32")[0]
    weights = writer.add_weights(f"{name}-fp16", [draft.models["cpu"] for draft in halves])
    for draft in halves:
        draft.weights = weights
    return [graph for draft in drafts for graph in _staged(writer, draft, bundle)]


def _staged(writer: BundleWriter, draft: Draft, bundle: Bundle) -> Iterator[Graph]:
    gear = draft.gear
    original = bundle.gear(f"{gear.stem}-fp32")

    def staged(name: str, role: Role, models: Mapping[Form, onnx.ModelProto], probes: Probes) -> Graph:
        forms = {}
        for form, model in models.items():
            set_temperature(model, None if role == "gear" and draft.head else draft.temperatures[form])
            kind = (gear.precision, draft.weights) if role == "gear" else ("fp32", None)
            forms |= dict.fromkeys(draft.served_by(form), writer.add_graph(name, model, probes, *kind, form))
        return Graph(name, role, forms)

    if draft.head and gear.head and original.head:
        width = draft.head.graph.input[0].type.tensor_type.shape.dim[1].dim_value
        probes = _probes_of(bundle, original.head, "features", np.float32, width)
        yield staged(gear.head, "head", dict.fromkeys(draft.models, draft.head), probes)
    if draft.head and not draft.is_new:
        yield bundle.graph(gear.name)
    else:
        probes = _probes_of(bundle, original.name, "image", np.uint8, *gear.size, 3)
        yield staged(gear.name, "gear", draft.models, probes)


def _probes_of(bundle: Bundle, graph: str, tensor: str, dtype: type, *shape: int) -> Probes:
    """The inputs that a graph is checked with."""
    files = (bundle.path(probe.inputs) for probe in bundle.form(graph, "cpu").probes)
    inputs = (msgspec.msgpack.decode(file.read_bytes())[tensor] for file in files)
    return [{tensor: np.frombuffer(raw, dtype).reshape(-1, *shape)} for raw in inputs]
