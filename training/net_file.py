"""NET: a trained network in one safetensors file, with all that export needs in its metadata."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import timm
from torch import Tensor, nn

from ..bundle import Size
from ..calibration.card import Card
from ..core import GearshiftError, check_format, first_line, write_atomically
from .anyda.elastic import ElasticResNet, Grid
from .frozen import Frozen, FrozenHead, Shape

FORMAT = 3
KEY = "gearshift"


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    architecture: str  # timm's name for it
    card: Card
    grid: Grid | None = None  # None for a frozen backbone under heads
    share_norms: bool = True
    sizes: list[Size] = []  # of the heads
    depths: list[float] = []
    shortfalls: list[float | None] = []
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
        header.sizes = [shape.size for shape in module.heads]
        header.depths = [shape.depth for shape in module.heads]
        header.shortfalls = [head.shortfall for head in module.heads.values()]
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
            module = _frozen(_migrated(header), tensors)
    except (msgspec.DecodeError, KeyError, RuntimeError, ValueError) as error:
        raise GearshiftError(f"{path} is damaged: {first_line(error)}. Copy or train it again.") from error
    return Net(module.eval(), header.architecture, header.card)


def _migrated(header: _Header) -> _Header:
    """Format 1 has one head, at the backbone's own size, and no temperature. Format 2 has one depth."""
    if not header.sizes:
        header.sizes = [header.card.size]
        header.temperatures = [None]
    if not header.depths:
        header.depths = [1.0] * len(header.sizes)
        header.shortfalls = [None] * len(header.sizes)
    return header


def _frozen(header: _Header, tensors: dict[str, Tensor]) -> Frozen:
    backbone = timm.create_model(header.architecture, num_classes=0)
    widths = [tensors[f"{at + 1}.weight"].shape[1] for at in range(len(header.sizes))]
    layers = [nn.Linear(width, len(header.card.labels)) for width in widths]
    nn.ModuleList([backbone, *layers]).load_state_dict(tensors)
    rows = zip(header.depths, header.sizes, layers, header.temperatures, header.shortfalls, strict=True)
    heads = {Shape(d, size): FrozenHead(layer, t, shortfall=s) for d, size, layer, t, s in rows}
    return Frozen(backbone, heads)


def _metadata(path: Path) -> str:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return (file.metadata() or {})[KEY]
    except (safetensors.SafetensorError, OSError, KeyError) as error:
        raise GearshiftError(
            f"{path} is not a whole network from `gearshift train`. Copy or train it again."
        ) from error
