"""NET: a trained network in one safetensors file, with all that export needs in its metadata."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import timm
from torch import nn

from ..bundle import Size
from ..calibration.card import Card
from ..core import GearshiftError, check_format, first_line, write_atomically
from .anyda.elastic import ElasticResNet, Grid
from .frozen import Frozen, SizedHead

FORMAT = 2
KEY = "gearshift"


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    architecture: str  # timm's name for it
    card: Card
    grid: Grid | None = None  # None for a frozen backbone under heads
    share_norms: bool = True
    sizes: list[Size] = []  # of the heads
    temperatures: list[float | None] = []  # of each head or subnet


@dataclass(frozen=True)
class Net:
    module: ElasticResNet | Frozen
    architecture: str
    card: Card


def save_net(net: Net, path: Path) -> None:
    header = _Header(FORMAT, net.architecture, net.card)
    module = net.module
    if isinstance(module, ElasticResNet):
        header.grid = module.grid
        header.share_norms = module.share_norms
        header.temperatures = [module.temperatures.get(subnet) for subnet in module.subnets]
        tensors = module.tensors()
    else:
        header.sizes = list(module.heads)
        header.temperatures = [head.temperature for head in module.heads.values()]
        layers = [head.layer for head in module.heads.values()]
        tensors = nn.ModuleList([module.backbone, *layers]).state_dict()
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, {KEY: msgspec.json.encode(header).decode()}))


def is_net(path: Path) -> bool:
    try:
        _metadata(path)
    except GearshiftError:
        return False
    return True


def load_net(path: Path) -> Net:
    text = _metadata(path)
    try:
        check_format(path, "network", msgspec.json.decode(text, type=_Version).format, FORMAT)
        header = msgspec.json.decode(text, type=_Header)
        if not timm.is_model(header.architecture):
            raise GearshiftError(f"{path} needs the model '{header.architecture}'. Upgrade timm.")
        tensors = safetensors.torch.load_file(path)
        classes = len(header.card.labels)
        if header.grid:
            resnet = timm.create_model(header.architecture, num_classes=classes)
            module = ElasticResNet(resnet, header.grid, header.share_norms)
            module.load_tensors(tensors)
            module.temperatures = dict(zip(module.subnets, header.temperatures, strict=False))
        else:
            if not header.sizes:  # format 1 has one head, at the backbone's own size, and no temperature
                header.sizes = [header.card.size]
                header.temperatures = [None]
            backbone = timm.create_model(header.architecture, num_classes=0)
            layers = [nn.Linear(tensors["1.weight"].shape[1], classes) for _ in header.sizes]
            nn.ModuleList([backbone, *layers]).load_state_dict(tensors)
            heads = map(SizedHead, layers, header.temperatures)
            module = Frozen(backbone, dict(zip(header.sizes, heads, strict=True)))
    except (msgspec.DecodeError, KeyError, RuntimeError, ValueError) as error:
        raise GearshiftError(f"{path} is damaged: {first_line(error)}. Copy or train it again.") from error
    return Net(module.eval(), header.architecture, header.card)


def _metadata(path: Path) -> str:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return (file.metadata() or {})[KEY]
    except (safetensors.SafetensorError, OSError, KeyError) as error:
        raise GearshiftError(
            f"{path} is not a whole network from `gearshift train`. Copy or train it again."
        ) from error
