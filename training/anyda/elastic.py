"""The elastic network: one set of ResNet weights, run at several widths, depths and resolutions."""

import copy
import math
from itertools import product
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn import functional

from ...core import GearshiftError

CHANNEL_STEP = 16  # other counts run slower than the full width does
STAGES = ("layer1", "layer2", "layer3", "layer4")
MAX_SUBNETS = 256

Fractions = Annotated[tuple[Annotated[float, Meta(gt=0, le=1)], ...], Meta(min_length=1)]
Sides = Annotated[tuple[Annotated[int, Meta(ge=16, le=1024)], ...], Meta(min_length=1)]


class Subnet(NamedTuple):
    width: float
    depth: float
    resolution: int


class Grid(Struct, frozen=True):
    widths: Fractions
    depths: Fractions
    resolutions: Sides

    def __post_init__(self) -> None:
        if len(self.widths) * len(self.depths) * len(self.resolutions) > MAX_SUBNETS:
            raise ValueError(f"it has over {MAX_SUBNETS} subnets")

    def subnets(self) -> list[Subnet]:
        """From the largest to the smallest."""
        axes = (sorted(set(axis), reverse=True) for axis in (self.widths, self.depths, self.resolutions))
        return [Subnet(float(w), float(d), int(r)) for w, d, r in product(*axes)]


class ElasticResNet(nn.Module):
    """Each subnet is a ResNet whose layers are the leading channels of the shared weights.

    Batch norm is switchable: every subnet has its own statistics. Scale and shift belong to a width and
    depth or, without `share_norms`, to one subnet.
    """

    def __init__(self, resnet: nn.Module, grid: Grid, share_norms: bool = True) -> None:
        super().__init__()
        self.grid = grid
        self.share_norms = share_norms
        self.subnets = grid.subnets()
        self.temperatures: dict[Subnet, float | None] = {}
        self.shells = nn.ModuleList()
        first_of: dict[tuple[float, float], nn.Module] = {}
        for subnet in self.subnets:
            first = first_of.get(subnet[:2])
            if first is None:
                shell = first_of[subnet[:2]] = _narrowed(resnet, subnet.width, subnet.depth)
            else:
                tied = first.parameters() if share_norms else resnet.parameters()
                shell = copy.deepcopy(first, {id(parameter): parameter for parameter in tied})
            self.shells.append(shell)

    def __getitem__(self, subnet: Subnet) -> Any:
        return self.shells[self.subnets.index(subnet)]

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor once. `state_dict` would repeat the shared ones for each subnet."""
        return {name: tensor.data for name, tensor in (*self.named_parameters(), *self.named_buffers())}

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])

    def standalone(self, subnet: Subnet) -> nn.Module:
        """A physically smaller copy, made of plain layers."""
        shell = copy.deepcopy(self[subnet])
        for name, layer in list(shell.named_modules()):
            if isinstance(layer, _Sliced):
                shell.set_submodule(name, layer.plain())
        return shell.eval()


class _Sliced(nn.Module):
    """A convolution or classifier over the leading rows and columns of a shared layer's weights."""

    def __init__(self, shared: nn.Conv2d | nn.Linear, outputs: int, inputs: int) -> None:
        super().__init__()
        self.shared = shared
        self.outputs = outputs
        self.inputs = inputs

    def forward(self, x: Tensor) -> Tensor:
        layer = self.shared
        weight = self.shared.weight[: self.outputs, : self.inputs]
        if isinstance(layer, nn.Linear):
            return functional.linear(x, weight, layer.bias)
        return functional.conv2d(x, weight, None, layer.stride, layer.padding, layer.dilation)

    def plain(self) -> nn.Module:
        layer = copy.deepcopy(self.shared)
        layer.weight = nn.Parameter(layer.weight.detach()[: self.outputs, : self.inputs].contiguous())
        return layer


def _narrowed(resnet: nn.Module, width: float, depth: float) -> nn.Module:
    def keep(channels: int) -> int:
        rounded = max(1, round(channels * width / CHANNEL_STEP)) * CHANNEL_STEP
        return channels if width == 1 else min(channels, rounded)

    shell = copy.deepcopy(resnet, {id(parameter): parameter for parameter in resnet.parameters()})
    for stage in STAGES:
        blocks: Any = shell.get_submodule(stage)
        shell.set_submodule(stage, blocks[: max(1, math.floor(len(blocks) * depth))])
    for name, layer in list(shell.named_modules()):
        if isinstance(layer, nn.Conv2d):
            shell.set_submodule(name, _Sliced(layer, keep(layer.out_channels), keep(layer.in_channels)))
        elif isinstance(layer, nn.Linear):
            shell.set_submodule(name, _Sliced(layer, layer.out_features, keep(layer.in_features)))
        elif isinstance(layer, nn.BatchNorm2d):
            norm = nn.BatchNorm2d(keep(layer.num_features), layer.eps)
            state = layer.state_dict().items()
            kept = {key: value[: norm.num_features] if value.ndim else value for key, value in state}
            norm.load_state_dict(kept)
            shell.set_submodule(name, norm)
    return shell


def check_elastic(module: nn.Module, name: str) -> None:
    """Refuse a backbone whose layers cannot be cut to their leading channels."""
    plain = (ResNet, BasicBlock, Bottleneck, nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.Linear)
    inert = (nn.Identity, nn.ReLU, nn.SiLU, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Flatten)

    def can_be_cut(layer: nn.Module) -> bool:
        known = type(layer) in plain or isinstance(layer, inert) or layer is module.global_pool
        return known and getattr(layer, "groups", 1) == 1

    if not isinstance(module, ResNet) or not all(map(can_be_cut, module.modules())):
        raise GearshiftError(
            f"AnyDA needs a plain timm ResNet, such as timm:resnet18.a1_in1k, and {name} is not one. "
            "Add --frozen to train a head on any backbone."
        )
