"""Running gears on images, and how good a gear is, with labels or without."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from onnxruntime import InferenceSession

from ..bundle import Form, Framing, Gear, Size
from ..devices.backends.ort import open_session
from ..devices.vision import Picture, resize
from ..runtime.types import PRESENT_FROM
from .dataset import NO_LABEL, Dataset


def session_of(graph: Path | bytes, form: Form = "cpu") -> InferenceSession:
    """The GPU's form is judged by its own arithmetic, not by this CPU's INT8 kernels."""
    return open_session(graph, exact=form == "gpu")


def run_graph(session: InferenceSession, resized: Iterable[Picture], *outputs: str) -> list[np.ndarray]:
    """For a graph that reads images, and need not be in a bundle yet. Each output has a row a picture."""
    name = session.get_inputs()[0].name
    rows = [session.run(outputs, {name: picture[None]}) for picture in resized]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def run_on(
    graph: Path | bytes,
    pictures: Iterable[Picture],
    size: Size,
    framing: Framing,
    output: str,
    form: Form = "cpu",
) -> np.ndarray:
    return run_graph(session_of(graph, form), (resize(each, size, framing) for each in pictures), output)[0]


def answers_of(probs: np.ndarray, multi_label: bool = False) -> np.ndarray:
    """The best class, or a number that stands for the set of labels."""
    best = [zlib.crc32(row.tobytes()) for row in probs >= PRESENT_FROM] if multi_label else probs.argmax(1)
    return np.where(np.isfinite(probs).all(1), best, NO_LABEL)


def as_two_classes(probs: np.ndarray) -> np.ndarray:
    """A multi-label model's probabilities, with a row for each image and label."""
    return np.stack([1 - probs.ravel(), probs.ravel()], 1)


def share(hits: np.ndarray | float) -> float:
    return round(float(np.clip(np.mean(hits), 0, 1)), 6)


def score_gears(
    gears: Sequence[Gear], paths: Mapping[str, Path], framing: Framing, images: Dataset, multi_label: bool
) -> list[Gear]:
    """The gears with their accuracy or, without labels, their agreement with the largest."""

    def answers(gear: Gear) -> np.ndarray:
        pictures = images.pictures(f"Scoring {gear.name}")
        return answers_of(run_on(paths[gear.name], pictures, gear.size, framing, "probs"), multi_label)

    gears = [replace(gear, images=len(images)) for gear in gears]
    if images.classes:
        truth = images.truth()
        return [
            gear
            if gear.accuracy or gear.needs_head
            else replace(gear, accuracy=share(answers(gear) == truth))
            for gear in gears
        ]
    given = {gear.name: answers(gear) for gear in gears}
    largest = given[max(gears, key=lambda gear: gear.macs).name]
    return [g if g.needs_head else replace(g, agreement=share(given[g.name] == largest)) for g in gears]


def accuracy_drop(original: np.ndarray, copy: np.ndarray, truth: np.ndarray | None) -> float:
    """The share of accuracy that a lower-precision copy loses, from the probabilities of both.

    Without labels, an answer is taken to be as often right as the original's probability for it says.
    Counting disagreements instead would blame a copy for every near tie.
    """
    before, after = answers_of(original), answers_of(copy)
    if truth is not None:
        return float(np.mean(before == truth) - np.mean(after == truth))
    kept = original[np.arange(len(after)), after] * (after != NO_LABEL)
    return float(1 - np.nansum(kept) / np.nansum(original.max(1)))
