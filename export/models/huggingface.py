"""A transformers classifier or backbone with its preprocessing and labels."""

from pathlib import Path

import timm.data
from msgspec.structs import replace

from ...bundle import UNTAUGHT
from ...training.huggingface import Logits, licence_of, load_with_processor
from ...training.pretrained import Pretrained, card_of
from .processors import card_from, is_understood


def from_huggingface(source: str) -> Pretrained:
    name = f"hf:{Path(source).resolve().name if Path(source).is_dir() else source}"
    model, processor = load_with_processor(source)
    multi_label = model.config.problem_type == "multi_label_classification"
    if hasattr(model, "timm_model"):
        card = card_of(model.timm_model, name)
        return Pretrained(model.timm_model, card, multi_label, is_understood(card, processor))
    labels = [model.config.id2label.get(index, str(index)) for index in range(model.config.num_labels)]
    is_imagenet = len(labels) == 1000 and labels[0].startswith("tench")
    class_ids = timm.data.ImageNetInfo().label_names() if is_imagenet else []
    card = replace(card_from(processor, name), labels=labels, class_ids=class_ids, licence=licence_of(source))
    is_known = is_understood(card, processor)
    if UNTAUGHT in labels:  # no head expects a crop, and whoever draws a region means all of it
        card = replace(card, framing=card.framing.uncropped())
        is_known = True
    return Pretrained(Logits(model).eval(), card, multi_label, is_known)
