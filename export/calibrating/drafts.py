"""One FP32 gear and its copies: made, checked, given their temperatures and thresholds, and staged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import replace
from onnx.external_data_helper import load_external_data_for_model
from onnxruntime import InferenceSession

from ...bundle.framing import Framing
from ...bundle.manifest import Form, Gear, Graph, Precision
from ...bundle.reading import Bundle
from ...calibration.checks import Checks
from ...calibration.fp16 import halve
from ...calibration.gate import Gate
from ...calibration.int8.choosing import quantise
from ...calibration.scoring import answers_of, outputs_of, run_on, session_of, share
from ...calibration.temperature import tempered
from ...core.errors import first_line
from ...core.progress import log
from ..graphs.builder import finish
from ..graphs.head import with_head
from ..graphs.temperature import set_temperature
from ..samples import gear_probes
from ..writer import BundleWriter

FORMS: tuple[Form, ...] = ("cpu", "gpu")


@dataclass
class Draft:
    """A gear before it is written. Only INT8 has a graph for each form; the others' one graph serves both."""

    gear: Gear
    models: dict[Form, onnx.ModelProto]
    weights: str | None = None  # the file that an existing graph reads
    is_new: bool = False
    probs: dict[Form, np.ndarray] = field(default_factory=dict)  # without a temperature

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
        kept = [
            self._opened(gear)
            for gear in self._bundle.manifest.gears
            if gear.stem == original.stem and gear.precision not in self._precisions
        ]
        first = next(draft for draft in kept if draft.gear.name == original.name)
        drafts = [*kept, *self._copies(first)]
        self._measure(drafts)
        for draft in kept:
            self._rank(draft)
        drafts = [draft for draft in drafts if not draft.is_new or self._passes(draft, first)]
        for draft in drafts:
            self._fit_scores(draft)
        return drafts

    def _for_ranking(self) -> np.ndarray | None:
        """The labels or else the largest gear's answers, unless the bundle has as good a ranking already."""
        checks, first = self._checks, self.originals[0]
        if first.accuracy is not None or (checks.truth is None and first.agreement is not None):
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

    def _copies(self, original: Draft) -> Iterator[Draft]:
        gear = original.gear
        for precision in self._precisions:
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
        gear = drafts[0].gear
        resized = self._checks.images.resized(gear.size, self._framing, f"Checking {gear.stem}")
        outputs = outputs_of(
            [session for *_, session in sessions], (picture for picture, _ in resized), "probs"
        )
        for (draft, form, _), probs in zip(sessions, outputs, strict=True):
            draft.probs[form] = probs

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
            draft.gear = replace(draft.gear, by_form=by_form, **figures)

    def _passes(self, copy: Draft, original: Draft) -> bool:
        """Whether any form does. The others are dropped."""
        gate, by_form = self._checks.in_gate, {}
        before = original.probs["cpu"][gate]
        for form, probs in list(copy.probs.items()):
            what = copy.describe(form)
            if figures := self._gate.figures(what, original.gear, before, probs[gate], self._checks.truth):
                by_form |= dict.fromkeys(copy.served_by(form), figures)
            else:
                del copy.probs[form]
        copy.models = {form: copy.models[form] for form in copy.probs}
        if not by_form:
            return False
        detector = self._bundle.manifest.detector
        keeps_detector = bool(detector and detector.size)  # such a one ignores the gear's features
        copy.gear = replace(
            copy.gear,
            by_form=by_form,
            detector=original.gear.detector if keeps_detector else None,
            thresholds={form: original.gear.thresholds[form] for form in by_form if keeps_detector},
        ).on(min(by_form))
        return True

    def _fit_scores(self, draft: Draft) -> None:
        temperatures, thresholds = {}, {}
        for form, probs in draft.probs.items():
            temperatures[form] = self._checks.temperature(probs, draft.gear.temperature)
            set_temperature(draft.models[form], temperatures[form])
            found = self._checks.threshold(draft.describe(form), tempered(probs, temperatures[form]))
            thresholds |= {} if found is None else dict.fromkeys(draft.served_by(form), found)
        draft.gear = replace(
            draft.gear, temperature=temperatures[min(temperatures)], recall_thresholds=thresholds
        )
        draft.probs = {}


def stage(writer: BundleWriter, drafts: list[Draft], framing: Framing) -> list[Graph]:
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
            probes = gear_probes(gear.size, framing)
            entry = writer.add_graph(gear.name, model, probes, gear.precision, draft.weights, form)
            forms |= dict.fromkeys(draft.served_by(form), entry)
        graphs.append(Graph(gear.name, "gear", forms))
    return graphs
