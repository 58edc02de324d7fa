"""`export --classes`: the user's own coarser classes, each pooling some of the model's."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ..calibration.dataset import ClassNames
from ..core import GearshiftError, StrPath, log, read_text

Classes = StrPath | Mapping[str, Iterable[str | int]]
Entry = tuple[str, str, list[str]]  # where it was written, the class, its members

REST = "*"
OTHER = "other"  # the class of what no line names
DROPPED = "-"  # a class that is never the answer
MAX_FILE_BYTES = 8 << 20
EXAMPLE = "Write a line for each class, such as 'cat: tabby, n02123159, 283-285'."


@dataclass(frozen=True)
class Pooling:
    labels: list[str]
    owners: dict[int, int]  # the user's class for each of the model's that is kept

    def matrix(self) -> np.ndarray:
        """Sums the kept classes, in `owners`' order, into the user's."""
        owners = np.array(list(self.owners.values()))
        return (owners[:, None] == np.arange(len(self.labels))).astype(np.float32)

    def summed(self, probs: np.ndarray) -> np.ndarray:
        return probs[:, list(self.owners)] @ self.matrix()


def read_classes(classes: Classes) -> list[Entry]:
    if not isinstance(classes, str | os.PathLike):
        return list(_from_mapping("classes", classes))
    path = Path(classes)
    text = read_text(path, MAX_FILE_BYTES)
    try:
        if path.suffix.lower() == ".json":
            return list(_from_mapping(str(path), msgspec.json.decode(text, type=dict[str, list[str | int]])))
    except msgspec.DecodeError as error:
        raise GearshiftError(f'{path} is not JSON like {{"cat": ["tabby", 282]}}: {error}.') from error
    entries = []
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet's row, the class in its first cell, reads the same as a typed line.
        name, *members = (cell.strip().strip('"').strip() for cell in re.split("[:,;\t]", line))
        if (name or any(members)) and not name.startswith("#"):
            entries.append((f"{path}, line {number}", name, list(filter(None, members))))
    return entries


def pool(
    entries: Sequence[Entry], labels: Sequence[str], class_ids: Sequence[str], multi_label: bool = False
) -> Pooling:
    names = ClassNames(labels, class_ids)
    own = {}
    owners = {}
    spellings: dict[str, str] = {}  # "Cat" and "cat" are one class
    rest = None
    for where, name, members in entries:
        if not name or not members:
            raise GearshiftError(f"{where}: '{name or members[0]}' is not a class with members. {EXAMPLE}")
        owner = own.setdefault(spellings.setdefault(name.casefold(), name), len(own))
        for member in members:
            if member == REST and rest in (None, owner):
                rest = owner
                continue
            for index in _indices(where, member, names, len(labels)):
                if owners.setdefault(index, owner) != owner:
                    raise GearshiftError(
                        f"{where}: '{labels[index]}' is already in '{list(own)[owners[index]]}'. "
                        "Put it in one class only."
                    )
    left_out = [index for index in range(len(labels)) if index not in owners]
    if left_out and rest is None and not multi_label:  # or they would become the nearest class that is named
        rest = own.setdefault(spellings.get(OTHER, OTHER), len(own))
        log.info("The %d classes that no line names are '%s'.", len(left_out), list(own)[rest])
    if rest is not None:
        owners |= dict.fromkeys(left_out, rest)
    kept = [name for name in own if name != DROPPED]
    if len(kept) < 2:
        raise GearshiftError(f"--classes needs at least two classes. {EXAMPLE}")
    places = {own[name]: at for at, name in enumerate(kept)}
    return Pooling(kept, {index: places[owner] for index, owner in sorted(owners.items()) if owner in places})


def _from_mapping(where: str, classes: Mapping[str, Iterable[str | int]]) -> Iterator[Entry]:
    for name, members in classes.items():
        yield where, name, [members] if isinstance(members, str) else list(map(str, members))


def _indices(where: str, member: str, names: ClassNames, count: int) -> Iterable[int]:
    found = names.matching(member)
    if len(found) > 1:
        raise GearshiftError(
            f"{where}: several classes are called '{member}'. Write one's index: {sorted(found)}."
        )
    if found:
        return found
    span = re.fullmatch(r"([0-9]{1,9})(?:\s*[-\u2013]\s*([0-9]{1,9}))?", member)
    if span and int(span[1]) <= int(span[2] or span[1]) < count:
        return range(int(span[1]), int(span[2] or span[1]) + 1)
    raise GearshiftError(
        f"{where}: the model has no class '{member}'. Write a label that `inspect --json` lists, "
        f"a WordNet id, or indices from 0 to {count - 1}."
    )
