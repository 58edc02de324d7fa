"""`fit-ood`: add a detector of unknown frames to a bundle, with a threshold for each gear."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from ...calibration.dataset import Dataset
from ...calibration.detection import STAND_INS, fewest_for_threshold, hold_back, stand_ins, threshold
from ...calibration.scoring import run_on
from ...devices.backends import Form
from ...devices.errors import GearshiftError
from ...devices.pixels import Picture
from ...devices.progress import log
from ...runtime.bundle import Bundle, StrPath
from ...runtime.manifest import Detector, Gear, Graph, GraphForm
from ...training.birdm.fitting import fit_birdm
from ...training.pretrained import BACKBONE
from ..graphs.detectors import image_detector
from ..graphs.measures import count_macs, shapes_for_one_image
from ..samples import gear_probes, sample_photos
from ..tracing import trace_module
from ..writer import BundleWriter, write_bundle
from .candidates import Candidate, Features, candidates_for, compare, scores_of, winner

METHODS = ("auto", "pds", "birdm", "knn")
FALSE_ALARMS = (0.001, 0.5)
MOST_IMAGES, MOST_EXAMPLES = 6000, 5 * STAND_INS
FEWEST_IMAGES = 20
STEADY_FROM = 5  # false alarms expected among the held-back images


def fit_ood(
    bundle: StrPath,
    images: StrPath,
    *,
    method: str = "auto",
    false_alarms: float = 0.05,
    ood: StrPath | None = None,
    auxiliary: StrPath | None = None,
    backbone: str | None = None,
) -> dict[str, Any]:
    """Fit a detector on `images` of known things, replacing any earlier one.

    Thresholds flag the share `false_alarms` of fresh known images. `ood` holds examples of unknowns, which
    then guide the choice of method and settings. `auxiliary` and `backbone` belong to BiRDM.
    Returns the `method`, the `comparison` that chose it, and each gear's `thresholds`.
    """
    if method not in METHODS:
        raise GearshiftError(f"There is no method '{method}'. Choose {', '.join(METHODS)}.")
    if not FALSE_ALARMS[0] <= false_alarms <= FALSE_ALARMS[1]:
        raise GearshiftError(
            f"--false-alarms is a share from {FALSE_ALARMS[0]} to {FALSE_ALARMS[1]}, not {false_alarms:g}. "
            "Write 0.05 for 5%."
        )
    if method != "birdm" and (auxiliary or backbone):
        raise GearshiftError("--auxiliary and --backbone belong to BiRDM. Add --method birdm.")
    Bundle(bundle)  # a mistyped path is refused before the writer could make a folder of it
    with write_bundle(bundle) as writer:
        opened = Bundle(bundle)
        opened.verify()
        known, held = _split(Dataset.scan(images).sample(MOST_IMAGES), false_alarms)
        examples = None if ood is None else Dataset.scan(ood).sample(MOST_EXAMPLES)
        fit = _Fit(writer, opened, known, held, examples, false_alarms)
        if method == "birdm":
            others = None if auxiliary is None else Dataset.scan(auxiliary).sample(MOST_IMAGES // 3)
            detector = fit.birdm(backbone or BACKBONE, others)
        else:
            detector = fit.on_features(method)
        graphs = [graph for graph in opened.manifest.graphs if graph.role != "detector"] + fit.graphs
        gears = [fit.gears[gear.name] for gear in opened.manifest.gears]
        writer.commit(**asdict(opened.manifest) | {"gears": gears, "graphs": graphs, "detector": detector})
    return {
        "method": detector.method,
        "unknowns": "stand-ins" if examples is None else "examples",
        "comparison": fit.comparison,
        "held_back": len(held),
        "thresholds": {gear.name: gear.thresholds for gear in gears},
    }


def _split(images: Dataset, false_alarms: float) -> tuple[Dataset, Dataset]:
    """A quarter is kept for the thresholds or, where that is too few, a third or a half."""
    needed = fewest_for_threshold(false_alarms)
    for one_in in (4, 3, 2):
        known, held = hold_back(images, one_in)
        if len(held) >= needed - 1 and len(images) >= max(2 * needed, FEWEST_IMAGES):
            if len(held) < STEADY_FROM * needed:
                message = (
                    "Only %d images set the thresholds, so the false-alarm rate is rough. Give %d or more."
                )
                log.warning(message, len(held), 4 * STEADY_FROM * needed)
            return known, held
    raise GearshiftError(
        f"{images.root} has {len(images)} usable images, and --false-alarms {false_alarms:g} needs at least "
        f"{max(2 * needed, FEWEST_IMAGES)}. Add images, or allow more false alarms."
    )


@dataclass(frozen=True)
class _Fit:
    writer: BundleWriter
    bundle: Bundle
    known: Dataset
    held: Dataset  # for the thresholds alone
    examples: Dataset | None
    false_alarms: float
    gears: dict[str, Gear] = field(default_factory=dict)
    graphs: list[Graph] = field(default_factory=list)
    comparison: list[dict[str, Any]] = field(default_factory=list)

    def on_features(self, method: str) -> Detector:
        """Settings are chosen on the best FP32 gear. Its INT8 and FP16 copies share each detector."""
        labelled = len(self.known.folders()) > 1 and "" not in self.known.folders()
        if method == "pds" and not labelled:
            raise GearshiftError(
                f"pds needs labels: two or more class folders in {self.known.root}, and no image outside "
                "them. Sort the images, or use --method knn."
            )
        labels = np.array([self.known.folder_of(path) if labelled else "" for path in self.known.paths])
        gears = sorted(self.bundle.manifest.gears, key=lambda gear: gear.rank, reverse=True)
        chosen = None
        for original in (gear for gear in gears if gear.precision == "fp32"):
            pictures = self.known.pictures(f"Features of {original.name}")
            known = Features(self._features(original, "cpu", pictures), labels)
            chosen = chosen or self._choose(candidates_for(method, labelled), original, known)
            model, name = chosen.fit(known), f"{chosen.method}-{original.stem}"
            probes = self._features(original, "cpu", sample_photos())
            self._add(
                name, self.writer.add_graph(name, model, [{"features": probes[:1]}, {"features": probes[1:]}])
            )
            for gear in (gear for gear in gears if gear.stem == original.stem):
                forms = self.bundle.graph(gear.name).forms
                by_file = {}
                for form, entry in forms.items():
                    if entry.file not in by_file:
                        held = self._features(gear, form, self.held.pictures(f"Threshold of {gear.name}"))
                        by_file[entry.file] = threshold(scores_of(model, held)[0], self.false_alarms)
                thresholds = {form: by_file[entry.file] for form, entry in forms.items()}
                self.gears[gear.name] = replace(gear, detector=name, thresholds=thresholds)
        assert chosen
        return Detector(chosen.method, self.false_alarms)

    def birdm(self, backbone: str, auxiliary: Dataset | None) -> Detector:
        """It reads the frame itself, so one graph and one threshold serve every gear."""
        known, other_known = hold_back(self.known, 8)
        scorer, card, measured = fit_birdm(
            backbone, known, other_known, self._unknown(other_known), auxiliary
        )
        self.comparison.append({"method": "birdm", "settings": backbone, "auroc": measured, "chosen": True})
        traced = trace_module(scorer, card.size)
        macs = count_macs(traced.graph, shapes_for_one_image(traced, card.size))
        model = image_detector(traced, card.size, card.mean, card.std)
        probes = [{"detector_image": probe["image"]} for probe in gear_probes(card.size, card.framing)]
        weights = self.writer.add_weights("birdm", [model])
        self._add("birdm", entry := self.writer.add_graph("birdm", model, probes, weights=weights))
        pictures = self.held.pictures("Threshold of birdm")
        scores = run_on(self.writer.path(entry.file), pictures, card.size, card.framing, "ood_score")
        for gear in self.bundle.manifest.gears:
            thresholds = dict.fromkeys(
                self.bundle.graph(gear.name).forms, threshold(scores, self.false_alarms)
            )
            self.gears[gear.name] = replace(gear, detector="birdm", thresholds=thresholds)
        return Detector("birdm", self.false_alarms, card.size, card.framing, macs)

    def _choose(self, candidates: list[Candidate], gear: Gear, known: Features) -> Candidate:
        _, other_known = hold_back(self.known, 4)
        kept_out = set(other_known.paths)
        apart = np.array([path in kept_out for path in self.known.paths])
        unknown = self._features(gear, "cpu", self._unknown(other_known))
        aurocs = compare(candidates, known.where(~apart), known.where(apart), unknown, bool(self.examples))
        chosen = winner(aurocs)
        self.comparison.extend(
            {
                "method": each.method,
                "settings": str(each.heads or ""),
                "auroc": auroc,
                "chosen": each == chosen,
            }
            for each, auroc in aurocs.items()
        )
        return chosen

    def _unknown(self, known: Dataset) -> Iterator[Picture]:
        return self.examples.pictures("Reading unknowns") if self.examples else stand_ins(known)

    def _features(self, gear: Gear, form: Form, pictures: Iterable[Picture]) -> np.ndarray:
        graph = self.bundle.graph_file(gear.name, form).path
        return run_on(graph, pictures, gear.size, self.bundle.manifest.framing, "features")

    def _add(self, name: str, entry: GraphForm) -> None:
        self.graphs.append(Graph(name, "detector", {"cpu": entry, "gpu": entry}))
