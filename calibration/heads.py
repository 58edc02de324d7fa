"""Linear heads on a frozen network's features, and what held-back examples say of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax, stdtrit
from threadpoolctl import ThreadpoolController

from .cross_validation import Estimate, Split
from .neighbours import fill_bank
from .ood import fewest_for_threshold, threshold
from .temperature import fit_temperature, tempered

PENALTY = 0.05  # on the squared weights, for features of unit length
FEWEST_TO_GAIN = 3  # right answers, for half of the features to be preferred
ABSENT = -30.0  # the logit of a class that has no example


class Head(NamedTuple):
    """A linear classifier: logits = weight @ features + bias."""

    weight: np.ndarray  # [classes, features]
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


class ValidatedHead(NamedTuple):
    head: Head  # from all the examples
    temperature: float | None
    estimate: Estimate
    probs: np.ndarray  # of each example, while it was held back


FitHead = Callable[[np.ndarray, np.ndarray, int], Head]


# numpy and scipy each have a pool of threads. Switching between the two is far slower than one thread.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def fit_head(features: np.ndarray, truth: np.ndarray, classes: int, penalty: float = PENALTY) -> Head:
    """Logistic regression in which every class counts equally.

    scikit-learn's would take longer to import than all the fits of a few hundred examples take to run.
    """
    present, own, counts = np.unique(truth, return_inverse=True, return_counts=True)
    centre = features.mean(0)
    length = max(float(np.linalg.norm(features - centre, axis=1).mean()), 1e-6)
    inputs = (features - centre) / np.float32(length)
    wanted = np.eye(len(present), dtype=np.float32)[own]
    shares = (1 / len(present) / counts[own])[:, None]
    penalty = penalty / len(truth)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        table = flat.reshape(len(present), -1)  # a row for each class: its weights, then its bias
        weight, bias = table[:, :-1], table[:, -1]
        logs = log_softmax(inputs @ weight.T.astype(np.float32) + bias, axis=1)
        error = shares * (np.exp(logs) - wanted)
        slope = np.c_[error.T.astype(np.float32) @ inputs + 2 * penalty * weight, error.sum(0)]
        return penalty * (weight**2).sum() - (shares * wanted * logs).sum(), slope.ravel()

    start = np.zeros(len(present) * (len(centre) + 1))
    found = minimize(loss, start, method="L-BFGS-B", jac=True, options={"maxiter": 200, "ftol": 1e-6}).x
    weight = np.zeros((classes, len(centre)), np.float32)
    bias = np.full(classes, ABSENT, np.float32)
    table = found.reshape(len(present), -1)
    weight[present] = table[:, :-1] / length
    bias[present] = table[:, -1] - weight[present] @ centre
    return Head(weight, bias)


def cross_validate(features: np.ndarray, split: Split, fit: FitHead = fit_head) -> ValidatedHead:
    truth = split.truth
    classes = int(truth.max()) + 1
    probs = np.zeros((len(truth), classes))
    for held in split.held_back():
        probs[held] = softmax(fit(features[~held], truth[~held], classes).logits(features[held]), axis=1)
    estimate = split.estimate(probs.argmax(1) == truth)
    tested = split.is_tested
    temperature = fit_temperature(probs[tested], truth[tested]) if estimate["accuracy"] else None
    return ValidatedHead(fit(features, truth, classes), temperature, estimate, tempered(probs, temperature))


def best_pooling(
    features: np.ndarray, split: Split, class_token: int, fit: FitHead = fit_head
) -> ValidatedHead:
    """A head on all the features or, if it does clearly better, on the class token or the patches' mean.

    `class_token` is the width of each, or 0 where the features have no such halves.
    """

    def wrong(validated: ValidatedHead) -> np.ndarray:
        return split.is_tested & (validated.probs.argmax(1) != split.truth)

    best = cross_validate(features, split, fit)
    for start in (0, class_token) if class_token else ():
        if wrong(best).sum() < FEWEST_TO_GAIN:
            break
        half = cross_validate(features[:, start : start + class_token], split, fit)
        gain = wrong(best).sum() - wrong(half).sum()
        if gain >= max(FEWEST_TO_GAIN, np.sqrt((wrong(best) != wrong(half)).sum())):
            weight = np.zeros_like(best.head.weight)
            weight[:, start : start + class_token] = half.head.weight
            best = half._replace(head=Head(weight, half.head.bias))
    return best


def cross_validated_threshold(features: np.ndarray, split: Split, false_alarms: float) -> float:
    """For a bank of all the features. Where they are too few for so rare an event, Student's t helps."""
    count = len(features)
    scores = np.zeros(count)
    for held in split.held_back():
        scores[held] = fill_bank(features[~held]).scores(features[held])
    if count + 1 >= fewest_for_threshold(false_alarms):
        return threshold(scores, false_alarms)
    reach = stdtrit(count - 1, 1 - false_alarms) * scores.std(ddof=1) * np.sqrt(1 + 1 / count)
    return float(max(scores.max(), scores.mean() + reach))
