"""Whether SED's disagreement finds corrupted frames and new classes, and what `fit-ood` chooses. Ten minutes.

The known classes are amazon's first 20, which helped to choose no setting.
"""

from collections.abc import Callable
from unittest.mock import patch

import cv2
import numpy as np
import torch
from common import report, sized
from torch import nn
from unknown import features, on_gear, tasks, trial

from gearshift.calibration.cross_validation import hold_back
from gearshift.calibration.ood import auroc
from gearshift.devices.vision import read_image
from gearshift.export.ood.candidates import Candidate, scores_of
from gearshift.training import sed

GEARS = ("r96-fp32", "r224-fp32")[: sized(None, 1)]
CROP_PASSES = sized(4, 1)
PAPERS = {  # lambda and smoothing of its two detectors, each after the same without disagreement
    "semantic": [sed.Settings(disagreement=weight, cap=np.inf) for weight in (0, 0.5)],
    "covariate": [sed.Settings(disagreement=weight, cap=np.inf, smoothing=0.5) for weight in (0, 1, 5)],
}
random = np.random.default_rng(0)


def blur(picture: np.ndarray, strong: bool) -> np.ndarray:
    return cv2.GaussianBlur(picture, (0, 0), (1, 4)[strong])


def noise(picture: np.ndarray, strong: bool) -> np.ndarray:
    return picture + random.normal(0, (20, 70)[strong], picture.shape)


def fog(picture: np.ndarray, strong: bool) -> np.ndarray:
    clouds = cv2.resize(random.uniform(0.6, 1.2, (5, 5)), picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return picture + (0.4, 0.7)[strong] * clouds[..., None] * (200.0 - picture)


def compression(picture: np.ndarray, strong: bool) -> np.ndarray:
    data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, (25, 7)[strong]])[1]
    return cv2.imdecode(data, cv2.IMREAD_COLOR)


def corrupted(picture: np.ndarray, number: int, strong: bool) -> np.ndarray:
    return (blur, noise, fog, compression)[number % 4](picture, strong).clip(0, 255).astype(np.uint8)


def random_crop(picture: np.ndarray) -> np.ndarray:
    height, width = (np.array(picture.shape[:2]) * random.uniform(0.08, 1) ** 0.5).astype(int)
    top, left = random.integers(np.array(picture.shape[:2]) - (height, width) + 1)
    return picture[top : top + height, left : left + width]


class PapersHead(nn.Module):
    """A transformer's last MLP, on a residual that starts near zero, then its classifier."""

    def __init__(self, width: int, _: int, classes: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.scale = nn.Parameter(torch.full((width,), 1e-4))
        self.classifier = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classifier(x + self.scale * self.mlp(x))


def normed(rows: np.ndarray) -> torch.Tensor:
    return nn.functional.layer_norm(torch.from_numpy(rows), rows.shape[1:])


def measure(gear: str) -> None:
    images, fresh, unknown = tasks()["amazon's first 20"]
    known, fresh = hold_back(images, 4)[0], fresh[:400]
    tests = [features(fresh, gear).rows]
    for strong in (False, True):
        tests.append(
            on_gear((corrupted(read_image(file), at, strong) for at, file in enumerate(fresh)), gear)
        )
    tests += [features(files, gear).rows for files in unknown.values()]

    def show(name: str, score: Callable[[np.ndarray], np.ndarray], target: str = "") -> None:
        usual, *others = map(score, tests)
        report(f"{gear}, {name}", " ".join(f"{100 * auroc(usual, each):.1f}" for each in others), target)

    rows, auto, pds = trial(known, gear)
    for name, candidate in {
        f"auto ({auto.method} {auto.settings})": auto,
        "knn": Candidate(),
        f"pds as chosen ({pds.settings})": pds,
        "pds without disagreement": Candidate(sed.Settings(128)),
        "pds, disagreeing on spoilt copies": Candidate(sed.Settings(128, on_spoilt=0.1)),
    }.items():
        graph = candidate.fit(rows)
        show(name, lambda each, graph=graph: scores_of(graph, each)[0], "5 more" * name.endswith("copies"))

    if gear == GEARS[0]:  # as in the paper, the heads learn random crops, which they cannot all fit
        crops = on_gear((random_crop(read_image(file)) for file in known.paths * CROP_PASSES), gear)
        classes, labels = np.unique(np.tile(rows.clean().labels, CROP_PASSES), return_inverse=True)
        for run, settings in [(name, each) for name in PAPERS for each in PAPERS[name]][: sized(None, 1)]:
            with patch.multiple(
                sed, new_head=PapersHead, LEARNING_RATE=1e-3 * crops.shape[1] ** 0.5, EPOCHS=10
            ):
                heads = sed.fit_heads(normed(crops), torch.from_numpy(labels), len(classes), settings)

            def probs(rows: np.ndarray, heads: list[nn.Module] = heads) -> np.ndarray:
                return torch.stack([head(normed(rows)).softmax(1) for head in heads]).detach().numpy()

            fit = np.mean(probs(crops).mean(0).argmax(1) == labels)
            name = f"the paper's {run} run, lambda {settings.disagreement}, {fit:.0%} fitted"
            show(name, lambda rows, probs=probs: probs(rows).max(0).sum(1))


if __name__ == "__main__":
    print("AUROC on mild corruptions, on strong ones, and on new classes")
    for name in GEARS:
        measure(name)
