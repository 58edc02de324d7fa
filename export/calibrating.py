"""`calibrate`: add lower-precision copies of a bundle's gears, each behind an accuracy gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import onnx
import onnx_ir as ir
from msgspec.structs import asdict, replace

from ..bundle.manifest import Form, Gear, Graph, Precision
from ..bundle.reading import Bundle
from ..calibration.dataset import Dataset
from ..calibration.fp16 import halve
from ..calibration.int8 import quantise
from ..calibration.scoring import accuracy_drops, score_gears
from ..core.errors import GearshiftError, first_line
from ..core.files import StrPath
from ..core.progress import log
from ..devices.backends.ort import open_session
from .graphs.builder import finish
from .samples import gear_probes
from .writer import BundleWriter, write_bundle

PRECISIONS: tuple[Precision, ...] = ("int8", "fp16")
MIN_IMAGES = 10
RANGE_IMAGES = 100  # at most, and never more than a quarter of the folder
GATE_IMAGES = 2000  # at most


def calibrate(
    bundle: StrPath, images: StrPath, *, precision: str | Sequence[str] = "int8", max_drop: float = 2.0
) -> list[str]:
    """Add a copy of each FP32 gear that loses at most `max_drop` points, and return the new gears' names.

    `precision` is int8, fp16 or both. Earlier copies in these precisions are replaced.
    """
    precisions = _precisions(precision)
    if not max_drop >= 0:
        raise GearshiftError(f"--max-drop is in points of accuracy, from 0 up, not {max_drop}.")
    Bundle(bundle)  # a mistyped path is refused before the writer could make a folder of it
    with write_bundle(bundle) as writer:
        opened = Bundle(bundle)
        opened.verify()
        manifest = opened.manifest
        dataset = Dataset.scan(images).labelled_if_possible(manifest.labels, manifest.class_ids)
        if len(dataset) < MIN_IMAGES:
            raise GearshiftError(
                f"{images} has {len(dataset)} usable images. Calibration needs at least {MIN_IMAGES}, "
                "and a few hundred for a reliable check."
            )
        for_ranges, rest = dataset.split(min(RANGE_IMAGES, len(dataset) // 4))
        copier = _Copier(writer, opened, for_ranges, rest.sample(GATE_IMAGES), max_drop)

        kept = [gear for gear in manifest.gears if gear.precision not in precisions]
        if all(gear.accuracy is None for gear in kept) and (dataset.classes or kept[0].agreement is None):
            paths = {
                gear.name: opened.graph_file(gear.name, min(opened.graph(gear.name).forms)).path
                for gear in kept
            }
            kept = score_gears(kept, paths, manifest.framing, copier.for_gate)
        originals = [gear for gear in kept if gear.precision == "fp32"]
        added = [
            *(copier.int8_copies(originals) if "int8" in precisions else ()),
            *(copier.fp16_copies(originals) if "fp16" in precisions else ()),
        ]
        replaced = {gear.name for gear in manifest.gears if gear.precision in precisions}
        graphs = [graph for graph in manifest.graphs if graph.name not in replaced]
        changes = {
            "gears": kept + [gear for gear, _ in added],
            "graphs": graphs + [graph for _, graph in added],
        }
        writer.commit(**asdict(manifest) | changes)
    if manifest.detector and not all(gear.detector for gear, _ in added):
        log.warning(
            "The new gears have no thresholds for unknown frames, so `run` skips them. Run fit-ood again."
        )
    return [gear.name for gear, _ in added]


def _precisions(asked: str | Sequence[str]) -> list[Precision]:
    names = [name.strip().lower() for name in (asked.split(",") if isinstance(asked, str) else asked)]
    if not names or set(names) - set(PRECISIONS):
        raise GearshiftError(f"Cannot calibrate to '{','.join(names)}'. Choose int8, fp16 or int8,fp16.")
    return [known for known in PRECISIONS if known in names]


@dataclass(frozen=True)
class _Copier:
    writer: BundleWriter
    bundle: Bundle
    for_ranges: Dataset
    for_gate: Dataset
    max_drop: float

    def int8_copies(self, originals: list[Gear]) -> Iterator[tuple[Gear, Graph]]:
        framing = self.bundle.manifest.framing
        for original in originals:
            resized = self.for_ranges.resized(original.size, framing, f"Calibrating {original.name}")
            models = quantise(
                self.bundle.graph_file(original.name, "cpu").path, (image for image, _ in resized)
            )
            if not models:
                log.warning("%s has no float layer to quantise before its classifier.", original.name)
            elif passed := self._gate(original, "int8", models):
                gear, models = passed
                probes = gear_probes(gear.size, framing)
                forms = {
                    form: self.writer.add_graph(gear.name, models[form], probes, "int8") for form in models
                }
                yield gear, Graph(gear.name, "gear", forms)  # pyright: ignore

    def fp16_copies(self, originals: list[Gear]) -> Iterator[tuple[Gear, Graph]]:
        """Copies share weights where their originals do. They are meant for GPUs, but a CPU can run them."""
        for shared, family in groupby(originals, lambda gear: self.bundle.form(gear.name, "gpu").weights):
            gated = (
                self._gate(gear, "fp16", {"gpu": halve(self.bundle.graph_file(gear.name, "gpu").path)})
                for gear in family
            )
            copies = [(gear, models["gpu"]) for gear, models in filter(None, gated)]
            name = (shared or "").partition("-fp32")[0]
            weights = self.writer.add_weights(f"{name}-fp16", [model for _, model in copies])
            for gear, model in copies:
                probes = gear_probes(gear.size, self.bundle.manifest.framing)
                form = self.writer.add_graph(gear.name, model, probes, "fp16", weights)
                yield gear, Graph(gear.name, "gear", {"cpu": form, "gpu": form})

    def _gate(
        self, original: Gear, precision: Precision, models: dict[Form, onnx.ModelProto]
    ) -> tuple[Gear, dict[Form, onnx.ModelProto]] | None:
        """The copy with those of its forms that pass, if any does."""
        name, count = f"{original.stem}-{precision}", len(self.for_gate)
        models = {form: finish(ir.from_proto(model)) for form, model in models.items()}
        path = self.bundle.graph_file(original.name, "cpu").path
        graphs = [model.SerializeToString() for model in models.values()]
        try:
            sessions = [open_session(graph) for graph in graphs]
        except Exception as error:  # ONNX Runtime's errors share no base class
            log.warning("Left out %s. Is the model quantised already? %s", name, first_line(error))
            return None
        drops = accuracy_drops(original, path, sessions, self.bundle.manifest.framing, self.for_gate)
        passed: dict[Form, float] = {}
        for form, drop in zip(models, drops, strict=True):
            what = f"{name} for the {form.upper()}"
            if round(100 * drop, 6) <= self.max_drop:
                log.info("Added %s: %+.1f points on %d images", what, 0 - 100 * drop, count)
                passed[form] = drop
            else:
                message = "Left out %s: it loses %.1f points on %d images, and --max-drop allows %g."
                log.warning(message, what, 100 * drop, count, self.max_drop)
        if not passed:
            return None

        def lowered(share: float | None) -> float | None:
            return (
                None if share is None else round(min(max(share - next(iter(passed.values())), 0.0), 1.0), 6)
            )

        figures = {"accuracy": lowered(original.accuracy), "agreement": lowered(original.agreement)}
        gear = replace(original, name=name, precision=precision, detector=None, thresholds={}, **figures)
        if (detector := self.bundle.manifest.detector) and detector.size:  # it ignores the gear's features
            forms = passed if precision == "int8" else original.thresholds
            gear = replace(
                gear, detector=original.detector, thresholds={f: original.thresholds[f] for f in forms}
            )
        return gear, {form: models[form] for form in passed}
