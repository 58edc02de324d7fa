"""Fitting each kind of OOD scorer to a bundle's gears, and staging its graphs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
import onnx
from msgspec.structs import replace

from ...bundle import Bundle, Form, Framing, Gear, Graph, OodScorer, best_first
from ...calibration.corruptions import spoilt
from ...calibration.cross_validation import hold_back
from ...calibration.dataset import Dataset
from ...calibration.ood import stand_ins, threshold
from ...calibration.scores import run_on
from ...core import GearshiftError
from ...devices.vision import Picture
from ...training.birdm.fit import fit_birdm
from ...training.pretrained import BACKBONE
from ..graphs.measures import count_macs, shapes_for_one_image
from ..graphs.ood_scorers import image_scorer
from ..graphs.parser_rules import suit_tensorrt
from ..models.tracer import trace_module
from ..samples import as_probes, gear_probes, sample_photos
from ..writer import BundleWriter
from .candidates import Candidate, Features, candidates_for, compare, scores_of, winner

Thresholds = dict[Form, float]

SPOILT_COPIES = 500


@dataclass(frozen=True)
class Fit:
    writer: BundleWriter
    bundle: Bundle
    known: Dataset
    held: Dataset  # for the thresholds alone
    examples: Dataset | None
    false_alarms: float
    gears: dict[str, Gear] = field(default_factory=dict)
    graphs: list[Graph] = field(default_factory=list)
    comparison: list[dict[str, Any]] = field(default_factory=list)

    def on_features(self, method: str) -> OodScorer:
        """Settings are chosen on the best FP32 gear. Its INT8 and FP16 copies share each OOD scorer."""
        names = self.known.class_names()
        labelled = len({*names.values()}) > 1 and "" not in names
        if method == "pds" and not labelled:
            raise GearshiftError(
                f"pds needs labels: two or more class folders in {self.known.root}, and no image outside "
                "them. Sort the images, or use --method knn."
            )
        candidates = candidates_for(method, labelled)
        framing = self.bundle.manifest.framing
        gears = best_first(self.bundle.manifest.gears)
        for at, original in enumerate(gear for gear in gears if gear.precision == "fp32"):
            copies = self.known.sample(SPOILT_COPIES * any(each.learns_spoilt for each in candidates))
            paths = self.known.paths + copies.paths
            pictures = chain(self.known.pictures(f"Features of {original.name}"), spoilt(copies.pictures()))
            known = Features(
                self._features(original, "cpu", pictures),
                np.array([names[self.known.folder_of(path)] if labelled else "" for path in paths]),
                np.arange(len(paths)) >= len(self.known),
            )
            if not at:
                candidates = [self._choose(candidates, original, known, paths)]
            model = candidates[0].fit(known)
            name = f"{candidates[0].method}-{original.stem}"
            probes = as_probes("features", self._features(original, "cpu", sample_photos()))
            self.graphs.append(self.writer.add_in_one_form(name, "detector", model, probes))
            for gear in (gear for gear in gears if gear.stem == original.stem):
                both = self._for_pictures_and_regions(framing, partial(self._thresholds, gear, model))
                self._assign(gear, name, both)
        return OodScorer(candidates[0].method, self.false_alarms)

    def birdm(self, backbone: str | None, auxiliary: Dataset | None) -> OodScorer:
        """BiRDM reads the frame itself, so one graph and one threshold serve every gear."""
        backbone = backbone or BACKBONE
        known, other_known = hold_back(self.known, 8)
        sees_all = self.bundle.manifest.framing == self.bundle.manifest.framing.uncropped()
        scorer, card, measured = fit_birdm(
            backbone, known, other_known, self._unknown(other_known), auxiliary, uncropped=sees_all
        )
        self.comparison.append({"method": "birdm", "settings": backbone, "auroc": measured, "chosen": True})
        traced = trace_module(scorer, card.size)
        suit_tensorrt(traced, card.size)
        macs = count_macs(traced.graph, shapes_for_one_image(traced, card.size))
        model = image_scorer(traced, card)
        probes = gear_probes(card.size, card.framing, "detector_image")
        weights = self.writer.add_weights("birdm", [model])
        graph = self.writer.add_in_one_form("birdm", "detector", model, probes, weights)
        self.graphs.append(graph)

        def thresholds(framing: Framing) -> Thresholds:
            pictures = self.held.pictures("Threshold of birdm")
            scores = run_on(
                self.writer.path(graph.forms["cpu"].file), pictures, card.size, framing, "ood_score"
            )
            return dict.fromkeys(get_args(Form), threshold(scores, self.false_alarms))

        both = self._for_pictures_and_regions(card.framing, thresholds)
        for gear in self.bundle.manifest.gears:
            self._assign(gear, "birdm", both)
        return OodScorer("birdm", self.false_alarms, card.size, card.framing, macs)

    def _assign(self, gear: Gear, name: str, both: tuple[Thresholds, Thresholds]) -> None:
        forms = self.bundle.graph(gear.name).forms
        own, regions = ({form: each[form] for form in forms if each} for each in both)
        self.gears[gear.name] = replace(gear, ood_scorer=name, thresholds=own, region_thresholds=regions)

    def _for_pictures_and_regions(
        self, framing: Framing, thresholds: Callable[[Framing], Thresholds]
    ) -> tuple[Thresholds, Thresholds]:
        """Regions need thresholds of their own where they are framed otherwise than whole pictures."""
        differs = self.bundle.manifest.whole_regions and framing != framing.uncropped()
        return thresholds(framing), thresholds(framing.uncropped()) if differs else {}

    def _thresholds(self, gear: Gear, ood_scorer: onnx.ModelProto, framing: Framing) -> Thresholds:
        forms = self.bundle.graph(gear.name).forms
        by_file = {}
        for form, entry in forms.items():
            if entry.file not in by_file:
                held = self._features(gear, form, self.held.pictures(f"Threshold of {gear.name}"), framing)
                by_file[entry.file] = threshold(scores_of(ood_scorer, held)[0], self.false_alarms)
        return {form: by_file[entry.file] for form, entry in forms.items()}

    def _choose(
        self, candidates: list[Candidate], gear: Gear, known: Features, paths: list[Path]
    ) -> Candidate:
        _, other_known = hold_back(self.known, 4)
        others = set(other_known.paths)
        apart = np.array([path in others for path in paths])
        unknown = self._features(gear, "cpu", self._unknown(other_known))
        aurocs = compare(candidates, known.where(~apart), known.where(apart), unknown, bool(self.examples))
        chosen = winner(aurocs)
        self.comparison.extend(
            {"method": each.method, "settings": each.settings, "auroc": auroc, "chosen": each == chosen}
            for each, auroc in aurocs.items()
        )
        return chosen

    def _unknown(self, known: Dataset) -> Iterator[Picture]:
        return self.examples.pictures("Reading unknowns") if self.examples else stand_ins(known)

    def _features(
        self, gear: Gear, form: Form, pictures: Iterable[Picture], framing: Framing | None = None
    ) -> np.ndarray:
        graph = self.bundle.graph_file(gear.name, form).path
        return run_on(graph, pictures, gear.size, framing or self.bundle.manifest.framing, "features", form)
