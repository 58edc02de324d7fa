"""A gear's answers beside the truth, and the figures that follow."""

import heapq
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypedDict

import numpy as np

from ...devices.pixels import Picture, shrunk
from ..detection import auroc
from ..temperature import calibration_error

WORST_KEPT = 24
THUMBNAIL = 448  # still enough for the gear to see


class Figures(TypedDict):
    """None, or empty, without labels."""

    accuracy: float | None
    mean_recall: float | None
    recall: dict[str, float]
    precision: dict[str, float | None]  # None for a class that was never the answer
    calibration_error: float | None
    auroc: float | None  # of two classes


class Mistake(NamedTuple):
    score: float
    name: str
    truth: int
    answer: int
    picture: Picture


class Tally:
    def __init__(self, labels: list[str]) -> None:
        self.labels = labels
        self.confusion = Counter[tuple[int, int]]()  # by truth, then answer
        self.worst: list[Mistake] = []
        self._rows: list[tuple[int, int, float]] = []

    def add(self, truth: int, answer: int, score: float) -> None:
        self.confusion[truth, answer] += 1
        self._rows.append((truth, answer, score))

    def keep_if_worst(self, name: str, picture: Callable[[], Picture]) -> None:
        """For the answer that was added last."""
        truth, answer, score = self._rows[-1]
        if truth != answer and (len(self.worst) < WORST_KEPT or score > self.worst[-1].score):
            mistake = Mistake(score, name, truth, answer, shrunk(picture(), THUMBNAIL).copy())
            self.worst = heapq.nlargest(WORST_KEPT, [*self.worst, mistake], key=lambda each: each.score)

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's, and whether it was right."""
        truth, answers, scores = np.array(self._rows).T
        return scores, truth == answers

    def second_class_scores(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Of a model with two classes: for the images of the first, and for those of the second."""
        if len(self.labels) != 2 or len(self.totals()) != 2:
            return None
        truth, answers, scores = np.nan_to_num(np.array(self._rows)).T
        scores = np.where(answers == 1, scores, 1 - scores)
        return scores[truth == 0], scores[truth == 1]

    def totals(self, of_answers: bool = False) -> Counter[int]:
        totals = Counter[int]()
        for pair, count in sorted(self.confusion.items()):
            totals[pair[of_answers]] += count
        return totals

    def figures(self) -> Figures:
        shown, answered, two = self.totals(), self.totals(of_answers=True), self.second_class_scores()
        shared = Counter(self.labels[index] for index in shown)
        names = {
            index: self.labels[index] + f" ({index})" * (shared[self.labels[index]] > 1) for index in shown
        }
        right = {index: self.confusion[index, index] for index in shown}
        recall = {names[index]: right[index] / shown[index] for index in shown}
        return {
            "accuracy": sum(right.values()) / shown.total() if shown else None,
            "mean_recall": sum(recall.values()) / len(recall) if shown else None,
            "recall": recall,
            "precision": {names[at]: right[at] / answered[at] if answered[at] else None for at in shown},
            "calibration_error": calibration_error(*self.scores()) if shown else None,
            "auroc": auroc(*two) if two else None,
        }
