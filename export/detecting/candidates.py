"""The detectors that read a gear's features, and a trial between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import nn

from ...calibration.detection import auroc
from ...calibration.neighbours import fill_bank
from ...core.progress import track
from ...devices.backends.ort import open_session
from ...training import sed
from ..graphs.detectors import knn_graph, pds_graph

FOLDS = 3  # each leaves out a third of the classes
CLASSES_TO_SPARE = 4
CLEAR_LEAD = 0.01  # of AUROC; a smaller lead over knn, which cannot overfit, is within the trial's noise


class Features(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray  # each row's class folder

    def where(self, kept: np.ndarray) -> "Features":
        return Features(self.rows[kept], self.labels[kept])


@dataclass(frozen=True)
class Candidate:
    heads: sed.Settings | None = None

    @property
    def method(self) -> str:
        return "pds" if self.heads else "knn"

    def fit(self, known: Features) -> onnx.ModelProto:
        if not self.heads:
            return knn_graph(fill_bank(known.rows))
        classes, labels = np.unique(known.labels, return_inverse=True)
        inputs = nn.functional.layer_norm(torch.from_numpy(known.rows), known.rows.shape[1:], eps=1e-12)
        heads = sed.fit_heads(inputs, torch.from_numpy(labels), len(classes), self.heads)
        members = [[layer for layer in head if isinstance(layer, nn.Linear)] for head in heads]
        return pds_graph(
            [
                (
                    np.stack([layer.weight.detach().numpy().T for layer in layers]),
                    np.stack([layer.bias.detach().numpy()[None] for layer in layers]),
                )
                for layers in zip(*members, strict=True)
            ]
        )


def candidates_for(method: str, labelled: bool) -> list[Candidate]:
    heads = [Candidate(settings) for settings in sed.CANDIDATES] if labelled and method != "knn" else []
    return heads if method == "pds" else [Candidate(), *heads]


def compare(
    candidates: Sequence[Candidate], known: Features, other_known: Features, unknown: np.ndarray, real: bool
) -> dict[Candidate, float]:
    """Each one's AUROC, fitted on `known`. Unless `unknown` is `real`, left-out classes count as much."""
    classes = np.unique(known.labels)
    folds = (
        [classes[:0]]
        if real or len(classes) < CLASSES_TO_SPARE
        else [classes[at::FOLDS] for at in range(FOLDS)]
    )
    aurocs: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
    for candidate, left_out in track([(each, fold) for each in candidates for fold in folds], "Comparing"):
        strange = np.isin(known.labels, left_out)
        familiar = other_known.rows[~np.isin(other_known.labels, left_out)]
        if len(familiar):
            sets = [rows for rows in (familiar, unknown, known.rows[strange]) if len(rows)]
            usual, *unusual = scores_of(candidate.fit(known.where(~strange)), *sets)
            aurocs[candidate] += [auroc(usual, scores) for scores in unusual]
    return {candidate: float(np.mean(values)) for candidate, values in aurocs.items()}


def winner(aurocs: dict[Candidate, float]) -> Candidate:
    return max(aurocs, key=lambda candidate: aurocs[candidate] - CLEAR_LEAD * bool(candidate.heads))


def scores_of(detector: onnx.ModelProto, *features: np.ndarray) -> list[np.ndarray]:
    session = open_session(detector.SerializeToString(), small=True)
    return [np.asarray(session.run(None, {"features": rows})[0]) for rows in features]
