"""A backbone's features for every patch of a picture, joined from three of its depths."""

import torch
from torch import Tensor, nn

from ..bundle import Size
from .depth import Cut, block_outputs, cuts_at
from .frozen import at_size

DEPTHS = (0.25, 0.5, 0.75)  # early blocks see a scratch, and later ones a wrong shape
# Rows and columns of patches: for long parts and for compact ones, each fine and coarse.
GRIDS = ((14, 34), (22, 22), (9, 21), (14, 14))


class Patches(nn.Module):
    """[N, 3, H, W] to [N, rows, columns, features], on the grid of the deepest block."""

    def __init__(self, backbone: nn.Module, size: Size) -> None:
        super().__init__()
        self.network = at_size(backbone, size)
        self.size = size
        self.cuts = [*cuts_at(self.network, size, DEPTHS).values()]
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        outputs = block_outputs(self.network, self.cuts, images)
        maps = [self._as_map(output, cut) for output, cut in zip(outputs, self.cuts, strict=True)]
        pooled = [nn.functional.avg_pool2d(each, round(each.shape[3] / maps[-1].shape[3])) for each in maps]
        rows = [nn.functional.layer_norm(each.permute(0, 2, 3, 1), each.shape[1:2]) for each in pooled]
        is_one_space = len({each.shape[3] for each in rows}) == 1  # as a transformer's blocks share
        return torch.stack(rows).sum(0) if is_one_space else torch.cat(rows, 3)

    def _as_map(self, output: Tensor, cut: Cut) -> Tensor:
        if output.ndim == 3:  # tokens, which may follow a few that are no patches
            height, width = self.size
            side = round((height * width / output.shape[1]) ** 0.5)
            output = output[:, -(height // side) * (width // side) :].unflatten(1, (height // side, -1))
        return output.permute(0, 3, 1, 2) if cut.is_channels_last else output


@torch.no_grad()
def patch_networks(backbone: nn.Module, own: Size) -> list[Patches]:
    """One for each of the grids. `own` is a size that the backbone runs at."""
    columns = Patches(backbone, own)(torch.zeros(1, 3, *own)).shape[2]
    stride = round(own[1] / columns)
    networks = [Patches(backbone, (rows * stride, columns * stride)) for rows, columns in GRIDS]
    for each in networks:
        each(torch.zeros(1, 3, *each.size))
    return networks
