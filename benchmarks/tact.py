"""TACT's accuracy against the number of views, on webcam and on a colour cast. Name augmentations to try."""

import sys

import cv2
import numpy as np
import onnx
from common import MIDDLE, report, sized
from onnx import numpy_helper
from outputs import bundle_for, dataset

from gearshift.bundle.reading import Bundle
from gearshift.devices.backends.ort import open_session
from gearshift.devices.pixels import add_views

VIEWS = (1, 2, 4, 8)
IMAGES = sized(400, 8)
GEAR = f"r{MIDDLE}-fp32"
CAST = np.diag([0.45, 0.9, 1.5])  # BGR gains: a camera set for daylight, under a warm lamp
SHIFTS = {"webcam": ("office31/webcam", np.eye(3)), "imagenette with a cast": ("imagenette_val", CAST)}


def measure(shift: str, augment: str) -> None:
    name, cast = SHIFTS[shift]
    bundle = Bundle(bundle_for(name))
    size, tact_file = bundle.gear(GEAR).size, bundle.graph_file(bundle.gear(GEAR).tact, "cpu").path
    gear, tact = open_session(bundle.graph_file(GEAR, "cpu").path), open_session(tact_file, small=True)
    weight = next(
        numpy_helper.to_array(each)
        for each in onnx.load(tact_file).graph.initializer
        if each.name == "weight"
    )
    images = dataset(name, bundle).sample(IMAGES)
    frames = list(images.resized(size, bundle.manifest.framing))
    outputs, truth = [], []
    for at in np.random.default_rng(0).permutation(len(frames)):
        views = np.zeros((1 + max(VIEWS), *size, 3), np.uint8)
        views[0] = cv2.transform(frames[at][0], cast)
        add_views(views.data.cast("B"), size, augment)
        outputs.append(gear.run(None, {"image": views}))
        truth.append(frames[at][1])
    probs, features = map(np.stack, zip(*outputs, strict=True))

    def accuracy(scores: np.ndarray) -> str:
        return f"{100 * np.mean(scores.argmax(-1) == truth):.1f}"

    def trimmed(views: int) -> np.ndarray:
        state, answers = {each.name: np.zeros(each.shape, np.float32) for each in tact.get_inputs()[1:]}, []
        for frame in features:
            adapted, *after = tact.run(None, {"features": frame[: 1 + views], **state})
            state = dict(zip(state, after, strict=True))
            answers.append(adapted[0])
        return np.array(answers)

    report(
        f"{shift}: raw, and m = 0 without the bias",
        f"{accuracy(probs[:, 0])}, {accuracy(features[:, 0] @ weight)}",
    )
    counts = " / ".join(map(str, VIEWS))
    report(
        f"{shift}, {augment}: TACT with {counts} views",
        " / ".join(accuracy(trimmed(n)) for n in VIEWS),
        "raw - 1",
    )
    report(
        f"{shift}, {augment}: the views averaged",
        " / ".join(accuracy(probs[:, : 1 + n].mean(1)) for n in VIEWS),
    )


if __name__ == "__main__":
    for augment in sys.argv[1:] or ["light"]:
        for shift in SHIFTS:
            measure(shift, augment)
