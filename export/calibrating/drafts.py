"""One FP32 gear and its copies: made, checked, given their temperatures and thresholds, and staged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import replace
from onnx.external_data_helper import load_external_data_for_model
from onnxruntime import InferenceSession

from ...bundle.framing import Framing
from ...bundle.manifest import UNSTATED_IMAGES, Form, Gear, Graph, Precision
from ...bundle.reading import Bundle
from ...calibration.checks import Checks
from ...calibration.detection import carried_threshold
from ...calibration.fp16 import halve
from ...calibration.gate import Gate
from ...calibration.int8.choosing import quantise
from ...calibration.scoring import answers_of, run_on, session_of, share
from ...calibration.temperature import tempered
from ...core.errors import first_line
from ...core.progress import log
from ..graphs.builder import finish
from ..graphs.head import with_head
from ..graphs.temperature import set_temperature
from ..writer import BundleWriter, Tensors

FORMS: tuple[Form, ...] = ("cpu", "gpu")


@dataclass
class Draft:
    """A gear before it is written. Only INT8 has a graph for each form; the others' one graph serves both."""

    gear: Gear
    models: dict[Form, onnx.ModelProto]
    weights: str | None = None  # the file that an existing graph reads
    is_new: bool = False
    probs: dict[Form, np.ndarray] = field(default_factory=dict)  # without a temperature
    region_probs: dict[Form, np.ndarray] = field(default_factory=dict)  # where those differ, and matter
    strangeness: dict[Form, np.ndarray] = field(default_factory=dict)  # by a detector that reads features

    def served_by(self, form: Form) -> tuple[Form, ...]:
        return (form,) if self.gear.precision == "int8" else FORMS

    def describe(self, form: Form) -> str:
        return self.gear.name + f" for the {form.upper()}" * (self.gear.precision == "int8")


class Drafter:
    def __init__(self, bundle: Bundle, checks: Checks, gate: Gate, precisions: Sequence[Precision]) -> None:
        self._bundle, self._checks, self._gate, self._precisions = bundle, checks, gate, precisions
        self._framing = bundle.manifest.framing
        self.originals = [gear for gear in bundle.manifest.gears if gear.precision == "fp32"]
        self._right_answers = self._for_ranking()

    def drafts(self, original: Gear) -> list[Draft]:
        """The gear itself, the copies that it keeps, and the new copies that pass the gate."""
        manifest = self._bundle.manifest
        family = [gear for gear in manifest.gears if gear.stem == original.stem]
        # A copy that was taught has a head and a detector for its own features, which a new one would lack.
        taught = [gear for gear in family if manifest.taught and gear.detector]
        kept = [
            self._opened(gear) for gear in family if gear in taught or gear.precision not in self._precisions
        ]
        first = next(draft for draft in kept if draft.gear.name == original.name)
        lacking: list[Precision] = [
            each for each in self._precisions if each not in {gear.precision for gear in taught}
        ]
        drafts = [*kept, *self._copies(first, lacking)]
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
        checks, first = self._checks, self.originals[0]
        is_ranked = first.accuracy is not None or (checks.truth is None and first.agreement is not None)
        is_as_telling = checks.are_fresh and (checks.truth is not None or first.accuracy is None)
        has_more = checks.in_gate.sum() > (first.images or UNSTATED_IMAGES)
        if self._bundle.manifest.is_one_class or (is_ranked and not (is_as_telling and has_more)):
            return None
        if checks.truth is not None:
            return checks.truth
        largest = max(self.originals, key=lambda gear: gear.macs)
        graph = self._whole(self._opened(largest).models["cpu"]).SerializeToString()
        pictures = checks.images.pictures("Ranking gears")
        probs = run_on(graph, pictures, largest.size, self._framing, "probs")
        return answers_of(probs[checks.in_gate], self._gate.multi_label)

    def _opened(self, gear: Gear) -> Draft:
        forms = self._bundle.graph(gear.name).forms
        forms = forms if gear.precision == "int8" else {"cpu": forms["cpu"]}
        draft = Draft(replace(gear, head=None), {}, next(iter(forms.values())).weights)
        for form in FORMS:
            if form in forms:
                draft.models[form] = self._plain(forms[form].file, gear.head)
        return draft

    def _plain(self, file: str, head: str | None) -> onnx.ModelProto:
        """Without a temperature. A head goes inside, so that INT8 is judged by the answers that it gives."""
        model = onnx.load(self._bundle.path(file), load_external_data=False)
        set_temperature(model, None)
        return with_head(model, onnx.load(self._bundle.graph_file(head, "cpu").path), None) if head else model

    def _whole(self, model: onnx.ModelProto) -> onnx.ModelProto:
        whole = onnx.ModelProto.FromString(model.SerializeToString())
        load_external_data_for_model(whole, str(self._bundle.folder))
        return whole

    def _copies(self, original: Draft, precisions: Sequence[Precision]) -> Iterator[Draft]:
        gear = original.gear
        for precision in precisions:
            whole, name = self._whole(original.models["cpu"]), f"{gear.stem}-{precision}"
            if precision == "int8":
                resized = self._checks.for_ranges.resized(
                    gear.size, self._framing, f"Reading images for {name}"
                )
                models = quantise(name, whole, [picture for picture, _ in resized])
            else:
                models: dict[Form, onnx.ModelProto] = {"cpu": halve(whole)}
            models = {form: finish(ir.from_proto(model)) for form, model in models.items()}
            yield Draft(replace(gear, name=name, precision=precision), models, is_new=True)

    def _measure(self, drafts: list[Draft]) -> None:
        sessions: list[tuple[Draft, Form, InferenceSession]] = []
        for draft in drafts:
            for form, model in draft.models.items():
                try:
                    sessions.append((draft, form, session_of(self._whole(model).SerializeToString(), form)))
                except Exception as error:  # ONNX Runtime's errors share no base class
                    if not draft.is_new:
                        raise
                    message = "Left out %s. Is the model quantised already? %s"
                    log.warning(message, draft.describe(form), first_line(error))
        manifest, gear = self._bundle.manifest, drafts[0].gear

        def outputs(framing: Framing) -> Iterator[tuple[Draft, Form, list[np.ndarray]]]:
            resized = self._checks.images.resized(gear.size, framing, f"Checking {gear.stem}")
            rows = [
                [session.run(["probs", "features"], {"image": picture[None]}) for *_, session in sessions]
                for picture, _ in resized
            ]
            for (draft, form, _), own in zip(sessions, zip(*rows, strict=True), strict=True):
                yield draft, form, [np.concatenate(each) for each in zip(*own, strict=True)]

        for draft, form, (probs, features) in outputs(manifest.framing):
            draft.probs[form] = probs
            if draft.gear.detector and not (manifest.detector and manifest.detector.size):
                detector = session_of(self._bundle.graph_file(draft.gear.detector, "cpu").path)
                draft.strangeness[form] = np.asarray(detector.run(None, {"features": features})[0])
        if self._checks.recall and manifest.region_framing != manifest.framing:
            for draft, form, (probs, _) in outputs(manifest.region_framing):
                draft.region_probs[form] = probs

    def _inherit_thresholds(self, copy: Draft, original: Draft) -> None:
        """The original's detector reads the copy's features too, but scores them a little otherwise."""

        def carried(thresholds: dict[Form, float]) -> dict[Form, float]:
            found = {}
            for form in copy.probs if thresholds else ():
                threshold = thresholds["cpu"]
                if copy.strangeness:
                    threshold = carried_threshold(
                        threshold, original.strangeness["cpu"], copy.strangeness[form]
                    )
                found |= dict.fromkeys(copy.served_by(form), threshold)
            return found

        own, of_regions = carried(original.gear.thresholds), carried(original.gear.region_thresholds)
        copy.gear = replace(copy.gear, thresholds=own, region_thresholds=of_regions)

    def _verdicts(self, draft: Draft, form: Form) -> np.ndarray:
        """Probabilities to judge a copy by. A model of one class has only its flag to get wrong."""
        if not (self._bundle.manifest.is_one_class and draft.strangeness):
            return draft.probs[form][self._checks.in_gate]
        is_flagged = draft.strangeness[form][self._checks.in_gate] > draft.gear.thresholds[form]
        return np.eye(2)[is_flagged.astype(int)]

    def _rank(self, draft: Draft) -> None:
        if self._right_answers is None:
            return
        by_form, labelled = dict(draft.gear.by_form), self._checks.truth is not None
        for form, probs in reversed(draft.probs.items()):
            right = share(
                answers_of(probs[self._checks.in_gate], self._gate.multi_label) == self._right_answers
            )
            figures = {"accuracy": right if labelled else None, "agreement": None if labelled else right}
            by_form |= {
                each: replace(by_form[each], **figures) for each in draft.served_by(form) if each in by_form
            }
            draft.gear = replace(draft.gear, by_form=by_form, images=len(self._right_answers), **figures)

    def _passes(self, copy: Draft, original: Draft) -> bool:
        """Whether any form does. The others are dropped."""
        by_form, before = {}, self._verdicts(original, "cpu")
        for form in list(copy.probs):
            what, after = copy.describe(form), self._verdicts(copy, form)
            if figures := self._gate.figures(what, original.gear, before, after, self._checks.truth):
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
        copy.gear = replace(
            copy.gear,
            images=original.gear.images,
            by_form=by_form,
            thresholds=own,
            region_thresholds=of_regions,
        ).on(min(by_form))
        return True

    def _fit_scores(self, draft: Draft) -> None:
        temperatures, thresholds = {}, {}
        for form, probs in draft.probs.items():
            temperatures[form] = self._checks.temperature(probs, draft.gear.temperature)
            set_temperature(draft.models[form], temperatures[form])
            framed = [each[form] for each in (draft.probs, draft.region_probs) if each]
            found = self._checks.threshold(
                draft.describe(form), [tempered(each, temperatures[form]) for each in framed]
            )
            thresholds |= {} if found is None else dict.fromkeys(draft.served_by(form), found)
        draft.gear = replace(
            draft.gear, temperature=temperatures[min(temperatures)], recall_thresholds=thresholds
        )
        draft.probs, draft.region_probs = {}, {}


def stage(writer: BundleWriter, drafts: list[Draft], bundle: Bundle) -> list[Graph]:
    """`drafts` come from originals that share their weights, and so their new FP16 copies do."""
    halves = [draft for draft in drafts if draft.is_new and draft.gear.precision == "fp16"]
    name = (drafts[0].weights or "").partition("-fp32")[0]
    weights = writer.add_weights(f"{name}-fp16", [draft.models["cpu"] for draft in halves])
    for draft in halves:
        draft.weights = weights
    graphs = []
    for draft in drafts:
        gear, forms = draft.gear, {}
        for form, model in draft.models.items():
            probes = _probes_of(bundle, gear)
            entry = writer.add_graph(gear.name, model, probes, gear.precision, draft.weights, form)
            forms |= dict.fromkeys(draft.served_by(form), entry)
        graphs.append(Graph(gear.name, "gear", forms))
    return graphs


def _probes_of(bundle: Bundle, gear: Gear) -> list[Tensors]:
    """The pictures that its original is checked with."""
    files = (bundle.path(probe.inputs) for probe in bundle.form(f"{gear.stem}-fp32", "cpu").probes)
    images = (msgspec.msgpack.decode(file.read_bytes())["image"] for file in files)
    return [{"image": np.frombuffer(raw, np.uint8).reshape(-1, *gear.size, 3)} for raw in images]
