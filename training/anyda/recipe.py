"""AnyDA's settings: ours, sized for a small computer, and the paper's."""

import math

from msgspec import Struct

from .elastic import Grid

WARM_UP_STEPS = 10


class Recipe(Struct, frozen=True, kw_only=True):
    grid: Grid = Grid((1.0, 0.75), (1.0, 0.5), (224, 192, 160, 128))
    share_norms: bool = True  # resolutions share batch norm's scale and shift
    frozen_layers: tuple[str, ...] = ("conv1", "bn1", "layer1")
    train_scale: float = 5 / 7  # train below each resolution; random crops magnify by about as much
    smallest_crop: float = 0.4  # of an image's area
    distorted_share: float = 0.25  # of the images, which also get RandAugment

    steps: int = 600
    epochs: int | None = None  # of adaptation, in place of `steps`
    source_share: float = 0.1  # of the steps, before adaptation starts
    batch: int = 24  # in each process
    source_batch: int = 8  # beside a batch of the target
    sgd: bool = False  # otherwise AdamW
    learning_rate: float = 8e-4
    head_rate: float = 4  # batch norm and the classifier learn this much faster
    weight_decay: float = 0.01
    flat_share: float = 0.0  # of the steps, before the cosine decay starts

    source_weight: float = 1.0
    information_weight: float = 0.5
    distil_weight: float = 0.5
    pseudo_weight: float = 1.0
    smoothing: float = 0.1
    student_temperature: float = 1.0
    teacher_temperature: float = 0.5
    teacher_momentum: float = 0.96
    average_all: bool = False  # the smallest learns from every intermediate, not only the two drawn
    propagate: bool = True  # every subnet also learns pseudo-labels found from neighbouring images
    threshold: float = 0.9  # for the largest subnet's own pseudo-labels
    even_target: bool = False  # known to have its classes in about equal shares; otherwise that is guessed

    def train_side(self, resolution: int) -> int:
        if self.train_scale == 1:
            return resolution
        return min(resolution, max(32, round(resolution * self.train_scale / 16) * 16))

    def rate_factor(self, step: int) -> float:
        # After a flat start the cosine is as long as all of adaptation, so the run ends part of the way down.
        length = 1 - self.source_share if self.flat_share else 1
        decayed = max(0.0, step / self.steps - self.flat_share) / length
        return min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * decayed)) / 2


PRESETS = {
    "default": Recipe(),
    "paper": Recipe(
        grid=Grid((1.0, 0.9), (1.0, 0.5), (224, 192, 160, 128)),
        share_norms=False,
        frozen_layers=(),
        train_scale=1,
        smallest_crop=0.08,
        distorted_share=0.5,
        epochs=30,
        source_share=0.5,
        batch=32,
        source_batch=32,
        sgd=True,
        learning_rate=2e-4,
        head_rate=1,
        weight_decay=1e-3,
        flat_share=0.75,  # the source stage, and the first half of adaptation
        source_weight=16,
        information_weight=1,
        distil_weight=1,
        student_temperature=0.1,
        teacher_temperature=0.04,
        teacher_momentum=0.9**4,  # the authors' code applies 0.9 four times a step
        average_all=True,
        propagate=False,
    ),
}
