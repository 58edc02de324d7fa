"""INT8 copies of a transformer that has no classes yet, made without any image of the user's.

`teach` gives each copy a head for its own features, and ranks it by its own answers.
"""

import random
from collections.abc import Mapping, Sequence
from importlib.resources import files

import onnx
import onnx_ir as ir
from msgspec import structs

from ...bundle import Form, Framing, Gear, Graph, GraphForm
from ...calibration.gate import MOST_FEATURE_ERROR, feature_error
from ...calibration.int8.sensitivity import features_of
from ...calibration.int8.transformer import TransformerQuantiser, is_transformer
from ...core import log, track
from ...devices.vision import Picture, resize
from ..graphs.builder import finish
from ..samples import PHOTOS, gear_probes, sample_photos
from ..writer import BundleWriter

MORE_PHOTOS = ("astronaut.png", "brick.png", "camera.png", "coins.png", "grass.png", "gravel.png", "page.png")
CROPS = 96


def int8_starters(
    writer: BundleWriter, gears: Sequence[Gear], forms: Mapping[str, GraphForm], framing: Framing
) -> tuple[list[Gear], list[Graph]]:
    quantiser = TransformerQuantiser()
    crops = calibration_crops()
    copies: dict[str, tuple[Gear, dict[Form, onnx.ModelProto]]] = {}
    for gear in track(gears, "Making INT8 gears"):
        model = onnx.load(writer.path(forms[gear.name].file))
        if not is_transformer(model):
            continue
        name = f"{gear.stem}-int8"
        pictures = [resize(crop, gear.size, framing) for crop in crops]
        models = quantiser.quantise(model, pictures)
        for form in models:
            models[form] = finish(ir.from_proto(models[form]))
        wanted = features_of(model, "cpu", pictures[::8])
        errors = [
            feature_error(features_of(each, form, pictures[::8]), wanted) for form, each in models.items()
        ]
        if max(errors) <= MOST_FEATURE_ERROR:
            copies[name] = structs.replace(gear, name=name, precision="int8"), models
        else:
            log.warning("Left out %s: its features are %.0f%% from FP32's.", name, 100 * max(errors))
    graphs = {name: Graph(name, "gear", {}) for name in copies}
    for form in ("cpu", "gpu"):
        weights = writer.add_weights(f"network-int8-{form}", [models[form] for _, models in copies.values()])
        for name, (gear, models) in copies.items():
            probes = gear_probes(gear.size, framing)
            graphs[name].forms[form] = writer.add_graph(name, models[form], probes, "int8", weights, form)
    return [gear for gear, _ in copies.values()], list(graphs.values())


def calibration_crops() -> list[Picture]:
    """Of every size, as a camera's regions are."""
    names = [name for name in (*PHOTOS, *PHOTOS, *MORE_PHOTOS) if (files("skimage.data") / name).is_file()]
    draw = random.Random(0)
    crops = []
    for photo in draw.choices(sample_photos(names), k=CROPS):
        side = int(min(photo.shape[:2]) * draw.uniform(0.08, 1))
        top, left = (draw.randrange(length - side + 1) for length in photo.shape[:2])
        crops.append(photo[top : top + side, left : left + side])
    return crops
