"""A transformers classifier from the hub or a folder, with its processor's preprocessing and its labels."""

from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import torch
import transformers
from PIL import Image
from torch import nn

from ...bundle.framing import Framing, Interpolation, Size
from ...calibration.card import Card, Channels
from ...core.errors import GearshiftError, first_line
from ...core.progress import log
from ...devices.pixels import resize
from ...training.pretrained import Pretrained, card_of
from ..samples import sample_photos

FILTERS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 3: "bicubic"}  # by Pillow's numbers
CROPS_BELOW = 384  # ConvNeXt's processor, which ResNets share, squashes from this size up
LEVELS_APART = 3  # on average, between our preprocessing and the processor's


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=images).logits


def from_huggingface(source: str) -> Pretrained:
    name = f"hf:{Path(source).resolve().name if Path(source).is_dir() else source}"
    model, processor = _load(source)
    if hasattr(model, "timm_model"):
        return Pretrained(model.timm_model, card_of(model.timm_model, name))
    labels = [model.config.id2label.get(index, str(index)) for index in range(model.config.num_labels)]
    is_imagenet = len(labels) == 1000 and labels[0].startswith("tench")
    class_ids = timm.data.ImageNetInfo().label_names() if is_imagenet else []
    bgr = bool(getattr(processor, "do_flip_channel_order", False))
    card = Card(name, *_geometry(processor), *_statistics(processor), labels, class_ids, bgr)
    _compare(card, processor)
    return Pretrained(_Logits(model).eval(), card)


def _load(source: str) -> tuple[Any, Any]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise GearshiftError(f"{source} is a {config.model_type} model, not an image classifier.")
        model, loading = transformers.AutoModelForImageClassification.from_pretrained(
            source, trust_remote_code=False, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except GearshiftError:
        raise
    except Exception as error:  # its own kinds, the hub's, and each file reader's
        raise GearshiftError(
            f"transformers cannot load {source}: {first_line(error)}. Check the name and the connection; "
            "a folder needs save_pretrained's files, of the model and of its processor."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(key for key in loading["missing_keys"] if "num_batches" not in key):
        raise GearshiftError(f"{source} is not a trained image classifier: it lacks {missing[0]}.")
    return model.float().eval(), processor


def _geometry(processor: Any) -> tuple[Size, Framing]:
    scaled, interpolation = processor.size, FILTERS.get(int(processor.resample), "bilinear")
    short = scaled.get("shortest_edge")
    if short and (share := getattr(processor, "crop_pct", None)):
        framing = Framing("crop", share, interpolation) if short < CROPS_BELOW else None
        return (short, short), framing or Framing("squash", 1, interpolation)
    size = (short, short) if short else (scaled["height"], scaled["width"])
    kept = size
    if getattr(processor, "do_center_crop", False):
        kept = processor.crop_size["height"], processor.crop_size["width"]
    return kept, Framing.cropping(kept[0], size[0], interpolation, "crop" if short else "squash")


def _statistics(processor: Any) -> tuple[Channels, Channels]:
    white = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    given = (
        (processor.image_mean, processor.image_std) if getattr(processor, "do_normalize", False) else (0, 1)
    )
    mean, std = (tuple((np.broadcast_to(values, 3) / white).tolist()) for values in given)
    return mean, std


def _compare(card: Card, processor: Any) -> None:
    """Processors have many more switches than are read here, so a photo decides."""
    photo = sample_photos()[0]
    ours = card.normalise(resize(photo, card.size, card.framing)[None])
    theirs = processor(Image.fromarray(photo[..., ::-1]), return_tensors="pt")["pixel_values"].numpy()
    if ours.shape != theirs.shape or 255 * np.abs(ours - theirs).mean() * card.std[0] > LEVELS_APART:
        log.warning(
            "%s prepares photos in a way that was not fully understood. "
            "Check the bundle with `eval`; --fit, --mean and --std can mend it.",
            type(processor).__name__,
        )
