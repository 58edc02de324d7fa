"""Models as other tools write them. Each picks the colour nearest to a picture's mean, if fed as it wants."""

import numpy as np
import onnx
import onnx.parser
from helpers import write_image

COLOURS = {  # RGB
    "black": (20, 20, 20),
    "blue": (40, 40, 200),
    "green": (40, 200, 40),
    "grey": (140, 140, 140),
    "red": (200, 40, 40),
}
NAMES = list(COLOURS)
UNIT, SIGNED, BYTES = (0, 1), (0.5, 0.5), (0, 1 / 255)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def write_colours(root, each=4):
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for at in range(each):
            noisy = colour[::-1] + random.normal(0, 12, (48, 64, 3)) + random.normal(0, 3, 3)
            write_image(root / name / f"{at}.png", noisy.clip(0, 255).astype(np.uint8))
    return root


def layer(pixels=UNIT, bgr=False):
    """The weight [3, classes] and bias, from the mean of pixels with that (mean, std)."""
    centres, (mean, std) = np.array(list(COLOURS.values())).T / 255, (np.broadcast_to(v, 3) for v in pixels)
    weight = 80 * centres * std[:, None]
    bias = 80 * mean @ centres - 40 * (centres**2).sum(0)
    return weight[:: -1 if bgr else 1].astype(np.float32), bias.astype(np.float32)


def write_model(
    path,
    takes="float[N, 3, 32, 32] image",
    first="pixels = Identity(image)",
    last="scores = Identity(logits)",
    gives="float[N, K] scores",
    weights=None,
    facts=None,
):
    axes = [1, 2] if takes.partition("]")[0].endswith(" 3") else [2, 3]
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13, "ai.onnx.ml": 1]> model ({takes}) => ({gives}) {{
        {first} mean = ReduceMean <axes = {axes}, keepdims = 0> (pixels)
        logits = Gemm(mean, weight, bias) {last} }}"""
    )
    named = zip(weights or layer(), ("weight", "bias"), strict=True)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(*each) for each in named)
    onnx.helper.set_model_props(model, facts or {})
    onnx.save(model, path)
    return path
