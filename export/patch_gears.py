"""The gears that a starter offers for inspecting parts. They share its weights, and run only once taught."""

from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import torch

from ..bundle import Framing, Gear, Graph, Precision, Size, size_name
from ..calibration.card import Card
from ..calibration.int8.transformer import TransformerQuantiser, is_transformer
from ..calibration.scores import session_of
from ..core import GearshiftError, first_line, log, track
from ..devices.vision import resize
from ..training.patches import Patches, patch_networks
from .fp16 import faithful_half
from .graphs.builder import BATCH, finish, set_outputs
from .graphs.fusions import batch_heads, order_gelus
from .graphs.gear import feed_from_bytes
from .graphs.measures import count_macs, shapes_for_one_image
from .graphs.parser_rules import suit_tensorrt
from .models.tracer import trace_module
from .models.variant import Variant
from .precisions.starters import calibration_crops
from .samples import sample_photos
from .writer import BundleWriter

WHOLE = Framing("squash")
PARITY = 1e-3
INT8_CROPS = 12  # each has hundreds of patches


class PatchGear(NamedTuple):
    gear: Gear
    model: onnx.ModelProto

    def written(self, writer: BundleWriter, weights: str | None) -> Graph:
        """INT8 is for the CPU alone, where `teach` can measure it."""
        name, precision = self.gear.name, self.gear.precision
        form = writer.add_graph(name, self.model, [{"image": _probe(self.gear.size)}], precision, weights)
        return (
            Graph(name, "gear", {"cpu": form})
            if precision == "int8"
            else Graph.in_one_form(name, "gear", form)
        )


def patch_gears(variant: Variant, fp16: bool) -> list[PatchGear]:
    """None, if its backbone has no blocks that show patches."""
    assert variant.backbone
    try:
        networks = patch_networks(variant.backbone, variant.size)
    except (GearshiftError, RuntimeError) as error:
        log.info("The model cannot inspect parts: %s.", first_line(error))
        return []
    quantiser = TransformerQuantiser()
    crops = calibration_crops()[:INT8_CROPS]
    gears = []
    for network in track(networks, "Tracing gears for inspection"):
        stem = f"patches-r{size_name(network.size)}"
        model, macs = _traced(network, variant.card)
        copies: dict[Precision, onnx.ModelProto | None] = {"fp32": model}
        if fp16:
            copies["fp16"] = faithful_half(f"{stem}-fp16", model, list(_probe(network.size)))
        if is_transformer(model):
            pictures = [resize(crop, network.size, WHOLE) for crop in crops]
            copies["int8"] = finish(ir.from_proto(quantiser.quantise(model, pictures)["cpu"]))
        gears += [
            PatchGear(Gear(f"{stem}-{precision}", network.size, precision, macs), copy)
            for precision, copy in copies.items()
            if copy
        ]
    return gears


def _probe(size: Size) -> np.ndarray:
    return resize(sample_photos()[0], size, WHOLE)[None]


@torch.no_grad()
def _traced(network: Patches, card: Card) -> tuple[onnx.ModelProto, int]:
    """With its MACs."""
    size = network.size
    expected = network(torch.from_numpy(card.normalise(_probe(size)))).numpy()
    model = trace_module(network, size)  # with a batch of one, ONNX Runtime would not use INT8's kernels
    suit_tensorrt(model, size)
    order_gelus(model.graph)
    shapes = shapes_for_one_image(model, size)
    macs = count_macs(model.graph, shapes)
    batch_heads(model.graph, shapes)
    builder = feed_from_bytes(model.graph, "image", size, card)
    set_outputs(builder, list(model.graph.outputs), {"patches": [BATCH, *expected.shape[1:]]})
    gear = finish(model)
    [actual] = session_of(gear.SerializeToString()).run(None, {"image": _probe(size)})
    if not np.linalg.norm(actual - expected) <= PARITY * np.linalg.norm(expected):
        raise GearshiftError(f"The model's patches at {size_name(size)} differ from the original's.")
    return gear, macs
