"""A multi-label model's answers as classes: each set of labels that turns up is one, such as helmet+vest."""

import re
from collections.abc import Iterable, Sequence

from ..bundle import ANOMALY, Manifest
from ..runtime.types import NONE, PRESENT_FROM, Result, labels_of
from .dataset import ClassNames

JOINED_BY = re.compile(r"\s*[+;|,]\s*")


class LabelSets(ClassNames):
    def __init__(self, labels: Sequence[str], class_ids: Sequence[str]) -> None:
        super().__init__(labels, class_ids)
        self._single = self.labels
        self.labels = []
        self._indices: dict[frozenset[str], int] = {}
        self._sets: list[frozenset[str]] = []

    def matching(self, name: str) -> set[int]:
        single = super().matching
        parts = [single(name)] if single(name) else list(map(single, JOINED_BY.split(name)))
        if all(len(part) == 1 for part in parts):
            return {self._index(self._single[min(part)] for part in parts)}
        return {self._index([])} if name.casefold() == NONE else set()

    def answer(self, result: Result, raw: bool = False) -> tuple[int, float]:
        """It is as sure as its most doubtful label."""
        doubt = min(abs(score - PRESENT_FROM) for _, score in result.top)
        return self._index(result.labels or ()), PRESENT_FROM + doubt

    def examples(self) -> str:
        return f"such as {self._single[0]}, {'+'.join(self._single[:2])} or {NONE}"

    def members(self, index: int) -> frozenset[str]:
        return self._sets[index]

    def _index(self, labels: Iterable[str]) -> int:
        if (members := frozenset(labels)) not in self._indices:
            self._indices[members] = len(self._sets)
            self._sets.append(members)
            self.labels.append("+".join(sorted(members)) or NONE)
        return self._indices[members]


def classes_of(manifest: Manifest) -> ClassNames:
    if manifest.is_one_class:
        return ClassNames(labels_of(manifest), [manifest.labels[0], ANOMALY])
    return (LabelSets if manifest.multi_label else ClassNames)(manifest.labels, manifest.class_ids)
