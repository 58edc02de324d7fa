"""BiRDM's network and losses. No code is public, so the layers and the equations are our reading.

    v = MLP(mean and spread of the maps);   u = clip(P v);   s_0..s_3 = g(u)
    z = BN(Conv(StyleConv(Fuse(maps); s_0)))                  demodulation
    rebuilt = Decoder(nearest prototypes of z; s_1..s_3)      modulation

Maps are [batch, positions, channels] on one grid, so every convolution is 1x1.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, leaky_relu, mse_loss, normalize

STAGES = 3
WIDTH = 128
CODE = 16
PROTOTYPES = 200
COMMITMENT = 0.25
GAMMA = 1.0


class Encoder(nn.Module):
    """A frozen backbone's last stages, each averaged down to the grid of the last."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone.forward_intermediates(images, indices=STAGES, intermediates_only=True)
        side = maps[-1].shape[-1]
        return [avg_pool2d(each, each.shape[-1] // side).flatten(2).transpose(1, 2) for each in maps]


class StyleConv(nn.Module):
    """StyleGAN2's: scale the kernel's inputs by 1 + style, then give each output's kernel unit length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width) / width**0.5)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scale = 1 + style[:, None]
        return (x * scale) @ self.weight / (scale.square() @ self.weight.square() + 1e-8).sqrt()


class Codes(NamedTuple):
    diversity: Tensor  # v
    bounded: Tensor  # u
    styles: Tensor  # s_0..s_3, side by side
    demodulated: Tensor


class BiRDM(nn.Module):
    def __init__(self, maps: Sequence[Tensor], modulation: bool = True) -> None:
        """`maps` are the known images', for their shapes and scales."""
        super().__init__()
        channels = [each.shape[2] for each in maps]
        self.modulation = modulation
        self.scales = [1 / max(each.std().item(), 1e-6) for each in maps]
        self.fuse = nn.Sequential(nn.Linear(sum(channels), WIDTH), nn.LeakyReLU())
        self.diversity = nn.Sequential(
            nn.BatchNorm1d(2 * sum(channels), affine=False), *_mlp(2 * sum(channels), WIDTH, WIDTH)
        )
        self.projection = nn.Parameter(nn.init.orthogonal_(torch.empty(CODE, WIDTH)))
        self.mapping = _mlp(CODE, WIDTH, (1 + STAGES) * WIDTH)
        for parameter in self.mapping[-1].parameters():
            nn.init.zeros_(parameter)
        self.demodulator = StyleConv(WIDTH)
        self.conv_bn = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Flatten(0, 1), nn.BatchNorm1d(WIDTH))
        self.bn_sim = _mlp(WIDTH, WIDTH, WIDTH, WIDTH)
        self.prototypes = nn.Parameter(torch.zeros(PROTOTYPES, WIDTH))
        self.modulators = nn.ModuleList(StyleConv(WIDTH) for _ in channels)
        self.decoders = nn.ModuleList(nn.Linear(WIDTH, count) for count in channels)

    def encode(self, maps: Sequence[Tensor]) -> Codes:
        joined = torch.cat([each * scale for each, scale in zip(maps, self.scales, strict=True)], 2)
        mean = joined.mean(1)
        spread = ((joined - mean[:, None]).square().mean(1) + 1e-6).sqrt()
        diversity = self.diversity(torch.cat([mean, spread], 1))
        bounded = (diversity @ self.projection.T).clamp(-1, 1)
        styles = self.mapping(bounded) * self.modulation
        return Codes(diversity, bounded, styles, self.demodulator(self.fuse(joined), styles[:, :WIDTH]))

    def normalised(self, codes: Codes) -> Tensor:
        return self.conv_bn(codes.demodulated).view_as(codes.demodulated)

    def nearest(self, z: Tensor) -> Tensor:
        """The index of each position's nearest prototype."""
        return (z @ self.prototypes.T - self.prototypes.square().sum(1) / 2).argmax(-1)

    def recall(self, z: Tensor) -> Tensor:
        return nn.functional.embedding(self.nearest(z), self.prototypes)

    def decode(self, z: Tensor, styles: Tensor) -> list[Tensor]:
        """From the deepest map back to the shallowest."""
        rebuilt = []
        for stage in reversed(range(STAGES)):
            style = styles[:, (stage + 1) * WIDTH : (stage + 2) * WIDTH]
            z = leaky_relu(self.modulators[stage](z, style), 0.2)
            rebuilt.insert(0, self.decoders[stage](z))
        return rebuilt

    def loss(self, maps: Sequence[Tensor]) -> Tensor:
        codes = self.encode(maps)
        z = self.normalised(codes)
        recalled = self.recall(z)
        rebuilt = self.decode(z + (recalled - z).detach(), codes.styles)  # the straight-through gradient
        return (
            reconstruction_error(maps, rebuilt).mean()
            + GAMMA * codes.styles.square().mean()
            + quantisation_loss(z, recalled)
            + smoothness_loss(codes, self.projection, self.mapping)
            + mse_loss(self.bn_sim(codes.demodulated.detach()), z.detach())
        )

    def auxiliary_loss(self, maps: Sequence[Tensor]) -> Tensor:
        """Other images skip batch norm and the memory, so BNSim learns to leave them unlike the known."""
        with torch.no_grad():
            codes = self.encode(maps)
        return reconstruction_error(maps, self.decode(self.bn_sim(codes.demodulated), codes.styles)).mean()

    def terms(self, maps: Sequence[Tensor]) -> Tensor:
        """[batch, 4]: reconstruction error, distance to the memory and to the codes' region, modulation."""
        codes = self.encode(maps)
        simulated = self.bn_sim(codes.demodulated)
        terms = (
            reconstruction_error(maps, self.decode(self.recall(self.normalised(codes)), codes.styles)),
            (simulated - self.recall(simulated)).square().mean((1, 2)),
            (codes.diversity - codes.bounded @ self.projection).square().mean(1),
            codes.styles.square().mean(1),
        )
        return torch.stack(terms, 1)


def reconstruction_error(maps: Sequence[Tensor], rebuilt: Sequence[Tensor]) -> Tensor:
    """For each image, the sum over stages of 1 - the cosine between whole maps."""
    cosines = [
        (normalize(real.flatten(1)) * normalize(copy.flatten(1))).sum(1)
        for real, copy in zip(maps, rebuilt, strict=True)
    ]
    return (1 - torch.stack(cosines)).sum(0)


def quantisation_loss(z: Tensor, recalled: Tensor) -> Tensor:
    return mse_loss(recalled, z.detach()) + COMMITMENT * mse_loss(z, recalled.detach())


def smoothness_loss(codes: Codes, projection: Tensor, mapping: nn.Module) -> Tensor:
    """SmoReg: codes stay near the bounded region and cover it, and styles change evenly across it."""
    u = codes.bounded
    sampled = 2 * torch.rand_like(u) - 1
    share = torch.rand_like(u[:, :1])
    return (
        mse_loss(codes.diversity, u @ projection)
        + mse_loss(projection @ projection.T, torch.eye(len(projection), device=u.device))
        + (sampled[:, None] - u).square().mean(2).amin(1).mean()
        + mse_loss(mapping(sampled.lerp(u, share)), mapping(sampled).lerp(mapping(u), share))
    )


def _mlp(first: int, *widths: int) -> nn.Sequential:
    layers = []
    for inputs, outputs in zip((first, *widths), widths, strict=False):
        layers += [nn.Linear(inputs, outputs), nn.LeakyReLU()]
    return nn.Sequential(*layers[:-1])
