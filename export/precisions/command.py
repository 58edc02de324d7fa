"""`calibrate`: add lower-precision copies of a bundle's gears, and fit every gear's scores."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from msgspec.structs import asdict

from ...bundle import Bundle, Precision
from ...calibration.checks import Checks
from ...calibration.dataset import Dataset
from ...calibration.gate import Gate
from ...calibration.recall import recall_of
from ...core import GearshiftError, StrPath
from ..detectors.precisions import calibrate_detector
from ..graphs.weights import whole_graph
from ..methods import add_top, stage_tact
from ..writer import write_bundle
from .drafts import Drafter, stage

PRECISIONS: tuple[Precision, ...] = ("int8", "fp16")


def calibrate(
    bundle: StrPath,
    images: StrPath,
    *,
    precision: str | Sequence[str] = "int8",
    max_drop: float = 2.0,
    recall: str | Mapping[str, float] | None = None,
) -> list[str]:
    """Add a copy of each FP32 gear that keeps its answers, and return the new gears' names.

    `precision` is int8, fp16 or both; earlier copies in these precisions are replaced, unless they were
    taught. A copy may lose `max_drop` points.
    Labelled `images` also set each gear's temperature. With `recall`, such as
    `{"defect": 0.99}`, that share of the class is found; the bundle keeps this until `recall` is "off".
    For a detector, `images` may be a video, and copies are judged by their boxes.
    """
    precisions = _precisions(precision)
    # Read first, so that a mistyped path is refused before the writer could make a folder of it.
    gate = Gate(max_drop, Bundle(bundle).manifest.multi_label)
    with write_bundle(bundle) as writer:
        opened = Bundle(bundle)
        opened.verify()
        manifest = opened.manifest
        if manifest.is_detector:
            if recall is not None:
                opened.check_is_classifier("calibrate --recall")
            return calibrate_detector(writer, opened, images, precisions, gate)
        opened.check_is_classifier("calibrate")
        wanted = manifest.recall if recall is None else recall_of(recall, manifest)
        checks = Checks(Dataset.scan(images), manifest, wanted)
        drafter = Drafter(opened, checks, gate, precisions)
        gears, graphs = [], []
        for _, family in groupby(drafter.originals, lambda gear: opened.form(gear.name, "cpu").weights):
            drafts = [draft for original in family for draft in drafter.drafts(original)]
            gears += [draft.gear for draft in drafts]
            graphs += stage(writer, drafts, opened)
        gears.sort(key=lambda gear: ("fp32", *PRECISIONS).index(gear.precision))
        tact = []
        if opened.has_graph("tact"):  # it holds each head again, and needs the new temperature
            models = [whole_graph(opened, gear.tact, "cpu") for gear in gears if gear.precision == "fp32"]
            gears, tact = stage_tact(writer, gears, models)
        replaced = {"top", *(name for gear in manifest.gears for name in (gear.name, gear.head, gear.tact))}
        graphs += [graph for graph in manifest.graphs if graph.name not in replaced]
        top = add_top(writer, len(manifest.labels), wanted.index if wanted else None, manifest.multi_label)
        graphs += [top, *tact]
        writer.commit(**asdict(manifest) | {"gears": gears, "graphs": graphs, "recall": wanted})
    return [gear.name for gear in gears if gear.precision in precisions]


def _precisions(asked: str | Sequence[str]) -> list[Precision]:
    names = [name.strip().lower() for name in (asked.split(",") if isinstance(asked, str) else asked)]
    if not names or set(names) - set(PRECISIONS):
        raise GearshiftError(f"Cannot calibrate to '{','.join(names)}'. Choose int8, fp16 or int8,fp16.")
    return [known for known in PRECISIONS if known in names]
