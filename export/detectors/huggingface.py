"""A transformers detector that gives boxes and logits, as DETR and its descendants do."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...calibration.card import Card
from ...core import GearshiftError, first_line
from ...training.huggingface import licence_of, load_detector
from ..models.tracer import trace_module
from .network import Network

LANDSCAPE = (608, 800)  # for a processor that keeps each picture's shape


class _Queries(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(pixel_values=images)
        return found.pred_boxes, found.logits


def huggingface_network(source: str) -> Network | None:
    if not (loaded := load_detector(source)):
        return None
    model, processor = loaded
    module = _Queries(model).eval()
    name = f"hf:{Path(source).resolve().name if Path(source).is_dir() else source}"
    labels = [model.config.id2label.get(index, str(index)) for index in range(model.config.num_labels)]
    size = processor.size.get("height"), processor.size.get("width")
    pixels = Card(name, mean=(0, 0, 0), std=(1, 1, 1))
    if processor.do_normalize:
        pixels = Card(name, mean=tuple(processor.image_mean), std=tuple(processor.image_std))

    @torch.no_grad()
    def outputs(image: np.ndarray) -> list[np.ndarray]:
        try:
            return [each.numpy() for each in module(torch.from_numpy(image))]
        except (RuntimeError, ValueError, TypeError) as error:
            raise GearshiftError(first_line(error)) from error

    own = size if all(size) else LANDSCAPE
    graph = partial(trace_module, module, batched=False)
    return Network(name, own, labels, pixels, outputs, graph, licence_of(source))
