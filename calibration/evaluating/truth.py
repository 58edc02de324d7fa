"""`--truth`: a row for each frame, and a column for each region with its label there."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from ...core.errors import GearshiftError
from ...core.progress import log
from ...core.tables import read_table
from ...runtime.result import UNKNOWN
from ..dataset import NO_LABEL, ClassNames

MAX_BYTES = 256 << 20
FRAME, LABEL = "frame", "label"

Labels = dict[str | None, int]  # by region


class Truth:
    def __init__(self, path: Path, regions: Sequence[str], classes: ClassNames) -> None:
        self.path, self._classes = path, classes
        wanted = regions or [LABEL]
        header, rows = read_table(
            path,
            MAX_BYTES,
            lambda cells: (
                _place(FRAME, cells) is not None and any(_place(name, cells) is not None for name in wanted)
            ),
            f"the header {FRAME},{','.join(wanted[:3])}{',...' * (len(wanted) > 3)}, "
            "with a line for each frame below it"
            + ". For a column for each region, give --regions"
            * (not regions),
        )
        places = {name: _place(name, header) for name in (FRAME, *wanted)}
        if twice := [name for name, at in places.items() if at is not None and header.count(header[at]) > 1]:
            raise GearshiftError(f"{path} has two columns named '{twice[0]}'. Remove one.")
        if missing := [name for name, at in places.items() if at is None]:
            log.warning("%s has no column for %s, so they are not scored.", path, ", ".join(missing))
        columns = {name if regions else None: at for name in wanted if (at := places[name]) is not None}
        self._rows: dict[str, Labels] = {}
        self._indices = {"": NO_LABEL}
        for line, cells in rows:
            where, frame = f"{path}, line {line}", PureWindowsPath(cells[places[FRAME] or 0]).name
            if not frame or frame in self._rows:
                raise GearshiftError(f"{where}: each line needs a frame of its own, and this has '{frame}'.")
            self._rows[frame] = {region: self._index(cells[at], where) for region, at in columns.items()}

    def of(self, frame: Path | int) -> Labels:
        """A photo goes by its file's name, with or without the suffix, and a video's frame by its number."""
        names = (frame.name, frame.stem) if isinstance(frame, Path) else (str(frame),)
        return next((self._rows[name] for name in names if name in self._rows), {})

    def _index(self, label: str, where: str) -> int:
        if label not in self._indices:
            matches = self._classes.matching(label)
            if len(matches) != 1 and label.lower() != UNKNOWN:
                raise GearshiftError(
                    f"{where}: '{label[:40]}' is {'several classes' if matches else 'no class'}. "
                    "Use the model's labels, or leave the cell blank."
                )
            self._indices[label] = min(matches, default=NO_LABEL)
        return self._indices[label]


def _place(name: str, header: list[str]) -> int | None:
    if name in header:
        return header.index(name)
    return next((at for at, cell in enumerate(header) if cell.casefold() == name.casefold()), None)
