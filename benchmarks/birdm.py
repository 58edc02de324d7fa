"""BiRDM on CIFAR-10, each class against the other nine, with and without its parts. About an hour.

Name classes by number to run only those. It takes the steps of `fit_ood`, on maps that are encoded once.
"""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import islice
from unittest.mock import patch

import cv2
import numpy as np
import small_photos
import torch
from common import WORK, data, report, sized

from gearshift.calibration.cross_validation import hold_back
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.neighbours import fill_bank
from gearshift.calibration.ood import auroc, stand_ins
from gearshift.training.birdm import network
from gearshift.training.birdm.fit import Maps, encode, fit_network, load_encoder, weigh_terms
from gearshift.training.cluster import Cluster
from gearshift.training.pretrained import BACKBONE

ENCODER, CARD = load_encoder(BACKBONE)
WITHOUT = {
    "whole": nullcontext(),
    "without auxiliary images": nullcontext(),
    "without modulation": nullcontext(),
    "without SmoReg": patch.object(network, "smoothness_loss", lambda *_: 0),
    "without the memory": patch.object(network.BiRDM, "recall", lambda _, z: z),
}


def maps_of(pictures: Iterable[np.ndarray]) -> Maps:
    with Cluster(torch.device("cpu")).fast_math():
        return [stage.float() for stage in encode(ENCODER, CARD, pictures)]


@torch.no_grad()
def terms_of(fitted: network.BiRDM, maps: Maps) -> torch.Tensor:
    return torch.cat([fitted.terms(part) for part in zip(*(stage.split(100) for stage in maps), strict=True)])


def one_class(
    label: int, pictures: Sequence[np.ndarray], auxiliary: Maps, test: Maps
) -> dict[str, np.ndarray]:
    """Each variant's scores of the test images."""
    (folder := WORK / f"cifar-{label}").mkdir(exist_ok=True)
    for at, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{at:05}.png"), picture)
    known, other = hold_back(hold_back(Dataset.scan(folder), 4)[0], 8)
    maps, usual, unusual = map(maps_of, (known.pictures(), other.pictures(), stand_ins(other)))
    scores = {
        "knn, on the same encoder": fill_bank(maps[-1].mean(1).numpy()).scores(test[-1].mean(1).numpy())
    }
    for name, change in islice(WITHOUT.items(), sized(None, 1)):
        with change:
            fitted = fit_network(maps, None if "auxiliary" in name else auxiliary, "modulation" not in name)
            terms, weights = (
                terms_of(fitted, test),
                weigh_terms(terms_of(fitted, usual), terms_of(fitted, unusual)),
            )
        scores[name] = (terms @ weights).numpy()
        if name == "whole":
            scores["the score's first term alone"] = terms[:, 0].numpy()
    return scores


def main() -> None:
    train, test = (
        small_photos.pictures("cifar10", part, sized(1000, each))
        for part, each in (("train", 24), ("test", 2))
    )
    test_maps, truth = maps_of(picture for picture, _ in test), np.array([label for _, label in test])
    others = Dataset.scan(data("imagenet_val_wide")).pictures()
    auxiliary = maps_of(cv2.resize(each, (32, 32), interpolation=cv2.INTER_AREA) for each in others)
    aurocs: dict[str, list[float]] = {}
    for label in map(int, sys.argv[1:] or range(sized(10, 1))):
        pictures = [picture for picture, own in train if own == label]
        for name, scores in one_class(label, pictures, auxiliary, test_maps).items():
            aurocs.setdefault(name, []).append(100 * auroc(scores[truth == label], scores[truth != label]))
        report(
            f"Class {label}: {len(aurocs)} variants", " ".join(f"{each[-1]:.1f}" for each in aurocs.values())
        )
    for name, each in aurocs.items():
        report(f"Mean AUROC: {name}", f"{np.mean(each):.1f}", "91.3" * (name == "whole"))


if __name__ == "__main__":
    main()
