"""`--truth`: a row for each frame, and a column for each region with its label there."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core import GearshiftError, log, plain, read_table
from ...devices.vision.images import IMAGE_SUFFIXES
from ...runtime.types import UNKNOWN
from ..dataset import NO_LABEL, ClassNames

MAX_BYTES = 256 << 20
FRAME = "frame"
LABEL = "label"
NUMBER = re.compile(r"0*([0-9]{1,9})(?:[.,]0{1,2})?")  # as in 003, or a spreadsheet's 3.0
NAMING = "The column `frame` holds a photo's file name, or a video's frame number from 0."


class Truth:
    """A frame is known by its place among `photos` or, without any, by its number in the video.

    Rows are kept as plain arrays, since a day's video has millions.
    """

    def __init__(
        self, path: Path, regions: Sequence[str], classes: ClassNames, photos: Sequence[Path]
    ) -> None:
        self.path = path
        self._classes = classes
        wanted = regions or [LABEL]

        def is_header(cells: list[str]) -> bool:
            return _place(FRAME, cells) is not None and any(_place(key, cells) is not None for key in wanted)

        names = ",".join(wanted[:3]) + (",..." if len(wanted) > 3 else "")
        hint = "" if regions else ". For a column for each region, give --regions"
        expected = f"the header {FRAME},{names}, with a line for each frame below it{hint}"
        header, rows = read_table(path, MAX_BYTES, is_header, expected)
        places = {name: _place(name, header) for name in (FRAME, *wanted)}
        twice = [name for name, at in places.items() if at is not None and header.count(header[at]) > 1]
        if twice:
            raise GearshiftError(f"{path} has two columns named '{twice[0]}'. Remove one.")
        if missing := [name for name, at in places.items() if at is None]:
            log.warning("%s has no column for %s, so they are not scored.", path, ", ".join(missing))
        found = {name: at for name, at in places.items() if at is not None}
        self._columns = {name if regions else None: found[name] for name in wanted if name in found}
        self._indices = {"": NO_LABEL}
        self._photos = _by_name(photos)
        self._stray: tuple[int, str] | None = None  # the first line that names no frame, and what it names
        self._strays = 0
        frames = array("i")
        self._cells = array("h" if len(classes.labels) < 1 << 14 else "i")
        for line, cells in rows:
            name = cells[found[FRAME]]
            labels = [self._index(cells[at], line) for at in self._columns.values()]
            if not name:
                raise GearshiftError(
                    f"{path}, line {line}: each line needs a frame of its own, and this has ''."
                )
            if (frame := self._frame(name)) is not None:
                frames.append(frame)
                self._cells.extend(labels)
            elif max(labels) != NO_LABEL:
                self._stray = self._stray or (line, name)
                self._strays += 1
        self._rows = np.argsort(frames, kind="stable").astype(np.int32)
        self._frames = np.asarray(frames)[self._rows]
        repeated = self._frames[1:][np.diff(self._frames) == 0]
        if len(repeated):
            name = photos[repeated[0]].name if photos else repeated[0]
            raise GearshiftError(f"{path}: each line needs a frame of its own, and two have '{name}'.")

    def of(self, frame: int) -> dict[str | None, int]:
        """A frame's labels, by region."""
        at = int(self._frames.searchsorted(np.int32(frame)))
        if at == len(self._frames) or self._frames[at] != frame:
            return {}
        first = int(self._rows[at]) * len(self._columns)
        return dict(zip(self._columns, self._cells[first : first + len(self._columns)], strict=True))

    def check_against(self, frames: range, source: Path) -> None:
        """Lines may be left over only where every frame has its own, as when some days of many are tried."""
        start, stop = self._frames.searchsorted([frames.start, frames.stop])
        matched = int(stop - start)
        beyond = self._frames[stop:]
        if not matched:
            raise self.no_match(source)
        if not (left_over := self._strays + len(beyond)):
            return
        first = (
            f"line {self._stray[0]} has '{self._stray[1][:80]}'" if self._stray else f"one has {beyond[0]}"
        )
        if matched < len(frames):
            raise GearshiftError(
                f"{left_over:,} lines of {self.path} match no frame of {source} ({first}), while "
                f"{len(frames) - matched:,} frames have no line. {NAMING} Mend or remove those lines."
            )
        log.warning(
            "%d lines of %s are for other frames than those of %s (%s).", left_over, self.path, source, first
        )

    def no_match(self, source: Path) -> GearshiftError:
        return GearshiftError(f"{self.path} labels no frame of {source}. {NAMING}")

    def _frame(self, name: str) -> int | None:
        if not self._photos:
            return int(found[1]) if (found := NUMBER.fullmatch(name)) else None
        name = re.split(r"[/\\]", name)[-1]
        return self._photos.get(name, self._photos.get(_loosely(name)))

    def _index(self, label: str, line: int) -> int:
        if label not in self._indices:
            matches = self._classes.matching(label)
            if len(matches) != 1 and label.lower() != UNKNOWN:
                raise GearshiftError(
                    f"{self.path}, line {line}: '{label[:40]}' is "
                    f"{'several classes' if matches else 'no class'}. "
                    "Use the model's labels, or leave the cell blank."
                )
            self._indices[label] = min(matches, default=NO_LABEL)
        return self._indices[label]


def _by_name(photos: Sequence[Path]) -> dict[str, int | None]:
    """A loose name that fits two photos fits neither."""
    loose: dict[str, int | None] = {}
    for at, path in enumerate(photos):
        loose[_loosely(path.name)] = None if _loosely(path.name) in loose else at
    return loose | {name: at for at, path in enumerate(photos) for name in (path.stem, path.name)}


def _loosely(name: str) -> str:
    """Without its suffix, its case, or the zeros that a spreadsheet drops."""
    stem, _, suffix = name.rpartition(".")
    name = stem if f".{suffix.lower()}" in IMAGE_SUFFIXES else name
    return found[1] if (found := NUMBER.fullmatch(name)) else plain(name)


def _place(name: str, header: list[str]) -> int | None:
    if name in header:
        return header.index(name)
    return next((at for at, cell in enumerate(header) if cell.casefold() == name.casefold()), None)
