"""Scores that mean what they say: of the answers that score 0.9, nine in ten are right.

A temperature T turns probabilities p into softmax(log p / T). No answer changes (Guo et al., ICML 2017).
"""

from typing import NamedTuple

import numpy as np

FLOOR = 1e-30  # keeps the logarithm finite
COLDEST = 1 / 8
HOTTEST = 16
MISLABELLED = 0.002  # so that one wrong label on a sure image cannot decide the fit
BINS = 10


class Bin(NamedTuple):
    score: float
    accuracy: float
    answers: int


def tempered(probs: np.ndarray, temperature: float | None) -> np.ndarray:
    if temperature is None:
        return probs
    logits = np.log(probs + FLOOR) / temperature
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def fit_temperature(probs: np.ndarray, truth: np.ndarray) -> float:
    """The temperature whose scores best predict which answers are right. Few images keep it near 1."""
    probs = np.nan_to_num(probs)
    right = probs.argmax(1) == truth

    def surprise(power: float) -> float:
        scores = tempered(probs, float(np.exp(power))).max(1).clip(max=1 - MISLABELLED)
        return -np.log(np.where(right, scores, 1 - scores)).sum(dtype=float) + power**2 / 2

    best = 0.0
    step = np.log(HOTTEST) / 4
    for _ in range(4):
        powers = (best + step * np.arange(-4, 5)).clip(*np.log([COLDEST, HOTTEST]))
        best = min(powers, key=surprise)
        step /= 4
    return round(float(np.exp(best)), 3)


def reliability(scores: np.ndarray, right: np.ndarray) -> list[Bin]:
    """Answers by their score, in tenths. Empty bins are left out."""
    scores = np.nan_to_num(scores)
    bins = np.minimum(scores * BINS, BINS - 1).astype(int)
    members = (bins == each for each in np.unique(bins))
    return [Bin(float(scores[at].mean()), float(right[at].mean()), int(at.sum())) for at in members]


def calibration_error(scores: np.ndarray, right: np.ndarray) -> float:
    """The expected gap between a score and the share of right answers at that score."""
    gaps = (each.answers * abs(each.score - each.accuracy) for each in reliability(scores, right))
    return sum(gaps) / len(scores)
