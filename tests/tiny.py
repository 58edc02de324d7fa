"""A tiny ResNet and transformer that timm serves as if they were pretrained, and two generated domains.

Run as a script, this is the `gearshift` command with that model known, for torchrun.
"""

import numpy as np
import timm.models
import torch
from helpers import LABELS, picture, write_image
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import VisionTransformer

from gearshift.calibration.card import Card

BACKBONE = "timm:tiny_resnet.test"
TRANSFORMER = "timm:tiny_transformer.test"  # a backbone without classes
GRID = {"widths": [1, 0.5], "depths": [1, 0.5], "resolutions": [32]}

CONFIG = {"url": "unused", "input_size": (3, 32, 32), "crop_pct": 1.0, "interpolation": "bilinear"}
default_cfgs = timm.models.generate_default_cfgs(
    {"tiny_resnet.test": CONFIG, "tiny_transformer.test": CONFIG | {"num_classes": 0}}
)


@timm.models.register_model
def tiny_resnet(pretrained=False, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0 if pretrained else 1)
        options = {
            "block": BasicBlock,
            "layers": (1, 2, 1, 1),
            "channels": (32,) * 4,
            "stem_width": 8,
        } | options
        resnet = timm.models.build_model_with_cfg(ResNet, "tiny_resnet", False, stem_type="deep", **options)
    if pretrained:  # random weights, but with the statistics of real use
        pictures = np.stack([pattern(colour, seed, False) for colour in LABELS for seed in range(50, 70)])
        torch.optim.swa_utils.update_bn([torch.from_numpy(Card("").normalise(pictures))], resnet)
    return resnet


@timm.models.register_model
def tiny_transformer(pretrained=False, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        shape = {
            "img_size": 32,
            "patch_size": 4,
            "embed_dim": 48,
            "depth": 2,
            "num_heads": 2,
            "init_values": 2,
        }
        return timm.models.build_model_with_cfg(
            VisionTransformer, "tiny_transformer", False, **shape | options
        )


def pattern(colour, seed, shifted):
    """The shifted domain is a camera with a strong red cast."""
    image = picture(colour, seed + 1000 * shifted, (32, 32))
    return (image * 0.7 + (0, 0, 130)).clip(0, 255).astype(np.uint8) if shifted else image


def write_domain(root, shifted, counts=(20, 20, 20)):
    for name, count in zip(LABELS, counts, strict=True):
        for seed in range(count):
            write_image(root / name / f"{seed}.png", pattern(name, seed, shifted))
    return root


if __name__ == "__main__":
    from gearshift.cli import main

    main()
