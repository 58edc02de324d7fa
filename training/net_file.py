"""NET: a trained network in one safetensors file, with all that export needs in its metadata."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import timm
from torch import nn

from ..calibration.card import Card
from ..core.errors import GearshiftError, first_line
from ..core.files import write_atomically
from .anyda.elastic import ElasticResNet, Grid

FORMAT = 1
KEY = "gearshift"


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    architecture: str  # timm's name for it
    card: Card
    grid: Grid | None = None  # None for a frozen backbone under a head
    share_norms: bool = True


@dataclass(frozen=True)
class Net:
    module: nn.Module  # an ElasticResNet, or a Sequential of backbone and head
    architecture: str
    card: Card


def save_net(net: Net, path: Path) -> None:
    header, module = _Header(FORMAT, net.architecture, net.card), net.module
    if isinstance(module, ElasticResNet):
        header.grid, header.share_norms = module.grid, module.share_norms
    tensors = module.tensors() if isinstance(module, ElasticResNet) else module.state_dict()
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
        if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT:
            raise GearshiftError(f"{path} has the newer network format {version}. Upgrade gearshift.")
        header = msgspec.json.decode(text, type=_Header)
        if not timm.is_model(header.architecture):
            raise GearshiftError(f"{path} needs the model '{header.architecture}'. Upgrade timm.")
        tensors, classes = safetensors.torch.load_file(path), len(header.card.labels)
        if header.grid:
            resnet = timm.create_model(header.architecture, num_classes=classes)
            module = ElasticResNet(resnet, header.grid, header.share_norms)
            module.load_tensors(tensors)
        else:
            backbone = timm.create_model(header.architecture, num_classes=0)
            module = nn.Sequential(backbone, nn.Linear(tensors["1.weight"].shape[1], classes))
            module.load_state_dict(tensors)
    except (msgspec.DecodeError, KeyError, RuntimeError) as error:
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
