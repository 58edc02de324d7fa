"""How good a gear is, on labelled images or without labels."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from onnxruntime import InferenceSession

from ..bundle.framing import Framing, Size
from ..bundle.manifest import Gear
from ..devices.backends.ort import open_session
from ..devices.pixels import Picture, resize
from .dataset import Dataset


def score_gears(
    gears: Sequence[Gear], paths: Mapping[str, Path], framing: Framing, images: Dataset
) -> list[Gear]:
    """The gears with their accuracy or, without labels, their agreement with the largest."""
    answers = {}
    for gear in gears:
        session = open_session(paths[gear.name])
        pictures = images.resized(gear.size, framing, f"Scoring {gear.name}")
        answers[gear.name] = np.array([_probs(session, picture).argmax() for picture, _ in pictures])
    if images.classes:
        truth = [images.label_of(path) for path in images.paths]
        return [replace(gear, accuracy=_share(answers[gear.name] == truth), agreement=None) for gear in gears]
    largest = answers[max(gears, key=lambda gear: gear.macs).name]
    return [replace(gear, agreement=_share(answers[gear.name] == largest)) for gear in gears]


def accuracy_drops(
    gear: Gear, original: Path, copies: Sequence[InferenceSession], framing: Framing, images: Dataset
) -> list[float]:
    """The share of accuracy that each lower-precision copy of a gear loses.

    Without labels, an answer is taken to be as often right as the original's probability for it says.
    Counting disagreements instead would blame a copy for every near tie.
    """
    sessions = [open_session(original), *copies]
    right = np.zeros(len(sessions))
    for picture, label in images.resized(gear.size, framing, f"Checking copies of {gear.name}"):
        probs = [_probs(session, picture) for session in sessions]
        answers = np.array([each.argmax() for each in probs])
        right += (answers == label if images.classes else probs[0][answers]) * np.isfinite(probs).all(1)
    total = len(images) if images.classes else right[0]
    return ((right[0] - right[1:]) / total).tolist()


def run_on(graph: Path, pictures: Iterable[Picture], size: Size, framing: Framing, output: str) -> np.ndarray:
    """One output of a graph that reads images, with a row for each picture."""
    session = open_session(graph)
    feeds = ({session.get_inputs()[0].name: resize(picture, size, framing)[None]} for picture in pictures)
    return np.concatenate([np.asarray(session.run([output], feed)[0]) for feed in feeds])


def _probs(session: InferenceSession, picture: np.ndarray) -> np.ndarray:
    return np.asarray(session.run(["probs"], {"image": picture[None]})[0])[0]


def _share(hits: np.ndarray) -> float:
    return round(float(hits.mean()), 6)
