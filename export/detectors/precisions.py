"""`calibrate` of a detector: lower-precision copies, and how well each gear's boxes agree with the best's."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import asdict, replace

from ...bundle import CROWD, Bundle, Figures, Form, Gear, Graph, Precision
from ...calibration.boxes import box_agreement, letterboxed
from ...calibration.dataset import Dataset
from ...calibration.fp16 import halve
from ...calibration.gate import Gate
from ...calibration.int8.quantiser import quantise
from ...calibration.scores import session_of
from ...core import GearshiftError, StrPath, first_line, log, track
from ...devices.sources.files import read_video
from ...devices.vision import Detection, Picture, letterbox_into, shrunk
from ...runtime.inference.detector_chain import detections_in
from ..graphs.builder import finish
from ..graphs.weights import whole_graph
from ..samples import sample_photos
from ..writer import BundleWriter
from .gear import SUMMARY

PICTURES = 96  # half for INT8's ranges, and half to judge by
LEAST_PICTURES = 12
LEAST_BOXES = 20
LEAST_FOR_A_SIZE = 0.8  # of agreement with the largest gear, to be shifted to

Found = list[list[Detection]]  # in each picture


def calibrate_detector(
    writer: BundleWriter, bundle: Bundle, images: StrPath, precisions: Sequence[Precision], gate: Gate
) -> list[str]:
    manifest = bundle.manifest
    pictures = [shrunk(each, 2 * manifest.widest_look) for each in _pictures(Path(images))]
    if len(pictures) < LEAST_PICTURES:
        raise GearshiftError(f"{images} has {len(pictures)} pictures. Give at least {LEAST_PICTURES}.")
    found_by = partial(_found, bundle, pictures[1::2])
    originals = sorted(
        (gear for gear in manifest.gears if gear.precision == "fp32"), key=lambda gear: -gear.macs
    )
    own = {gear.name: found_by(gear, whole_graph(bundle, gear.name, "cpu"), "cpu") for gear in originals}
    best = own[originals[0].name]
    if box_agreement(zip(best, best, strict=True))[1] < 2 * LEAST_BOXES:
        raise GearshiftError(f"The detector finds too little in {images} to judge by. Give busier pictures.")

    def ranked(gear: Gear, found: Found) -> Gear:
        agreement, _ = box_agreement(zip(best, found, strict=True))
        if misses := agreement < LEAST_FOR_A_SIZE:
            log.warning(
                "%s will not be shifted to: only %.0f%% of its boxes agree.", gear.name, 100 * agreement
            )
        return replace(gear, agreement=agreement, images=len(found), misses_too_much=misses)

    gears = []
    graphs = [graph for graph in manifest.graphs if graph.role != "gear"]
    for original in originals:
        gears.append(original := ranked(original, own[original.name]))
        kept = [
            each for each in manifest.gears if each.stem == original.stem and each.precision not in precisions
        ]
        gears += [
            replace(original, name=each.name, precision=each.precision)
            for each in kept
            if each.precision != "fp32"
        ]
        graphs += [bundle.graph(each.name) for each in kept]
        for precision in () if original.misses_too_much else precisions:
            copy = replace(original, name=f"{original.stem}-{precision}", precision=precision)
            probes = [{"image": letterboxed(sample_photos()[0], copy.size, manifest.letterbox or "squash")}]
            forms, figures = {}, {}
            for form, model in _copies(bundle, copy, pictures[::2]):
                found = found_by(copy, model, form)
                alike, boxes = box_agreement(zip(own[original.name], found, strict=True))
                if gate.passes_by_boxes(f"{copy.name} for the {form.upper()}", alike, boxes):
                    served: list[Form] = [form] if precision == "int8" else ["cpu", "gpu"]
                    staged = writer.add_graph(copy.name, model, probes, precision, None, form, [SUMMARY])
                    forms |= dict.fromkeys(served, staged)
                    agreement = min(ranked(copy, found).agreement or 0, original.agreement or 0)
                    figures |= dict.fromkeys(served, Figures(None, agreement, alike))
            if forms:
                gears.append(replace(copy, by_form=figures, agreement=next(iter(figures.values())).agreement))
                graphs.append(Graph(copy.name, "gear", forms))
    writer.commit(**asdict(manifest) | {"gears": gears, "graphs": graphs})
    return [gear.name for gear in gears if gear.precision in precisions]


def _pictures(path: Path) -> Iterator[Picture]:
    """Spread over a folder of photos, or over a video."""
    if not path.is_file():
        yield from Dataset.scan(path).sample(PICTURES).pictures()
        return
    kept: list[Picture] = []
    step = 1
    seen = iter(range(1 << 62))
    with closing(read_video(path, path.name, lambda *_: next(seen) % step == 0)) as frames:
        for frame in frames:
            kept.append(frame.picture)
            if len(kept) > PICTURES:
                kept = kept[::2]
                step *= 2
    yield from kept


def _copies(
    bundle: Bundle, copy: Gear, pictures: Sequence[Picture]
) -> Iterator[tuple[Form, onnx.ModelProto]]:
    whole = whole_graph(bundle, f"{copy.stem}-fp32", "cpu")
    images = [letterboxed(each, copy.size, bundle.manifest.letterbox or "squash")[0] for each in pictures]
    try:
        if copy.precision == "int8":
            models = quantise(copy.name, whole, images, "scores")
        else:
            models: dict[Form, onnx.ModelProto] = {"cpu": halve(whole)}
    except Exception as error:  # ONNX Runtime's errors share no base class
        return log.warning("Left out %s: %s", copy.name, first_line(error))
    for form, model in models.items():
        yield form, finish(ir.from_proto(model))


def _found(
    bundle: Bundle, pictures: Sequence[Picture], gear: Gear, model: onnx.ModelProto, form: Form
) -> Found:
    network = session_of(model.SerializeToString(), form)
    suppression = session_of(bundle.graph_file(CROWD, "cpu").path)
    image = np.empty((1, *gear.size, 3), np.uint8)
    wanted = np.ones((1, len(bundle.manifest.labels)), np.float32)
    names = ["boxes", "scores", "classes"]
    found = []
    for picture in track(pictures, f"Checking {gear.name}"):
        placement = letterbox_into(image.data, picture, gear.size, bundle.manifest.letterbox or "squash")
        candidates = dict(zip(names, network.run(names, {"image": image}), strict=True))
        [objects] = suppression.run(None, candidates | {"wanted": wanted})
        found.append(detections_in(np.ravel(np.asarray(objects)).tolist(), placement))
    return found
