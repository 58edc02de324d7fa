"""How an imported graph takes its image: the order of the axes, grey or colour, floats or bytes."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxruntime import InferenceSession

from ...bundle import MAX_SIDE, Size
from ...core import GearshiftError
from ...runtime.inference.adapters import MAX_BATCH
from ..graphs.builder import BATCH, FLOAT, constant, extend
from .conventions import TAKEN
from .variant import LUMA

LAYOUTS = {4: ("NCHW", "NHWC"), 3: ("NHW", "CHW", "HWC")}  # by the input's rank, the likeliest first


@dataclass(frozen=True)
class Feeding:
    layout: str
    channels: int
    size: tuple[int | None, int | None]
    batch: int
    is_bytes: bool

    def feed(self, image: np.ndarray) -> np.ndarray:
        """From RGB [1, 3, H, W]."""
        image = (image * LUMA).sum(1, keepdims=True) if self.channels == 1 else image
        image = image.repeat(self.batch, 0).transpose(self._order).squeeze(self._absent)
        return image.round().clip(0, 255).astype(np.uint8) if self.is_bytes else image

    def fed_rgb(self, model: ir.Model, output: str, size: Size) -> ir.Model:
        """The model from RGB [N, 3, H, W] to that output alone."""
        graph = model.graph
        graph.outputs[:] = [value for value in graph.outputs if value.name == output]
        builder = extend(graph, "imported")
        op = builder.op
        theirs = graph.inputs.pop()
        image = builder.input("imported/rgb", FLOAT, [BATCH, 3, *size])
        if self.channels == 1:
            image = op.ReduceSum(op.Mul(image, constant(op, "luma", LUMA)), [1])
        if self.layout.endswith("C"):
            image = op.Transpose(image, perm=self._order)
        if self._absent:
            image = op.Squeeze(image, list(self._absent))
        if self.is_bytes:  # TensorRT takes no bytes inside a graph, so they stay floats until its Cast
            image = op.Round(image)
            if any(node.op_type != "Cast" for node in theirs.consumers()):
                image = op.Cast(image, to=ir.DataType.UINT8)
        theirs.replace_all_uses_with(image)
        graph.sort()
        RemoveUnusedNodesPass()(model)
        return model

    @property
    def _order(self) -> list[int]:
        return [0, 2, 3, 1] if self.layout.endswith("C") else [0, 1, 2, 3]

    @property
    def _absent(self) -> tuple[int, ...]:
        return tuple(axis for axis, name in enumerate("NC") if name not in self.layout)


def possible_feedings(model: str, session: InferenceSession) -> list[Feeding]:
    inputs = session.get_inputs()
    found = []
    if len(inputs) == 1 and inputs[0].type in ("tensor(float)", "tensor(uint8)"):
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        for layout in LAYOUTS.get(len(shape), ()):
            axes = dict(zip(layout, shape, strict=True))
            size = (axes["H"], axes["W"])
            batch = axes.get("N") or 1
            channels = axes.get("C", 1)
            is_picture = all(side is None or 3 < side <= MAX_SIDE for side in size)
            if is_picture and batch <= MAX_BATCH and (layout, batch) != ("NHW", 3):
                is_bytes = inputs[0].type == "tensor(uint8)"
                found += [Feeding(layout, n, size, batch, is_bytes) for n in (3, 1) if channels in (n, None)]
    if not found:
        taken = ", ".join(f"'{each.name}' {each.type} {each.shape}" for each in inputs)
        raise GearshiftError(f"{model} takes {taken}, not one grey or colour image. {TAKEN}")
    return found
