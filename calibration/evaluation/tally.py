"""A gear's answers beside the truth, and the figures that follow."""

import heapq
from collections import Counter
from typing import NamedTuple, TypedDict

import numpy as np

from ...devices.vision import Picture, shrunk
from ..dataset import ClassNames
from ..label_sets import LabelSets
from ..ood import auroc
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
    def __init__(self, classes: ClassNames) -> None:
        self._classes = classes
        self.labels = classes.labels
        self.confusion = Counter[tuple[int, int]]()  # by truth, then answer
        self.worst: list[Mistake] = []
        self._rows: list[tuple[int, int, float]] = []

    def add(self, truth: int, answer: int, score: float) -> None:
        self.confusion[truth, answer] += 1
        self._rows.append((truth, answer, score))

    def keep_if_worst(self, name: str, picture: Picture) -> None:
        """The picture is that of the answer that was added last."""
        truth, answer, score = self._rows[-1]
        if truth != answer and (len(self.worst) < WORST_KEPT or score > self.worst[-1].score):
            mistake = Mistake(score, name, truth, answer, shrunk(picture, THUMBNAIL).copy())
            self.worst = heapq.nlargest(WORST_KEPT, [*self.worst, mistake], key=lambda each: each.score)

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's score, and whether it was right."""
        truth, answers, scores = np.array(self._rows).T
        return scores, truth == answers

    def second_class_scores(self) -> tuple[np.ndarray, np.ndarray] | None:
        """With two classes, the second's scores on the images of the first, and on its own."""
        if len(self.labels) != 2 or len(self.totals()) != 2 or isinstance(self._classes, LabelSets):
            return None
        truth, answers, scores = np.nan_to_num(np.array(self._rows)).T
        scores = np.where(answers == 1, scores, 1 - scores)
        return scores[truth == 0], scores[truth == 1]

    def totals(self) -> Counter[int]:
        totals = Counter[int]()
        for (truth, _), count in sorted(self.confusion.items()):
            totals[truth] += count
        return totals

    def figures(self) -> Figures:
        """For a multi-label model, `accuracy` needs all of an image's labels right."""
        classes = self.totals()
        shared = Counter(self.labels[index] for index in classes)

        def names(index: int) -> frozenset[str]:
            """Classes that share a label are told apart by their indices."""
            is_twin = shared[self.labels[index]] > (index in classes)
            return frozenset([f"{self.labels[index]} ({index})"]) if is_twin else self._classes.members(index)

        shown, answered, found = Counter[str](), Counter[str](), Counter[str]()
        for (truth, answer), count in sorted(self.confusion.items()):
            there, said = names(truth), names(answer)
            for totals, labels in ((shown, there), (answered, said), (found, there & said)):
                totals.update(dict.fromkeys(sorted(labels), count))
        recall = {label: found[label] / shown[label] for label in shown}
        two = self.second_class_scores()
        return {
            "accuracy": float(self.scores()[1].mean()) if self._rows else None,
            "mean_recall": sum(recall.values()) / len(recall) if recall else None,
            "recall": recall,
            "precision": {each: found[each] / answered[each] if answered[each] else None for each in shown},
            "calibration_error": calibration_error(*self.scores()) if self._rows else None,
            "auroc": auroc(*two) if two else None,
        }
