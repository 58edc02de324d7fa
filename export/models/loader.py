"""What `export` is given, as a list of variants: one for each gear."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ...bundle import Size
from ...core import GearshiftError, log, needs_extra
from ..labels import read_labels
from .archives import unpacked
from .onnx_file import onnx_variants
from .unsupported import is_tflite, refuse_if_foreign
from .variant import Variant, parse_sizes

ZOOS = ("timm:", "torchvision:")
MODELS = "timm:NAME, torchvision:NAME, hf:NAME or its folder, or a file: .onnx, .tflite, .zip or from `train`"


def load_variants(
    model: object,
    resolutions: Sequence[int | str | Size] | None,
    weights: Path | None,
    output: str | None,
    depths: Sequence[float] | None = None,
) -> list[Variant]:
    sizes = parse_sizes(resolutions)
    if isinstance(model, list | tuple):
        model = {f"m{number}": each for number, each in enumerate(model)}
    if not isinstance(model, Mapping):
        return _of_one(model, sizes, depths, weights, output)
    if not model or weights or not all(re.fullmatch(r"\w[\w.-]{0,59}", str(key), re.ASCII) for key in model):
        raise GearshiftError(
            "Several models come with their weights, in a list or under names of letters, digits, . and -."
        )
    return [
        replace(variant, prefix=f"{name}-{variant.prefix}")
        for name, each in model.items()
        for variant in _of_one(each, sizes, depths, None, output)
    ]


def _of_one(
    model: object,
    sizes: list[Size] | None,
    depths: Sequence[float] | None,
    weights: Path | None,
    output: str | None,
) -> list[Variant]:
    text = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    if weights and not text.startswith(ZOOS):
        raise GearshiftError(
            "--weights goes with timm:NAME or torchvision:NAME, which name the architecture."
        )
    if not text or text.startswith((*ZOOS, "hf:")):
        return _of_torch(text or model, sizes, depths, weights, output)
    if not os.path.lexists(text):
        raise GearshiftError(f"There is no file or folder '{text}'. A model is {MODELS}.")
    with unpacked(Path(text)) as (path, labels):
        refuse_if_foreign(path)
        if depths is not None and (is_tflite(path) or path.suffix.lower() == ".onnx"):
            raise GearshiftError(
                "--depths needs the blocks of a PyTorch model, which this file does not show."
            )
        if is_tflite(path):
            with needs_extra("tflite"):
                from .tflite import tflite_variants
            variants = tflite_variants(path, sizes, output)
        elif path.suffix.lower() == ".onnx":
            variants = onnx_variants(path, sizes, output)
        elif path.suffix.lower() == ".zip":
            raise GearshiftError(f"{path} holds no .onnx or .tflite file. A model is {MODELS}.")
        else:
            return _of_torch(text, sizes, depths, None, output)
        return _with_packed_labels(variants, labels) if labels else variants


def _of_torch(
    model: object,
    sizes: list[Size] | None,
    depths: Sequence[float] | None,
    weights: Path | None,
    output: str | None,
) -> list[Variant]:
    if output:
        raise GearshiftError("--output chooses among an .onnx or .tflite file's outputs. Drop it.")
    if weights:
        refuse_if_foreign(weights)
    with needs_extra("export"):
        from .modules import module_variants

    return module_variants(model, sizes, depths, weights)


def _with_packed_labels(variants: list[Variant], file: Path) -> list[Variant]:
    try:
        labels, class_ids = read_labels(file, max(2, variants[0].outputs))
    except GearshiftError as error:  # --labels may be about to replace them
        log.warning("Left out the model's own %s", str(error).removeprefix(f"{file.parent}{os.sep}"))
        return variants
    card = structs.replace(variants[0].card, labels=labels, class_ids=class_ids)
    return [variant.with_card(card) for variant in variants]
