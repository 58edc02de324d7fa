"""Checkpoints as training scripts save them: wrapped, prefixed, or with a replaced head."""

import argparse
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from ...core import GearshiftError, first_line, log

State = dict[str, torch.Tensor]

# Plain data that scripts save beside the weights, such as their flags and best accuracy.
HARMLESS: list[Any] = [argparse.Namespace, np.dtype, np.float64().__reduce__()[0]]
HARMLESS += [np.ndarray, np.zeros(0).__reduce__()[0], type(Path())]
HARMLESS += [type(np.dtype(kind)) for kind in (np.float32, np.float64, np.int64)]
NOT_NEEDED = ("num_batches_tracked", "AuxLogits.", "aux1.", "aux2.")
DEEPEST = 3
MOST_ENTRIES = 50


def read_checkpoint(path: Path) -> object:
    if not path.is_file():
        raise GearshiftError(f"There is no file {path}. Name a .pth, .pt or .safetensors checkpoint.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(HARMLESS), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # the unpickler raises whatever it trips on
        if "Unsupported global" in str(error) or "TorchScript" in str(error):
            raise GearshiftError(
                f"{path} holds a whole pickled model or other objects, and loading those can run any code. "
                "If you trust it, export its module from Python:\n"
                "    import torch; from gearshift.export import export\n"
                f'    export(torch.load({str(path)!r}, "cpu", weights_only=False), "my.bundle")\n'
                "If that load gives a dict, torch.save its state_dict alone, and give that to --weights."
            ) from error
        raise GearshiftError(
            f"{path} is neither a model nor a checkpoint, or it is cut off. Copy or save it again."
        ) from error


def with_weights(create: Callable[..., nn.Module], path: Path, model: str) -> nn.Module:
    """The module that `create` makes, holding the checkpoint's weights."""
    checkpoint = read_checkpoint(path)
    module = create()
    wanted = [key for key in module.state_dict() if _needed(key)]
    *_, head = (name for name, part in module.named_modules() if isinstance(part, nn.Linear | nn.Conv2d))
    mismatch = f"{path} does not fit {model}"
    remedy = "Check the architecture's name, or export your own module from Python."

    where, saved, prefix = _best_match(checkpoint, wanted)
    state = {key: saved[prefix + key] for key in wanted if prefix + key in saved}
    unused = [key for key in saved if _needed(key) and key.removeprefix(prefix) not in state]
    layers = [key.removesuffix("weight") for key in unused if _is_layer(key, saved[key])]
    if f"{head}.weight" not in state and len(layers) == 1:  # renamed, as in Sequential(Dropout, Linear)
        moved = {f"{layers[0]}{part}": f"{head}.{part}" for part in ("weight", "bias")}
        state |= {new: saved[old] for old, new in moved.items() if old in saved}
        unused = [key for key in unused if key not in moved]
    if f"{head}.bias" in wanted and f"{head}.weight" in state:
        state.setdefault(f"{head}.bias", torch.zeros(len(state[f"{head}.weight"])))
    if missing := [key for key in wanted if key not in state]:
        raise GearshiftError(f"{mismatch}: it lacks {len(missing)} tensors, such as {missing[0]}. {remedy}")
    # A second copy of the network, a loss's class weights and a metric's counts do no harm.
    extra = [key for key in unused if _is_layer(key, saved[key]) or key.endswith(("bias", "running_mean"))]
    extra = [key for key in extra if key.startswith(prefix) or not key.endswith(tuple(wanted))]
    if extra:
        raise GearshiftError(f"{mismatch}: it has more layers, such as {extra[0]}. {remedy}")

    classes = len(state[f"{head}.weight"])
    try:
        if changes := _changes(module, state, head):
            module = create(**changes)
        module.load_state_dict(state, strict=False)
    except (RuntimeError, TypeError) as error:  # torchvision takes fewer arguments than timm
        reason = first_line(RuntimeError(str(error).partition("\n")[2] or error))
        raise GearshiftError(f"{mismatch}: {reason}. {remedy}") from error
    log.info("Loaded '%s%s*' from %s, with %d outputs", where, prefix, path, classes)
    return module.eval()


def _changes(module: Any, state: State, head: str) -> dict[str, int]:
    """The arguments, in timm's words, that the checkpoint's network was made with."""
    own = module.state_dict()
    changes = {}
    convs = (f"{name}.weight" for name, part in module.named_modules() if isinstance(part, nn.Conv2d))
    first = next(convs, "")
    if len(state[f"{head}.weight"]) != len(own[f"{head}.weight"]):
        changes["num_classes"] = len(state[f"{head}.weight"])
    if first in state and state[first].shape[1:2] == (1,) != own[first].shape[1:2]:
        changes["in_chans"] = 1
    has_positions = hasattr(module, "patch_embed") and "pos_embed" in state
    if has_positions and state["pos_embed"].shape != own["pos_embed"].shape:
        patches = module.patch_embed.num_patches + state["pos_embed"].shape[1] - own["pos_embed"].shape[1]
        changes["img_size"] = math.isqrt(patches) * module.patch_embed.patch_size[0]
    return changes


def _best_match(checkpoint: object, wanted: list[str]) -> tuple[str, State, str]:
    """The table of tensors, and the prefix in it, that hold most of the network. An EMA copy loses ties."""
    found = [
        (where, state, key.removesuffix(wanted[0]))
        for where, state in _tables(checkpoint, "", DEEPEST)
        for key in [key for key in state if key.endswith(wanted[0])][:MOST_ENTRIES]
    ]

    def merit(match: tuple[str, State, str]) -> tuple[int, bool]:
        where, state, prefix = match
        is_average = re.search("ema|avg|swa|teacher", where + prefix, re.I)
        return sum(prefix + key in state for key in wanted), not is_average

    return max(found, key=merit, default=("", {}, ""))


def _tables(value: object, where: str, depth: int) -> Iterator[tuple[str, State]]:
    if isinstance(value, Mapping) and depth:
        yield where, {str(key): each for key, each in value.items() if isinstance(each, torch.Tensor)}
        for key in [key for key, each in value.items() if isinstance(each, Mapping)][:MOST_ENTRIES]:
            yield from _tables(value[key], f"{where}{key}/", depth - 1)


def _is_layer(key: str, tensor: torch.Tensor) -> bool:
    return key.endswith("weight") and tensor.ndim > 1


def _needed(key: str) -> bool:
    return not any(part in key for part in NOT_NEEDED)
