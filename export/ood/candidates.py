"""The OOD scorers that read a gear's features, and a trial between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import nn

from ...calibration.cross_validation import in_held_runs
from ...calibration.heads import Head, fit_head
from ...calibration.neighbours import fill_bank
from ...calibration.ood import auroc
from ...core import track
from ...devices.backends.ort import open_session
from ...training import sed
from ..graphs.ood_scorers import knn_graph, pds_graph

FOLDS = 3  # each leaves out a third of the classes
CLASSES_TO_SPARE = 4
LENS_PENALTY = 1.0
LENS_HANDICAP = 1  # standard deviations, so that new things are still found first
CLEAR_LEAD = 0.01  # of AUROC; a smaller lead over knn, which cannot overfit, is within the trial's noise


class Features(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray  # each row's class folder
    is_spoilt: np.ndarray

    def where(self, kept: np.ndarray) -> "Features":
        return Features(*(column[kept] for column in self))

    def clean(self) -> "Features":
        return self.where(~self.is_spoilt)

    def spoilt_rows(self) -> np.ndarray:
        return self.rows[self.is_spoilt]


@dataclass(frozen=True)
class Candidate:
    heads: sed.Settings | None = None
    lens_check: bool = False  # beside knn

    @property
    def method(self) -> str:
        return "pds" if self.heads else "knn"

    @property
    def settings(self) -> str:
        return "with a lens check" if self.lens_check else str(self.heads or "")

    @property
    def learns_spoilt(self) -> bool:
        return self.lens_check or bool(self.heads and self.heads.on_spoilt)

    def fit(self, images: Features) -> onnx.ModelProto:
        known = images.clean()
        if not self.heads:
            return knn_graph(fill_bank(known.rows), _lens_check(images) if self.lens_check else None)
        classes, labels = np.unique(known.labels, return_inverse=True)
        inputs, spoilt = (
            nn.functional.layer_norm(torch.from_numpy(rows), rows.shape[1:], eps=1e-12)
            for rows in (known.rows, images.spoilt_rows())
        )
        heads = sed.fit_heads(inputs, torch.from_numpy(labels), len(classes), self.heads, spoilt)
        members = [[layer for layer in head if isinstance(layer, nn.Linear)] for head in heads]
        by_depth = list(zip(*members, strict=True))
        weights = [np.stack([layer.weight.detach().numpy().T for layer in each]) for each in by_depth]
        biases = [np.stack([layer.bias.detach().numpy()[None] for layer in each]) for each in by_depth]
        return pds_graph(list(zip(weights, biases, strict=True)))


def _lens_check(images: Features) -> Head:
    """A logistic regression from clean frames to spoilt ones, in the units of knn's distances."""
    rows = images.clean().rows
    head = fit_head(images.rows, images.is_spoilt.astype(int), 2, LENS_PENALTY)
    weight = head.weight[1] - head.weight[0]
    apart = in_held_runs(len(rows), 4)
    distances = fill_bank(rows[~apart]).scores(rows[apart])
    scores = rows @ weight
    scale = distances.std() / max(scores.std(), 1e-12)
    bias = distances.mean() - LENS_HANDICAP * distances.std() - scale * scores.mean()
    return Head(scale * weight[None], np.array([bias]))


def candidates_for(method: str, labelled: bool) -> list[Candidate]:
    heads = [Candidate(settings) for settings in sed.CANDIDATES] if labelled else []
    return {"knn": [Candidate()], "pds": heads}.get(method, [Candidate(), Candidate(lens_check=True), *heads])


def compare(
    candidates: Sequence[Candidate], known: Features, other_known: Features, unknown: np.ndarray, real: bool
) -> dict[Candidate, float]:
    """Each one's mean AUROC. Unless `unknown` is `real`, left-out classes and spoilt frames count too."""
    classes = np.unique(known.labels)
    leaves_out = not real and len(classes) >= CLASSES_TO_SPARE
    folds = [classes[at::FOLDS] for at in range(FOLDS)] if leaves_out else [classes[:0]]
    aurocs: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
    for candidate, left_out in track([(each, fold) for each in candidates for fold in folds], "Comparing"):
        strange = np.isin(known.labels, left_out)
        familiar = other_known.where(~np.isin(other_known.labels, left_out))
        if len(clean := familiar.clean().rows):
            more = [] if real else [known.where(strange).clean().rows, familiar.spoilt_rows()]
            sets = [rows for rows in (clean, unknown, *more) if len(rows)]
            usual, *unusual = scores_of(candidate.fit(known.where(~strange)), *sets)
            aurocs[candidate] += [auroc(usual, scores) for scores in unusual]
    return {candidate: float(np.mean(values)) for candidate, values in aurocs.items()}


def winner(aurocs: dict[Candidate, float]) -> Candidate:
    return max(aurocs, key=lambda candidate: aurocs[candidate] - CLEAR_LEAD * bool(candidate.heads))


def scores_of(ood_scorer: onnx.ModelProto, *features: np.ndarray) -> list[np.ndarray]:
    session = open_session(ood_scorer.SerializeToString(), small=True)
    return [np.asarray(session.run(None, {"features": rows})[0]) for rows in features]
