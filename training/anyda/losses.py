"""AnyDA's losses on unlabelled images, all from logits [batch, classes]."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...calibration.dataset import NO_LABEL


def information(logits: Tensor) -> Tensor:
    """mean_i H(p_i) - H(mean_i p_i): each answer sure, and the answers varied."""
    probs = logits.softmax(1)
    return _entropy(probs).mean() - _entropy(probs.mean(0))


def distillation(
    student: Tensor, teacher: Tensor, student_temperature: float, teacher_temperature: float
) -> Tensor:
    return cross_entropy(student / student_temperature, (teacher.detach() / teacher_temperature).softmax(1))


def confident_labels(logits: Tensor, threshold: float) -> Tensor:
    confidence, labels = logits.detach().softmax(1).max(1)
    return labels.where(confidence >= threshold, NO_LABEL)


def pseudo_label(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The mean is over the whole batch: an image without a label adds zero."""
    total = cross_entropy(logits, labels, ignore_index=NO_LABEL, label_smoothing=smoothing, reduction="sum")
    return total / len(logits)


def _entropy(probs: Tensor) -> Tensor:
    return -(probs * torch.log(probs + 1e-8)).sum(-1)
