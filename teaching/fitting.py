"""A head, a temperature and a detector of unknown frames, from one gear's features."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax, stdtrit

from ..calibration.detection import fewest_for_threshold, threshold
from ..calibration.neighbours import fill_bank
from ..calibration.temperature import fit_temperature, tempered
from ..export.graphs.gear import Head
from ..export.taught import Fitted
from .holding_back import Split

PENALTY = 0.05  # on the squared weights, for features of unit length
ABSENT = -30.0  # the logit of a class that has no example


def fit_gear(gear: str, features: np.ndarray, split: Split, false_alarms: float) -> tuple[Fitted, np.ndarray]:
    """What all the examples teach, and each one's probabilities while it was held back."""
    truth, classes = split.truth, split.truth.max() + 1
    probs, strangeness = np.zeros((len(truth), classes)), np.zeros(len(truth))
    for fold in np.unique(split.folds):
        held = split.folds == fold
        weight, bias = fit_head(features[~held], truth[~held], classes)
        probs[held] = softmax(features[held] @ weight.T + bias, axis=1)
        strangeness[held] = fill_bank(features[~held]).scores(features[held])
    estimate, tested = split.estimate(probs.argmax(1) == truth), split.is_tested
    temperature = fit_temperature(probs[tested], truth[tested]) if estimate["accuracy"] else None
    fitted = Fitted(
        gear,
        fit_head(features, truth, classes),
        temperature,
        fill_bank(features),
        _threshold(strangeness, false_alarms),
        estimate["accuracy"],
        estimate["held_back"],
        features.mean(0),
    )
    return fitted, tempered(probs, temperature)


def fit_head(features: np.ndarray, truth: np.ndarray, classes: int) -> Head:
    """Logistic regression in which every class counts equally.

    scikit-learn's would take longer to import than all of a small lesson's fits take to run.
    """
    present, own, counts = np.unique(truth, return_inverse=True, return_counts=True)
    centre = features.mean(0)
    length = max(float(np.linalg.norm(features - centre, axis=1).mean()), 1e-6)
    inputs, wanted = (features - centre) / np.float32(length), np.eye(len(present), dtype=np.float32)[own]
    shares, penalty = (1 / len(present) / counts[own])[:, None], PENALTY / len(truth)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        table = flat.reshape(len(present), -1)  # a row for each class: its weights, then its bias
        weight, bias = table[:, :-1], table[:, -1]
        logs = log_softmax(inputs @ weight.T.astype(np.float32) + bias, axis=1)
        error = shares * (np.exp(logs) - wanted)
        slope = np.c_[error.T.astype(np.float32) @ inputs + 2 * penalty * weight, error.sum(0)]
        return penalty * (weight**2).sum() - (shares * wanted * logs).sum(), slope.ravel()

    start = np.zeros(len(present) * (len(centre) + 1))
    found = minimize(loss, start, method="L-BFGS-B", jac=True, options={"maxiter": 200, "ftol": 1e-6}).x
    weight, bias = np.zeros((classes, len(centre)), np.float32), np.full(classes, ABSENT, np.float32)
    table = found.reshape(len(present), -1)
    weight[present] = table[:, :-1] / length
    bias[present] = table[:, -1] - weight[present] @ centre
    return Head(weight, bias)


def _threshold(scores: np.ndarray, false_alarms: float) -> float:
    """Where the scores are too few to show so rare an event, Student's t extends them."""
    count = len(scores)
    if count + 1 >= fewest_for_threshold(false_alarms):
        return threshold(scores, false_alarms)
    reach = stdtrit(count - 1, 1 - false_alarms) * scores.std(ddof=1) * np.sqrt(1 + 1 / count)
    return float(max(scores.max(), scores.mean() + reach))
