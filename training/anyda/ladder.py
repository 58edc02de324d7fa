"""A whole AnyDA run: a source-only stage, adaptation, then each subnet's statistics.

Steps go in rounds. All that a round draws follows from the seed and its first step, and a checkpoint is
saved after each, so a resumed run repeats an unbroken one exactly.
"""

import copy
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from ...calibration.card import Card
from ...calibration.dataset import NO_LABEL, Dataset
from ...calibration.heads import fit_head
from ...calibration.temperature import fit_temperature
from ...core import GearshiftError, log, track
from ..batches import Augmentation, Batches
from ..cluster import Cluster
from ..head import cache_features, layer_of
from ..pretrained import Pretrained
from .channel_order import sort_channels
from .checkpoint import Checkpoint, State
from .elastic import ElasticResNet, Subnet
from .outside_teacher import NONE, load_teacher
from .pseudo_labels import Opinion, PseudoLabels, propagate
from .recipe import Recipe
from .step import AnyDA, Batch

ROUND_STEPS = 40
CATCH_UPS = 2  # after each step
HEAD_IMAGES = 1500  # about; shared equally between the classes
POOL_IMAGES = 2048  # target images labelled for a round
STATISTICS_IMAGES = 256
FEWEST_HELD = 20
MOST_HELD = 300  # about
SURE_ENOUGH = 0.5  # of the teacher's margin on the source


class Ladder:
    def __init__(
        self,
        card: Card,
        source: Dataset,
        target: Dataset | None,
        recipe: Recipe,
        seed: int,
        cluster: Cluster,
        flip: bool,
    ) -> None:
        self.card = card
        self.source = source
        self.recipe = recipe
        self.seed = seed
        self.cluster = cluster
        # Features are cached for each target image, so keep no more than the run can draw.
        most = max(recipe.steps * recipe.batch * cluster.size, POOL_IMAGES)
        self.target = target.sample(most) if target else None
        self.batches = Batches(card, cluster.device, source, target)
        self.adapt_from = int(recipe.steps * recipe.source_share) if target else recipe.steps
        side = recipe.train_side(max(recipe.grid.resolutions))
        self.augmentation = Augmentation(side, recipe.smallest_crop, recipe.distorted_share, flip)
        self._said_lopsided = False

    def train(
        self, backbone: Any, checkpoint: Checkpoint, saved: State | None, teacher: str | None
    ) -> ElasticResNet:
        """`backbone` is a pretrained ResNet without its classifier. `teacher` is None for the default."""
        holds_back = not saved or saved["holds_back"]
        held = self._hold_back() if holds_back else []
        state = saved or self.cluster.from_first(
            self._start(backbone, teacher) if self.cluster.rank == 0 else {}
        )
        self.frozen_opinion = state["frozen_opinion"]
        self.taught = state["taught_by"] != NONE
        backbone.cpu().fc = nn.Linear(backbone.num_features, len(self.card.labels))
        backbone.fc.load_state_dict(state["head"])
        sort_channels(backbone)
        student = ElasticResNet(copy.deepcopy(backbone), self.recipe.grid, self.recipe.share_norms)
        self.anyda = AnyDA(student, self.recipe, self.cluster)
        if saved:
            self.anyda.restore(saved)
            log.info("Resuming from %s, after step %d", checkpoint.path, saved["step"])

        steps = self.recipe.steps
        ends = {*range(0, self.adapt_from, ROUND_STEPS), *range(self.adapt_from, steps, ROUND_STEPS), steps}
        batches: Iterator[Batch] = iter(())
        for step in track(range(state["step"], steps), "Training"):
            extra = self._catch_ups(step)
            draw = self._random("sandwich", step)
            if step in ends:
                batches = self._round(step, (min(end for end in ends if end > step) - step) * (1 + extra))
            updates = [self.anyda.step] + [self.anyda.catch_up] * extra
            if not all(math.isfinite(update(step, next(batches), draw)) for update in updates):
                kept = f" {checkpoint.path} is kept." if checkpoint.path.exists() else ""
                raise GearshiftError(
                    f"The loss turned NaN at step {step + 1}.{kept} Run again with a lower --learning-rate."
                )
            if step + 1 in ends:
                statistics = [each for each in self.anyda.teacher.buffers() if each.is_floating_point()]
                self.cluster.average(statistics)
                if self.cluster.rank == 0:
                    checkpoint.save(state | self.anyda.state() | {"step": step + 1, "holds_back": holds_back})
        if self.cluster.rank == 0:
            typical = self._typical_images()
            with self.cluster.fast_math():
                student.temperatures = self._temperatures(student, held) if held else {}
                self.recompute_statistics(student, typical)
        return student

    def recompute_statistics(self, network: ElasticResNet, paths: list[Path]) -> None:
        """Recompute each subnet's batch norm statistics, on images resized as the runtime does it."""
        for subnet in track(network.subnets, "Recomputing statistics"):
            update_bn(self.batches.deployed(paths, (subnet.resolution, subnet.resolution)), network[subnet])

    def _catch_ups(self, step: int) -> int:
        """Only an outside teacher's labels are good enough to be learnt without the largest subnet."""
        is_cut = len({subnet[:2] for subnet in self.anyda.student.subnets}) > 1
        return CATCH_UPS if self.taught and is_cut and step >= self.adapt_from else 0

    def _hold_back(self) -> list[Path]:
        """Take the last tenth of each class, or less of a large one, out of the source with its copies."""
        groups = self.source.by_class()
        held = set[Path]()
        most = max(MOST_HELD // len(groups), 1)
        for group in groups if len(self.source) // 10 >= FEWEST_HELD else ():
            originals = [self.source.originals[path] for path in group]
            photos = list(dict.fromkeys(originals))
            count = min(len(photos) // 10, most * len(photos) // len(group))
            last = set(photos[len(photos) - count :])
            held |= {path for path, original in zip(group, originals, strict=True) if original in last}
        if len(held) < FEWEST_HELD:
            log.info("There are too few images to hold some back, so `calibrate` must fit the scores.")
            return []
        self.source, _ = self.source.split_off(held)
        return self._random("held").sample(sorted(held), len(held))

    @torch.no_grad()
    def _temperatures(self, network: ElasticResNet, held: list[Path]) -> dict[Subnet, float | None]:
        """Batch norm uses these images' own statistics, as it will use the target's on the target."""
        truth = np.array([self.source.label_of(path) for path in held])
        found = {}
        for subnet in track(network.subnets, "Fitting temperatures"):
            images = self.batches.deployed(held, (subnet.resolution, subnet.resolution))
            probs = torch.cat([network[subnet].train()(batch).float().softmax(1) for batch in images])
            found[subnet] = fit_temperature(probs.cpu().numpy(), truth)
        return found

    def _typical_images(self) -> list[Path]:
        """Mixed as training's batches were: the target alone, or with the source where it is lopsided."""
        draw = self._random("statistics")
        source = self.source.draw_evenly(draw, STATISTICS_IMAGES)
        if not self.target:
            return source
        pool, pseudo, apart = self._label_pool(self.recipe.steps)
        target = draw.choices(pool, pseudo.weights.tolist(), k=STATISTICS_IMAGES)
        return target if apart else draw.sample(target + source, STATISTICS_IMAGES)

    def _start(self, backbone: nn.Module, teacher_name: str | None) -> dict[str, Any]:
        """Fit the head on frozen features, and keep what a frozen network thinks of the target."""
        side = max(self.recipe.grid.resolutions)
        classes = len(self.card.labels)
        asked = self.target and self.recipe.propagate
        teacher = load_teacher(teacher_name) if asked else None
        draw = self._random("head")
        each = max(4, HEAD_IMAGES // classes)
        paths = [
            path for group in self.source.by_class() for path in draw.sample(group, min(each, len(group)))
        ]
        labels = np.array([self.source.label_of(path) for path in paths])
        own = Pretrained(backbone, structs.replace(self.card, size=(side, side)))
        head = layer_of(fit_head(self._features(own, paths).numpy(), labels, classes))
        state = {"step": 0, "head": head.state_dict(), "frozen_opinion": None, "taught_by": NONE}
        state |= {"fit": self.card.framing.fit, "flip": self.augmentation.flip}
        if teacher:
            log.info("The teacher %s labels the target", teacher.card.name)
            state["taught_by"] = teacher.card.name
            head = layer_of(fit_head(self._features(teacher, paths).numpy(), labels, classes))
        if self.target and asked:
            features = self._features(teacher or own, self.target.paths)
            state["frozen_opinion"] = head(features).detach().softmax(1), features
        return state

    def _features(self, frozen: Pretrained, paths: list[Path]) -> Tensor:
        device = self.cluster.device
        batches = Batches(frozen.card, device, self.source, self.target)
        with self.cluster.fast_math():
            return cache_features(frozen.module.to(device), batches, paths, frozen.card.size)

    def _round(self, first: int, steps: int) -> Iterator[Batch]:
        recipe = self.recipe
        device = self.cluster.device
        draw = self._random("round", first, self.cluster.rank)

        def batches(paths: list[Path], labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
            draws = [(path, draw.getrandbits(63)) for path in paths]
            images = self.batches.augmented(draws, self.augmentation, len(paths) // steps)
            return zip(images, labels.to(device).chunk(steps), strict=True)

        def sources(batch: int) -> Iterator[tuple[Tensor, Tensor]]:
            paths = self.source.draw_evenly(draw, steps * batch)
            return batches(paths, torch.tensor([self.source.label_of(path) for path in paths]))

        if not self.target or first < self.adapt_from:
            return (Batch(*source) for source in sources(recipe.batch))
        pool, pseudo, apart = self._label_pool(first)
        chosen = draw.choices(range(len(pool)), pseudo.weights.tolist(), k=steps * recipe.batch)
        targets = batches([pool[at] for at in chosen], pseudo.labels[chosen])
        pairs = zip(sources(recipe.source_batch if apart else recipe.batch), targets, strict=True)
        return (Batch(*source, *target, pseudo.even, apart) for source, target in pairs)

    def _label_pool(self, step: int) -> tuple[list[Path], PseudoLabels, bool]:
        """Some target images, their pseudo-labels, and whether batch norm may see them without the source."""
        assert self.target
        if not self.recipe.propagate:
            count = len(self.target)
            unlabelled = PseudoLabels(torch.full((count,), NO_LABEL), torch.ones(count), even=True)
            return self.target.paths, unlabelled, True
        draw = self._random("pool", step)
        chosen = draw.sample(range(len(self.target)), min(len(self.target), POOL_IMAGES))
        pool = [self.target.paths[at] for at in chosen]
        # Not the moving average's opinion: while it trains, its features tell neighbours less well.
        opinion = Opinion(*(tensor[chosen] for tensor in self.frozen_opinion))
        pseudo = propagate(opinion, self.taught and self.recipe.even_target)
        apart = pseudo.even
        if not (pseudo.even or self.taught):
            # Either one class dominates, or a strong shift makes it seem so. The target's own statistics
            # undo a shift, but would blur a dominant class, so they are trusted only if answers stay sure.
            own = self._teachers_opinion(pool)
            source = self._teachers_opinion(self.source.draw_evenly(draw, 128))
            apart = own.margin() >= SURE_ENOUGH * source.margin() or self.recipe.even_target
            if apart:
                pseudo = propagate(own, self.recipe.even_target)
        if not pseudo.even and not self._said_lopsided:
            log.info(
                "The target looks lopsided, so adaptation is cautious. "
                "If its classes are in fact about equally common, train with --even-target."
            )
            self._said_lopsided = True
        return pool, pseudo, apart

    @torch.no_grad()
    def _teachers_opinion(self, paths: list[Path]) -> Opinion:
        """Batch norm uses these images' own statistics."""
        teacher: Any = copy.deepcopy(self.anyda.teacher.shells[0]).train()
        with self.cluster.fast_math():
            images = self.batches.deployed(paths, (self.augmentation.side, self.augmentation.side))
            features = torch.cat([teacher.global_pool(teacher.forward_features(batch)) for batch in images])
        return Opinion(teacher.fc(features.float()).softmax(1).cpu(), features.float().cpu())

    def _random(self, *purpose: object) -> random.Random:
        return random.Random(repr((self.seed, *purpose)))
