"""A backbone cut short: the features of one of its earlier blocks, pooled over the picture."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..bundle import Size
from ..core import GearshiftError

DEPTHS = (1.0, 0.5, 0.25)
CONTAINERS = nn.Sequential | nn.ModuleList | nn.ModuleDict


class Cut(NamedTuple):
    block: str | None  # the name of the last one that runs; None for the whole network
    is_channels_last: bool = False
    class_token: int = 0  # its width, where the block's output starts with one


class _DeepEnough(Exception):
    pass


class Pooled(nn.Module):
    """The features at several cuts, side by side, from one pass that stops after the last of them."""

    def __init__(self, network: nn.Module, cuts: Sequence[Cut]) -> None:
        super().__init__()
        self.network = network
        self.cuts = cuts

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), 1)

    def parts(self, images: Tensor) -> list[Tensor]:
        outputs = zip(block_outputs(self.network, self.cuts, images), self.cuts, strict=True)
        return [_pooled(output, cut) if cut.block else output for output, cut in outputs]


def block_outputs(network: nn.Module, cuts: Sequence[Cut], images: Tensor) -> list[Tensor]:
    found: dict[Cut, Tensor] = {}

    def keep(cut: Cut, output: Any) -> None:
        found[cut] = _tensor_of(output).clone()  # the next block may work in place
        # The exporter cannot follow an exception. It traces the rest, which is then dropped as unused.
        if found.keys() == {*cuts} and not torch.compiler.is_exporting():
            raise _DeepEnough

    with ExitStack() as hooks, suppress(_DeepEnough):
        for cut in cuts:
            if cut.block:
                block = network.get_submodule(cut.block)
                hooks.enter_context(block.register_forward_hook(lambda _, __, out, cut=cut: keep(cut, out)))
        found[Cut(None)] = network(images)
    return [found[cut] for cut in cuts]


def checked_depths(depths: Sequence[float] | float) -> list[float]:
    """The deepest first."""
    given = list(depths) if isinstance(depths, Sequence) else [depths]
    if not given or not all(isinstance(each, int | float) and 0 < each <= 1 for each in given):
        raise GearshiftError("--depths are shares of the backbone's blocks, above 0 and up to 1: 0.25,0.5,1.")
    return sorted(set(map(float, given)), reverse=True)


def cuts_at(network: nn.Module, size: Size, depths: Sequence[float]) -> dict[float, Cut]:
    """A transformer is cut after a block, and a convolutional network after a stage.

    Of depths that fall on the same place, the first is kept.
    """
    ends = _places_to_cut(network, size) if min(depths) < 1 else []
    if min(depths) < 1 and len(ends) < 2:
        raise GearshiftError("The model has no run of blocks to cut short. Drop --depths.")
    cuts: dict[Cut, float] = {}
    for depth in depths:
        at = min(max(round(depth * len(ends)), 1), len(ends) - 1) - 1
        cuts.setdefault(Cut(None) if depth == 1 else ends[at], depth)
    return {depth: cut for cut, depth in cuts.items()}


@torch.no_grad()
def _places_to_cut(network: nn.Module, size: Size) -> list[Cut]:
    outputs: list[tuple[str, torch.Size]] = []  # in the order in which the blocks run

    def note(name: str, output: Any) -> None:
        tensor = _tensor_of(output)
        if (
            isinstance(tensor, Tensor)
            and tensor.ndim in (3, 4)
            and len(tensor) == 2
            and tensor[0].squeeze().ndim > 1
        ):
            outputs.append((name, tensor.shape))

    with ExitStack() as hooks:
        for name, block in _blocks(network):
            hooks.enter_context(block.register_forward_hook(lambda _, __, out, name=name: note(name, out)))
        network.eval()(torch.zeros(2, 3, *size, device=next(network.parameters(), torch.empty(0)).device))
    has_token = any(name.endswith(("cls_token", "class_token")) for name, _ in network.named_parameters())
    places = [_place(name, shape, size, has_token) for name, shape in outputs]
    stages = [[cut for cut, _ in same] for _, same in groupby(places, lambda place: place[1])]
    return [stage[-1] for stage in stages] if len(stages) > 2 else [cut for cut, _ in places]


def _place(name: str, shape: torch.Size, size: Size, has_token: bool) -> tuple[Cut, int]:
    """With the number of positions in the block's output, which falls from stage to stage."""
    if len(shape) == 3:
        return Cut(name, True, shape[2] * has_token), shape[1]
    aspect = size[0] / size[1]
    is_channels_last = abs(shape[1] / shape[2] - aspect) < abs(shape[2] / shape[3] - aspect)
    return Cut(name, is_channels_last), shape[1:].numel() // shape[3 if is_channels_last else 1]


def _blocks(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The outermost modules that stand in a list, and are made of others."""
    for name, child in module.named_children():
        is_block = (
            isinstance(module, CONTAINERS) and not isinstance(child, CONTAINERS) and any(child.children())
        )
        if is_block and len(module) > 1:  # pyright: ignore
            yield prefix + name, child
        else:
            yield from _blocks(child, f"{prefix}{name}.")


def _tensor_of(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output


def _pooled(output: Tensor, cut: Cut) -> Tensor:
    """A transformer's tokens grow from block to block, so each is normalised, as after its last."""
    if not cut.is_channels_last:
        return output.mean((2, 3))
    tokens = output.flatten(1, -2)
    tokens = nn.functional.layer_norm(tokens, tokens.shape[2:])
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1) if cut.class_token else tokens.mean(1)
