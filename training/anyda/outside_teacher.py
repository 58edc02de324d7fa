"""`--teacher`: a strong frozen encoder that gives the target its pseudo-labels. This is our addition."""

from msgspec.structs import replace
from torch import nn

from ...bundle import Framing
from ...calibration.card import Card
from ...core import GearshiftError, log, needs_extra
from ..frozen import at_size
from ..pretrained import Pretrained, load_pretrained

DEFAULT = "hf:facebook/dinov2-small"
NONE = "none"
SIZE = (224, 224)
WHOLE = Framing("squash", 1, "bicubic")  # its head is fitted here, so none expects a crop


def full_name(name: str) -> str:
    return name if name == NONE or name.startswith(("timm:", "hf:")) else f"hf:{name}"


def load_teacher(name: str | None) -> Pretrained | None:
    """Its module gives features. Training goes on without the default, but not without one that was named."""
    try:
        return None if name == NONE else _encoder(name or DEFAULT)
    except GearshiftError as error:
        if name:
            raise
        log.warning("Training without the teacher %s, so gears will be less accurate. %s", DEFAULT, error)
        return None


def _encoder(name: str) -> Pretrained:
    if name.startswith("timm:"):
        found = load_pretrained(name)
        found.module.reset_classifier(0)  # pyright: ignore
    else:
        found = _from_transformers(name)
    return Pretrained(at_size(found.module, SIZE), replace(found.card, name=name, size=SIZE, framing=WHOLE))


def _from_transformers(name: str) -> Pretrained:
    with needs_extra("hf"):
        from ..huggingface import Logits, load_with_processor

    model, processor = load_with_processor(name.removeprefix("hf:"))
    if not (hasattr(model, "classifier") and getattr(processor, "image_std", None)):
        raise GearshiftError(
            f"{name} cannot be a teacher: its features or scaling are unknown. Try {DEFAULT}."
        )
    model.classifier = nn.Flatten()
    return Pretrained(Logits(model), Card(name, mean=processor.image_mean, std=processor.image_std))
