"""Loading a transformers classifier, backbone or detector, from the hub or a folder."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import nn

from ..bundle import UNTAUGHT
from ..core import GearshiftError, first_line


class Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._resamples = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """A transformer takes other sizes than its own only when asked to."""
        asked = {"interpolate_pos_encoding": True} if self._resamples else {}
        return self.model(pixel_values=images, **asked).logits


def load_with_processor(source: str) -> tuple[Any, Any]:
    with _loading(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise GearshiftError(f"{source} is a {config.model_type} model, not an image classifier.")
    model, processor, missing = _load(transformers.AutoModelForImageClassification, source)
    if lacking := [key for key in missing if "classifier" not in key]:
        raise GearshiftError(f"{source} is not a trained image classifier: it lacks {lacking[0]}.")
    if missing:
        _leave_untaught(model, missing)
    return model, processor


def load_detector(source: str) -> tuple[Any, Any] | None:
    """With its processor. None for any other kind of model."""
    with _loading(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            return None
    model, processor, missing = _load(transformers.AutoModelForObjectDetection, source)
    if missing:
        raise GearshiftError(f"{source} is not a trained detector: it lacks {missing[0]}.")
    return model, processor


def licence_of(source: str) -> str | None:
    """As its model card states it."""
    with suppress(Exception):  # no card, no connection, or one that is not YAML
        card = huggingface_hub.ModelCard.load(Path(source, "README.md") if Path(source).is_dir() else source)
        return str(card.data.get("license") or "") or None


def _load(kind: Any, source: str) -> tuple[Any, Any, list[str]]:
    """The model, its processor, and the weights that its files lack."""
    with _loading(source):
        model, loading = kind.from_pretrained(
            source, trust_remote_code=False, output_loading_info=True, attn_implementation="eager"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    missing = sorted(key for key in loading["missing_keys"] if "num_batches" not in key)
    return model.float().eval(), processor, missing


@contextmanager
def _loading(source: str) -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except GearshiftError:
        raise
    except Exception as error:  # its own kinds, the hub's, and each file reader's
        raise GearshiftError(
            f"transformers cannot load {source}: {first_line(error)}. Check the name and the connection; "
            "a folder needs save_pretrained's files, of the model and of its processor."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


@torch.no_grad()
def _leave_untaught(model: Any, head: list[str]) -> None:
    """A bare backbone. Its arbitrary head still lets export check the features, and must not vary."""
    random = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if name in head:
            weight.copy_(torch.randn(weight.shape, generator=random) / (4 * weight.shape[-1] ** 0.5))
    model.config.id2label = dict.fromkeys(range(model.config.num_labels), UNTAUGHT)
