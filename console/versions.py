"""Every bundle that was taught for one model, each beside a record of how it did."""

import shutil
from pathlib import Path
from typing import Any

import msgspec

from ..core import GearshiftError, write_atomically
from ..service.console_file import read_versioned


class Answer(msgspec.Struct):
    """A guess for an example that the version had not learnt from."""

    digest: str
    label: str
    guess: str


class Mistake(msgspec.Struct):
    """An example that this version or the earlier one got wrong."""

    file: str
    label: str
    guess: str
    earlier_guess: str | None


class Summary(msgspec.Struct):
    format: int
    time: float
    origin: str  # the model's bundle before its first version, as site.toml had it
    report: dict[str, Any]  # as `teach` returns it
    mistakes: list[Mistake]
    compared_with: int | None = None  # the version that was in use
    earlier: dict[str, Any] | None = None  # its figures on this version's held-back examples


class Record(Summary, kw_only=True):
    answers: list[Answer]


class Versions:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def bundle(self, number: int) -> Path:
        return self.folder / f"{number}.bundle"

    def numbers(self, suffix: str = ".json") -> list[int]:
        """The record is written last, so one that has a record is whole."""
        stems = (path.stem for path in self.folder.glob(f"*{suffix}"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def next_number(self) -> int:
        return max([0, *self.numbers(), *self.numbers(".bundle")]) + 1

    def number_of(self, bundle: str) -> int | None:
        path = Path(bundle).resolve()
        return next((number for number in self.numbers() if self.bundle(number).resolve() == path), None)

    def summary(self, number: int) -> Summary:
        return self._read(number, Summary)

    def answers(self, number: int) -> list[Answer]:
        return self._read(number, Record).answers

    def save(self, number: int, record: Record) -> None:
        write_atomically(self.folder / f"{number}.json", msgspec.json.encode(record))

    def delete(self, number: int) -> None:
        self.summary(number)
        (self.folder / f"{number}.json").unlink()
        shutil.rmtree(self.bundle(number))

    def _read(self, number: int, kind: type) -> Any:
        if number not in self.numbers():
            raise GearshiftError(f"There is no version {number}.")
        return read_versioned(self.folder / f"{number}.json", kind)
