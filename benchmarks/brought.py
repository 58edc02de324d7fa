"""Models as other tools save them, each beside its own runtime on real photos. About ten minutes.

Name parts to run only those: tflite, quantised, unstated, processors.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from ai_edge_litert.interpreter import Interpreter
from common import MODEL, TINY, WORK, data, report, run_parts, sized
from onnxruntime import quantization
from PIL import Image, ImageOps
from torchvision.models import ResNet18_Weights

from gearshift.devices.backends.ort import open_session
from gearshift.devices.vision import find_images
from gearshift.export import export
from gearshift.runtime import Classifier

BUNDLE = WORK / "brought.bundle"
IMAGENET = ResNet18_Weights.DEFAULT.transforms()
QUANTISE = """
import sys, numpy as np, tensorflow as tf
from tensorflow.lite.python.optimize.calibrator import Calibrator
model, pixels, out = sys.argv[1:]
feeds = lambda: ([each] for each in np.load(pixels))
calibrator = Calibrator(open(model, "rb").read())
open(out, "wb").write(calibrator.calibrate_and_quantize(feeds, tf.uint8, tf.uint8, False))
"""


def photos() -> list[Path]:
    return find_images(data("imagenette_val"))[::2] + find_images(data("ood_flowers"))[::4]


def others() -> list[Image.Image]:
    """For the quantisers' ranges."""
    return [Image.open(path).convert("RGB") for path in find_images(data("imagenet_val_wide"))[::7]]


def compare(what: str, own: Callable, target: str, model: object, **options: object) -> None:
    gear = export(model, BUNDLE, fp16=False, **options)[0]
    ours = [result.index for result in Classifier(BUNDLE, backend="cpu", gear=gear).stream(*photos())]
    theirs = [int(own(Image.open(photo).convert("RGB")).argmax()) for photo in photos()]
    report(f"{what}: agreement on {len(ours)} photos", f"{np.equal(ours, theirs).mean():.1%}", target)


def tflite() -> None:
    """A real Teachable Machine model, and a copy that TensorFlow quantises. Pixels follow its own snippet."""

    def prepared(image: Image.Image) -> np.ndarray:
        return np.float32(ImageOps.fit(image, (224, 224), Image.Resampling.LANCZOS))[None] / 127.5 - 1

    def litert(file: Path) -> Callable:
        interpreter = Interpreter(str(file))
        interpreter.allocate_tensors()
        [taken], [given] = interpreter.get_input_details(), interpreter.get_output_details()

        def run(image: Image.Image) -> np.ndarray:
            (scale, zero), pixels = taken["quantization"], prepared(image)
            interpreter.set_tensor(
                taken["index"], np.uint8((pixels / scale + zero).round().clip(0, 255)) if scale else pixels
            )
            interpreter.invoke()
            return interpreter.get_tensor(given["index"])

        return run

    model = data("../cases/tflite/model_unquant.tflite")
    compare("Teachable Machine, float", litert(model), "98%", model)
    if not TINY:
        np.save(pixels := WORK / "pixels.npy", np.stack([prepared(image) for image in others()]))
        out = WORK / "quantised.tflite"
        subprocess.run([sys.executable, "-c", QUANTISE, model, pixels, out], check=True, capture_output=True)
        compare("Teachable Machine, quantised", litert(out), "90%", out)


class Refed(torch.nn.Module):
    """ResNet-18, as if it had been trained on other pixels. No scaling shows, as it is in a convolution."""

    def __init__(self, mean: object, std: object, bgr: bool) -> None:
        super().__init__()
        self.network, self.first = timm.create_model(MODEL, pretrained=True), torch.nn.Conv2d(3, 3, 1)
        usual_mean, usual_std = torch.tensor(IMAGENET.mean), torch.tensor(IMAGENET.std)
        weight = torch.diag(torch.tensor(std) / usual_std)
        self.first.weight.data = (weight.flip(1) if bgr else weight)[..., None, None]
        self.first.bias.data = (torch.tensor(mean) - usual_mean) / usual_std

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(self.first(images))


def saved(module: torch.nn.Module) -> Path:
    example, file = (torch.zeros(1, 3, 224, 224),), WORK / "brought.onnx"
    torch.onnx.export(module.eval(), example, file, input_names=["x"], verbose=False, external_data=False)
    return file


def by_onnx_runtime(file: Path) -> Callable:
    session = open_session(file)
    return lambda image: session.run(None, {"x": IMAGENET(image)[None].numpy()})[0]


def quantised() -> None:
    class Reader(quantization.CalibrationDataReader):
        get_next = [None, *({"x": IMAGENET(image)[None].numpy()} for image in others())].pop

    file, out = saved(timm.create_model(MODEL, pretrained=True)), WORK / "qdq.onnx"
    quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
    quantization.quantize_static(file, out, Reader(), per_channel=True, reduce_range=True)
    compare("ResNet-18 with Q/DQ inside", by_onnx_runtime(out), "90%", out, crop=0.875)


def unstated() -> None:
    """The trial sees other photos than those that are compared."""
    own = timm.create_model(MODEL, pretrained=True).eval()
    for name, pixels in {
        "0 to 1": (0.0, 1.0, False),
        "-1 to 1": (0.5, 0.5, False),
        "0 to 255, BGR": (0.0, 1 / 255, True),
    }.items():
        compare(
            f"ResNet-18 that takes {name} and does not say so",
            torch.no_grad(lambda image: own(IMAGENET(image)[None])),
            "98%",
            saved(Refed(*pixels)),
            labels=data("imagenet_classes.tsv"),
            images=data("caltech101_imagenet"),
        )


def processors() -> None:
    """Microsoft's ResNet-50 behind each of them, since their own models' weights are not at hand."""
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    efficient = {"size": {"height": 224, "width": 224}, "image_mean": IMAGENET.mean, "resample": 0}
    efficient["image_std"] = np.sqrt(IMAGENET.std).tolist()  # it divides twice
    for processor in (
        transformers.EfficientNetImageProcessorPil(**efficient),
        transformers.EfficientNetImageProcessor(**efficient),
        transformers.LevitImageProcessor(),
    ):
        for part in (model, processor):
            part.save_pretrained(folder := WORK / "processed")
        own = torch.no_grad(lambda image, p=processor: model(**p(image, return_tensors="pt")).logits)
        compare(type(processor).__name__, own, "98%", folder, resolutions=[224])


if __name__ == "__main__":
    run_parts(*(tflite, quantised, unstated, processors)[: sized(None, 1)])
