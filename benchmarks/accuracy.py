"""Agreement with timm, the cost of INT8, and LAME's fidelity and gain, for ResNet-18."""

from pathlib import Path

import numpy as np
import timm
import torch
from common import MODEL, data, report, resnet18_bundle, sized
from PIL import Image

from gearshift.calibration.dataset import in_runs
from gearshift.devices.backends.ort import open_session
from gearshift.export import lame_graph
from gearshift.runtime import Classifier


def answers(files: list[Path], **options: object) -> np.ndarray:
    with Classifier(resnet18_bundle(), backend="cpu", **options) as classifier:
        return np.array([result.index for result in classifier.stream(*files)])


@torch.no_grad()
def timm_answers(files: list[Path], side: int) -> np.ndarray:
    model = timm.create_model(MODEL, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, side, side)}
    transform = timm.data.create_transform(**config)
    return np.array([model(transform(Image.open(file).convert("RGB"))[None]).argmax() for file in files])


def lame_error(rounds: int | None) -> float:
    reference, worst = np.load(data("lame_reference.npz")), 0.0
    for key in reference:
        case, name = key.split("/")
        if name not in ("probs", "features"):
            affinity, k, *symmetric = name.split("_")
            graph = lame_graph(affinity, int(k[1:]), bool(symmetric), rounds).SerializeToString()
            feed = {tensor: np.float32(reference[f"{case}/{tensor}"]) for tensor in ("probs", "features")}
            worst = max(worst, np.abs(open_session(graph).run(None, feed)[0] - reference[key]).max())
    return worst


def main() -> None:
    for form, rounds in (("looped", None), ("20 rounds", 20)):
        report(f"LAME ({form}) against the authors' outputs", f"{lame_error(rounds):.1e}", "2e-3")

    small = sized(128, 96)
    for name, side in (("imagenette_val", 224), ("caltech101_imagenet", 224), ("imagenette_val", small)):
        files = sorted(data(name).glob("*/*"))
        same = answers(files, gear=f"r{side}-fp32") == timm_answers(files, side)
        report(f"Top-1 agreement with timm, {name} at {side}", f"{same.mean():.1%}", "98%" * (side == 224))

    files = sorted(data("imagenette_val").glob("*/*"))
    wordnet = timm.data.ImageNetInfo().label_names()

    def accuracy(files: list[Path], **options: object) -> float:
        return 100 * np.mean(answers(files, **options) == [wordnet.index(file.parent.name) for file in files])

    fp32, int8 = accuracy(files, gear="r224-fp32"), accuracy(files, gear="r224-int8")
    report("Accuracy on imagenette_val, FP32 to INT8", f"{fp32:.1f} to {int8:.1f}", "within 1 point")

    classes = [wordnet.index(file.parent.name) for file in files]
    orders = ([files[at] for at in in_runs(classes, 16, seed)] for seed in range(3))
    gains = [accuracy(order, gear="r224-fp32", adapt="lame", batch=16) for order in orders]
    report(
        "Raw to LAME in batches of 16, runs of 16, three orders", f"{fp32:.1f} to {np.mean(gains):.1f}", "+10"
    )


if __name__ == "__main__":
    main()
