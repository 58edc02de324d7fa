"""A detector's network, whichever framework it came from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...bundle import Size
from ...calibration.card import Card


class Network(NamedTuple):
    name: str
    size: Size
    labels: list[str]
    pixels: Card | None  # where it says what it wants
    outputs: Callable[[np.ndarray], list[np.ndarray]]  # for a normalised [1, 3, H, W], by the original
    graph: Callable[[Size], ir.Model]  # the same function, at our opset
    licence: str | None
