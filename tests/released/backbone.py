"""The smallest ResNet that has subnets, from seeded random weights. The stored networks name it."""

import timm.models
import torch
from timm.models.resnet import BasicBlock, ResNet

NAME = "timm:released_resnet.test"
CONFIG = {"url": "unused", "input_size": (3, 32, 32), "crop_pct": 1.0, "interpolation": "bilinear"}
default_cfgs = timm.models.generate_default_cfgs({"released_resnet.test": CONFIG})


@timm.models.register_model
def released_resnet(pretrained=False, **options):
    shape = {"block": BasicBlock, "layers": (1, 2, 1, 1), "channels": (16, 16, 16, 32), "stem_width": 8}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return timm.models.build_model_with_cfg(
            ResNet, "released_resnet", False, stem_type="deep", **shape | options
        )
