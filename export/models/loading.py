"""What `export` is given, as a list of variants: one for each gear."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...bundle.framing import Size
from ...core.errors import GearshiftError, needs_extra
from .onnx_file import onnx_variants
from .variant import Variant, parse_size

MODELS = "timm:NAME, torchvision:NAME, hf:NAME or its folder, an .onnx file, or a file from `train`"


def load_variants(
    model: object, resolutions: Sequence[int | str | Size] | None, weights: Path | None, output: str | None
) -> list[Variant]:
    if isinstance(resolutions, int | str):
        resolutions = [resolutions]
    sizes = None if resolutions is None else list(dict.fromkeys(map(parse_size, resolutions)))
    if sizes == []:
        raise GearshiftError("No resolution was given. Name at least one, such as 224.")
    if isinstance(model, list | tuple):
        model = {f"m{number}": each for number, each in enumerate(model)}
    if not isinstance(model, Mapping):
        return _of_one(model, sizes, weights, output)
    if not model or weights or not all(re.fullmatch(r"\w[\w.-]{0,59}", str(key), re.ASCII) for key in model):
        raise GearshiftError(
            "Several models come with their weights, in a list or under names of letters, digits, . and -."
        )
    return [
        replace(variant, prefix=f"{name}-{variant.prefix}")
        for name, each in model.items()
        for variant in _of_one(each, sizes, None, output)
    ]


def _of_one(
    model: object, sizes: list[Size] | None, weights: Path | None, output: str | None
) -> list[Variant]:
    text = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    if weights and not text.startswith(("timm:", "torchvision:")):
        raise GearshiftError(
            "--weights goes with timm:NAME or torchvision:NAME, which name the architecture."
        )
    if text and not (text.startswith(("timm:", "torchvision:", "hf:")) or os.path.lexists(text)):
        raise GearshiftError(f"There is no file or folder '{text}'. A model is {MODELS}.")
    if text.lower().endswith(".onnx"):
        return onnx_variants(Path(text), sizes, output)
    if output:
        raise GearshiftError("--output chooses among an .onnx file's outputs. Drop it.")
    with needs_extra("export"):
        from .modules import module_variants

    return module_variants(text or model, sizes, weights)
