"""One step of AnyDA (Chakraborty et al., ICLR 2023): the sandwich rule and recursive distillation."""

import copy
import math
import random
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from ...calibration.dataset import NO_LABEL
from ..cluster import Cluster
from . import losses
from .elastic import ElasticResNet, Subnet
from .recipe import Recipe


@dataclass(frozen=True)
class Batch:
    source: Tensor
    labels: Tensor
    target: Tensor | None = None
    pseudo_labels: Tensor | None = None  # at NO_LABEL, the largest subnet uses its own sure answer
    even: bool = True  # whether the target's classes are about equally common
    apart: bool = True  # whether batch norm sees each domain on its own


def sandwich(subnets: list[Subnet], draw: random.Random) -> list[Subnet]:
    """The largest, two intermediates (perhaps the same one twice), and the smallest."""
    if len(subnets) <= 2:
        return subnets
    return [subnets[0], *draw.choices(subnets[1:-1], k=2), subnets[-1]]


def teachers_of(
    student: Subnet, drawn: list[Subnet], subnets: list[Subnet], average_all: bool
) -> list[Subnet]:
    """The teacher's subnets whose mean logits a student learns from."""
    if student == subnets[0]:
        return []
    if student == subnets[-1] and len(subnets) > 2:
        return (subnets if average_all else drawn)[1:-1]
    return [subnets[0]]


class AnyDA:
    def __init__(self, student: ElasticResNet, recipe: Recipe, cluster: Cluster) -> None:
        self.recipe = recipe
        self.cluster = cluster
        self.student = student.to(cluster.device, memory_format=torch.channels_last)  # pyright: ignore
        for shell in student.shells:
            for name in recipe.frozen_layers:
                shell.get_submodule(name).requires_grad_(False)
        self.teacher = copy.deepcopy(student).requires_grad_(False)
        learning = [parameter for parameter in student.parameters() if parameter.requires_grad]
        groups = [
            {"params": [each for each in learning if each.ndim == 4], "pace": 1},
            {"params": [each for each in learning if each.ndim != 4], "pace": recipe.head_rate},
        ]
        self.optimiser = (
            torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay)
            if recipe.sgd
            else torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        )

    def step(self, number: int, batch: Batch, draw: random.Random) -> float:
        """Take one optimiser step, unless the loss is not finite. Returns the loss."""
        recipe = self.recipe
        subnets = self.student.train().subnets
        drawn = sandwich(subnets, draw)
        teachers = {subnet: teachers_of(subnet, drawn, subnets, recipe.average_all) for subnet in drawn}
        logits = {}
        if batch.target is not None:
            for subnet in dict.fromkeys(subnet for each in teachers.values() for subnet in each):
                logits[subnet] = self._teacher_logits(subnet, batch)

        taught = [(subnet, [logits[each] for each in teachers[subnet] if logits]) for subnet in drawn]
        loss = self._update(number, batch, taught)
        if math.isfinite(loss):
            self._follow(recipe.teacher_momentum if batch.target is not None else 0)
        return loss

    def catch_up(self, number: int, batch: Batch, draw: random.Random) -> float:
        """Ours: one more update for the smallest subnet and another that was cut, as they learn slowest."""
        subnets = self.student.subnets
        cut = [subnet for subnet in subnets if subnet[:2] != subnets[0][:2]]
        return self._update(number, batch, [(subnet, []) for subnet in (draw.choice(cut), subnets[-1])])

    def state(self) -> dict[str, Any]:
        return {
            "student": self.student.tensors(),
            "teacher": self.teacher.tensors(),
            "optimiser": self.optimiser.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.student.load_tensors(state["student"])
        self.teacher.load_tensors(state["teacher"])
        self.optimiser.load_state_dict(state["optimiser"])

    def _update(self, number: int, batch: Batch, taught: list[tuple[Subnet, list[Tensor]]]) -> float:
        """`taught` pairs each subnet with the teacher's logits that it learns from."""
        total = torch.zeros(1, device=self.cluster.device)
        self.optimiser.zero_grad()
        for subnet, teacher_logits in taught:
            loss = self._loss(subnet, batch, teacher_logits)
            loss.backward()
            total += loss.detach()
        gradients = [each.grad for each in self.student.parameters() if each.grad is not None]
        self.cluster.average([total, *gradients])
        if total.isfinite():
            for group in self.optimiser.param_groups:
                group["lr"] = self.recipe.learning_rate * group["pace"] * self.recipe.rate_factor(number)
            self.optimiser.step()
        return total.item()

    def _loss(self, subnet: Subnet, batch: Batch, teacher_logits: list[Tensor]) -> Tensor:
        recipe = self.recipe
        if batch.target is not None and not batch.apart:
            source, target = self._together(self.student, subnet, batch)
        else:
            source = self._logits(self.student, subnet, batch.source)
            target = None if batch.target is None else self._logits(self.student, subnet, batch.target)
        loss = recipe.source_weight * cross_entropy(source, batch.labels, label_smoothing=recipe.smoothing)
        if target is None:
            return loss

        if batch.even:  # this term would split a dominant class among the others
            loss = loss + recipe.information_weight * losses.information(target)
        if teacher_logits:
            mean = torch.stack(teacher_logits).mean(0)
            temperatures = recipe.student_temperature, recipe.teacher_temperature
            loss = loss + recipe.distil_weight * losses.distillation(target, mean, *temperatures)
        labels = batch.pseudo_labels
        assert labels is not None
        if subnet == self.student.subnets[0]:
            labels = labels.where(labels != NO_LABEL, losses.confident_labels(target, recipe.threshold))
        return loss + recipe.pseudo_weight * losses.pseudo_label(target, labels, recipe.smoothing)

    def _teacher_logits(self, subnet: Subnet, batch: Batch) -> Tensor:
        assert batch.target is not None
        if batch.apart:
            return self._logits(self.teacher.train(), subnet, batch.target)
        return self._together(self.teacher.train(), subnet, batch)[1]

    def _together(self, network: ElasticResNet, subnet: Subnet, batch: Batch) -> tuple[Tensor, Tensor]:
        """Both domains in one pass. Normalising a lopsided batch alone would cancel its main class."""
        assert batch.target is not None
        logits = self._logits(network, subnet, torch.cat([batch.source, batch.target]))
        return logits[: len(batch.source)], logits[len(batch.source) :]

    def _logits(self, network: ElasticResNet, subnet: Subnet, images: Tensor) -> Tensor:
        side = self.recipe.train_side(subnet.resolution)
        if side != images.shape[-1]:
            images = interpolate(images, side, mode="bilinear", antialias=True)
        with self.cluster.fast_math():
            return network[subnet](images).float()

    @torch.no_grad()
    def _follow(self, momentum: float) -> None:
        """The teacher is a moving average of the student; in the source stage, its copy."""
        for old, new in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            old.lerp_(new, 1 - momentum)
        if not momentum:
            for old, new in zip(self.teacher.buffers(), self.student.buffers(), strict=True):
                old.copy_(new)
