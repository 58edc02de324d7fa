"""TACT and TACT-adapt where a tint or the lighting misleads, and TACT on clean photos. About 20 minutes.

Name parts to run only those: misled, clean.
"""

import colorsys
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import small_photos
from common import MODEL, WORK, data, report, run_parts, sized

from gearshift.bundle.reader import Bundle
from gearshift.calibration.dataset import Dataset
from gearshift.devices.backends.ort import open_session
from gearshift.devices.vision import add_views, find_images, read_image, resize
from gearshift.export import export
from gearshift.runtime import Classifier
from gearshift.training import tact_adapt, train

VIEWS, CUES = 8, 10
DEVICES = [  # of amazon's classes, ten that look alike
    *("calculator", "desktop_computer", "keyboard", "laptop_computer", "mobile_phone"),
    *("monitor", "phone", "printer", "projector", "speaker"),
]
SIDES = sized({"cifar10": 96, "devices": 128}, {"cifar10": 32})
CLEAN_SIDE = 128

Photos = list[tuple[np.ndarray, int]]


def tint(picture: np.ndarray, number: int) -> np.ndarray:
    """Grey, in one of ten hues."""
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)[..., None]
    return (grey * colorsys.hsv_to_rgb(number / CUES, 0.8, 1)).astype(np.uint8)


def lighting(picture: np.ndarray, number: int) -> np.ndarray:
    """Its own colours, under one of ten lamps: five from warm to cold, each dim or bright."""
    warmth, exposure = 0.3 * (number // 2 - 2), (-0.6, 0.2)[number % 2]
    return cv2.transform(picture, np.diag(np.exp(exposure + warmth * np.array([-1, 0, 1]))))


def photos(name: str) -> list[Photos]:
    """To train on, to adapt to, and to test on. None of them helped to choose a setting."""
    if name == "cifar10":
        each = sized(50, 4)
        train, test = (small_photos.pictures(name, part, 3 * each) for part in ("train", "test"))
        return [
            [p for at, p in enumerate(of) if at // each % 3 == third]
            for of, third in ((train, 1), (test, 1), (test, 2))
        ]
    files = [find_images(data("office31/amazon") / folder) for folder in DEVICES]
    return [
        [(read_image(file), label) for label, own in enumerate(files) for file in own[start : start + 25]]
        for start in (0, 25, 50)
    ]


def written(folder: Path, pictures: Iterable[tuple[np.ndarray, int]]) -> Path:
    for at, (picture, label) in enumerate(pictures):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / str(label) / f"{at:04}.png"), picture)
    return folder


def trained(name: str, images: Path, side: int, **options: object) -> Path:
    if not (bundle := WORK / f"{name}.bundle").exists():
        train(images, network := bundle.with_suffix(".safetensors"), resolutions=[side], **options)
        export(network, bundle, fp16=False)
    return bundle


def shuffled(pictures: Photos) -> Photos:
    return [pictures[at] for at in np.random.default_rng(0).permutation(len(pictures))]


def accuracy(bundle: Path, side: int, test: Photos, **options: object) -> float:
    with Classifier(bundle, gear=f"r{side}-fp32", **options) as classifier:
        return 100 * np.mean([classifier(picture, camera="test").index == label for picture, label in test])


def mean_of_views(folder: Path, side: int, test: Photos, augment: str) -> float:
    """Of their logits, which under a linear head is the mean of their features."""
    bundle, right = Bundle(folder), []
    gear = open_session(bundle.graph_file(f"r{side}-fp32", "cpu").path)
    for picture, label in test:
        views = np.stack([resize(picture, (side, side), bundle.manifest.framing)] * (1 + VIEWS))
        add_views(views.data.cast("B"), (side, side), augment)
        right.append(np.log(gear.run(["probs"], {"image": views})[0] + 1e-30).mean(0).argmax() == label)
    return 100 * np.mean(right)


def raw_and_tact(bundle: Path, side: int, test: Photos, augment: str) -> str:
    adapters = {"adapt": "off"}, {"adapt": "tact", "views": VIEWS, "augment": augment}
    return ", ".join(f"{accuracy(bundle, side, test, **options):.1f}" for options in adapters)


def misled() -> None:
    """In training each class has a cue of its own. Afterwards the cues fall at random."""
    for name, side in SIDES.items():
        for cue, augment in ((tint, "colour"), (lighting, "light"))[: sized(None, 1)]:
            what, draw = f"{name}-{cue.__name__}", np.random.default_rng(0)
            source, *later = photos(name)
            target, test = (
                shuffled([(cue(each, draw.integers(CUES)), label) for each, label in part]) for part in later
            )
            source = written(WORK / what / "source", ((cue(each, label), label) for each, label in source))
            bundle = trained(what, source, side, frozen=True, depths=[1])
            both, mean = (measure(bundle, side, test, augment) for measure in (raw_and_tact, mean_of_views))
            report(f"{what}: raw, TACT, the views' mean", f"{both}, {mean:.1f}", "raw + 10" * (cue is tint))
            if cue is tint:
                adapted(what, source, written(WORK / what / "target", target), side, test)


def adapted(what: str, source: Path, target: Path, side: int, test: Photos) -> None:
    for labelled in (tact_adapt.LABELLED, 0)[: sized(None, 1)]:
        with patch.object(tact_adapt, "LABELLED", labelled):
            bundle = trained(
                f"{what}-{labelled}", source, side, target=target, tact="colour", steps=sized(None, 2)
            )
        figure = f"{accuracy(bundle, side, test, adapt='off'):.1f}"
        report(f"{what}: TACT-adapt, with {labelled} labelled images a batch", figure, "above TACT")


def clean() -> None:
    """A head from amazon on the webcam, and ImageNet's own head."""
    if not (imagenet := WORK / "imagenet.bundle").exists():
        export(f"timm:{MODEL}", imagenet, resolutions=[CLEAN_SIDE], fp16=False)
    amazon = trained("amazon", data("office31/amazon"), CLEAN_SIDE, frozen=True, depths=[1])
    for name, bundle in {"office31/webcam": amazon, "imagenette_val": imagenet}.items():
        manifest = Bundle(bundle).manifest
        images = Dataset.scan(data(name)).labelled(manifest.labels, manifest.class_ids).sample(500)
        test = shuffled(list(zip(images.pictures(), images.truth(), strict=True)))
        for augment in ("colour", "light"):
            report(
                f"{name}, --augment {augment}: raw, TACT",
                raw_and_tact(bundle, CLEAN_SIDE, test, augment),
                "raw - 1",
            )


if __name__ == "__main__":
    run_parts(misled, *sized([clean], []))
