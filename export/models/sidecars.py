"""The files that Optimum, transformers and timm leave beside an ONNX file: its labels and its pixels."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ...bundle import Framing, Interpolation, Side, Size
from ...calibration.card import TIMM_FITS, Card, Channels, mean_colour
from ...core import GearshiftError, log, read_text
from ..labels.data import Unclear, from_data
from .conventions import Clues

CONFIG = "config.json"
PROCESSOR = "preprocessor_config.json"
MAX_BYTES = 16 << 20
FILTERS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 3: "bicubic"}  # by Pillow's numbers
SQUASHED_FROM = 384  # pixels, at which ConvNeXt's processor stops cropping
LEVIT_CROP = 224 / 256

Positive = Annotated[float, Meta(gt=0)]
Means = float | Annotated[list[float], Meta(min_length=1, max_length=3)]
Spreads = Positive | Annotated[list[Positive], Meta(min_length=1, max_length=3)]
T = TypeVar("T")


class _Sides(Struct):
    height: Side | None = None
    width: Side | None = None
    shortest_edge: Side | None = None


class _Processor(Struct):
    image_processor_type: str = ""
    feature_extractor_type: str = ""  # its older name
    size: Side | _Sides | None = None
    resample: int = 2
    crop_pct: Annotated[float, Meta(ge=0.1, le=2)] | None = None
    do_center_crop: bool = True
    crop_size: Side | _Sides | None = None
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool | None = None
    image_mean: Means | None = None
    image_std: Spreads | None = None
    include_top: bool = False  # EfficientNet's divides by the spread twice
    do_flip_channel_order: bool | None = None


class _Timm(Struct):
    input_size: tuple[int, Side, Side]
    mean: Means
    std: Spreads
    interpolation: str = "bilinear"
    crop_pct: Annotated[float, Meta(ge=0.1, le=2)] = 0.875
    crop_mode: str = "center"


class _Config(Struct):
    id2label: dict[str, str] | None = None
    label_names: list[str] | None = None
    problem_type: str | None = None
    pretrained_cfg: _Timm | None = None


def clues_beside(model: Path) -> Clues:
    """A model on the hub keeps its ONNX files in a folder `onnx`, below the others."""
    folders = [model.parent, *[model.absolute().parent.parent] * (model.absolute().parent.name == "onnx")]
    config = _Config()
    card = None
    labels = []
    with suppress(GearshiftError, Unclear):  # many programs have a config.json of their own
        config = _read(folders, CONFIG, _Config) or config
        labels = from_data(config.id2label or config.label_names or [])
    if config.pretrained_cfg:
        card = _of_timm(config.pretrained_cfg)
    elif processor := _read(folders, PROCESSOR, _Processor):
        card = _of_processor(processor)
    if card:
        log.info("%s, beside it, says how %s wants its pixels.", card.name, model.name)
    return Clues(labels, beside=card, multi_label=config.problem_type == "multi_label_classification")


def _read(folders: list[Path], name: str, kind: type[T]) -> T | None:
    path = next((folder / name for folder in folders if (folder / name).is_file()), None)
    try:
        return path and msgspec.json.decode(read_text(path, MAX_BYTES), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GearshiftError(f"{path} cannot be read: {error}. Copy it again, or move it away.") from error


def _of_timm(config: _Timm) -> Card:
    mean, std = _channels(config.mean), _channels(config.std)
    known: dict[str, Interpolation] = {name: name for name in FILTERS.values()}
    interpolation = known.get(config.interpolation, "bilinear")
    fit = TIMM_FITS.get(config.crop_mode, "crop")
    framing = Framing(fit, config.crop_pct, interpolation, mean_colour(mean))
    return Card(CONFIG, config.input_size[1:], framing, mean, std)


def _of_processor(config: _Processor) -> Card | None:
    """None where it leaves the pixels to the defaults of a class that we do not have."""
    mean = np.zeros(3)
    std = np.ones(3)
    is_mobile_vit = config.do_flip_channel_order is not None  # which lists a mean, and never uses it
    if config.do_normalize or (config.do_normalize is None and not is_mobile_vit):
        if config.image_mean is None or config.image_std is None:
            return None
        mean, std = np.array(_channels(config.image_mean)), np.array(_channels(config.image_std))
    if config.include_top and config.image_std is not None:
        std *= _channels(config.image_std)
    white = 255 * config.rescale_factor if config.do_rescale else 255
    mean = (mean + (config.rescale_offset and config.do_rescale)) / white
    std = std / white
    size, framing = _framing(config)
    is_bgr = bool(config.do_flip_channel_order)
    return Card(PROCESSOR, size, framing, _channels(mean), _channels(std), bgr=is_bgr)


def _framing(config: _Processor) -> tuple[Size, Framing]:
    kind = config.image_processor_type + config.feature_extractor_type
    interpolation = FILTERS.get(config.resample, "bilinear")
    scaled = _size(config.size) or Card("").size
    kept = _size(config.crop_size) if config.do_center_crop else None
    if isinstance(config.size, _Sides):
        keeps_shape = config.size.shortest_edge is not None
    else:  # a bare number, as older files have it
        keeps_shape = bool(config.crop_pct or (kept and not kind.startswith(("DeiT", "Beit"))))
    fit = "crop" if keeps_shape else "squash"
    if config.crop_pct and scaled[0] >= SQUASHED_FROM and not kept:
        return scaled, Framing("squash", 1, interpolation)
    size = kept or scaled
    if config.crop_pct or kind.startswith("Levit"):
        return size, Framing(fit, config.crop_pct or LEVIT_CROP, interpolation)
    return size, Framing.cropping(size[0], scaled[0], interpolation, fit)


def _size(given: int | _Sides | None) -> Size | None:
    if isinstance(given, _Sides):
        height = given.height or given.shortest_edge
        width = given.width or given.shortest_edge
        return (height, width) if height and width else None
    return (given, given) if given else None


def _channels(values: "float | list[float] | np.ndarray") -> Channels:
    red, green, blue = np.resize(np.asarray(values, float), 3).round(8).tolist()
    return red, green, blue
