"""INT8 of the networks that people put on small boards: calibrated on imagenette, and tried on 714 classes.

The settings were chosen on caltech101, flowers and textures.
"""

import shutil
import statistics
import timeit
from functools import partial

import numpy as np
from common import WORK, data, report, sized

from gearshift.bundle.reader import Bundle
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.scores import run_graph, session_of
from gearshift.export import calibrate, export

MODELS = "timm:mobilenetv3_large_100.ra_in1k", "timm:efficientnet_b0.ra_in1k"
TURNS = 30


def measure(model: str) -> None:
    folder, side = WORK / "small-network.bundle", sized(224, 32)
    shutil.rmtree(folder, ignore_errors=True)
    export(model, folder, resolutions=[side], fp16=False)
    calibrate(folder, data("imagenette_val"), max_drop=sized(1, 100))
    bundle, int8 = Bundle(folder), f"r{side}-int8"
    forms = bundle.graph(int8).forms if int8 in {gear.name for gear in bundle.manifest.gears} else {}
    photos = Dataset.listed(data("imagenet_val_wide"))
    pictures = [picture for picture, _ in photos.resized((side, side), bundle.manifest.framing)]
    sessions = {form: session_of(bundle.graph_file(int8, form).path, form) for form in forms}
    exact = session_of(bundle.graph_file(f"r{side}-fp32", "cpu").path)
    wanted, *found = (run_graph(each, pictures, "probs")[0].argmax(1) for each in (exact, *sessions.values()))
    agreements = {form: f"{np.mean(each == wanted):.1%}" for form, each in zip(sessions, found, strict=True)}
    for form in ("cpu", "gpu"):
        report(f"{model}, the {form}'s form: agreement with FP32", agreements.get(form, "left out"), "95%")
    if "cpu" in sessions:
        runs = [partial(each.run, None, {"image": pictures[0][None]}) for each in (exact, sessions["cpu"])]
        turns = [[min(timeit.repeat(run, number=1, repeat=3)) for run in runs] for _ in range(TURNS)]
        report(
            f"{model}: INT8's speed beside FP32's", f"{statistics.median(a / b for a, b in turns):.2f}x", "1x"
        )


if __name__ == "__main__":
    for each in MODELS[: sized(None, 1)]:
        measure(each)
