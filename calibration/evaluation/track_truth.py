"""`--truth` for a detector: every object's box in every frame, or just each line's counts."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from ...core import Box, GearshiftError, plain, read_table
from ...devices.shapes import Shapes
from ...runtime.events.passage import Passage

MAX_BYTES = 256 << 20
TRACKS = ("frame", "track", "x", "y", "w", "h")
COUNTS = ("line", "in", "out")
SPELLINGS = {"id": "track", "width": "w", "height": "h"}

Boxes = dict[int, dict[object, Box]]  # by frame, and then by track
Crossings = Counter[tuple[str, str]]  # by line and direction


class TrackTruth(NamedTuple):
    boxes: Boxes | None
    counts: Crossings | None

    @classmethod
    def read(cls, path: Path, shapes: Shapes) -> "TrackTruth":
        def headings(cells: list[str]) -> list[str]:
            return [SPELLINGS.get(cell.lower(), cell.lower()) for cell in cells]

        def has(columns: tuple[str, ...], cells: list[str]) -> bool:
            return all(headings(cells).count(column) == 1 for column in columns)

        wanted = f"the header {','.join(TRACKS)} for tracks, or {','.join(COUNTS)} for counts"
        header, rows = read_table(path, MAX_BYTES, lambda c: has(TRACKS, c) or has(COUNTS, c), wanted)
        truth = cls(defaultdict(dict), None) if has(TRACKS, header) else cls(None, Counter())
        for line, cells in rows:
            truth._add(dict(zip(headings(header), cells, strict=True)), shapes, f"{path}, line {line}")
        if not (truth.boxes or truth.counts):
            raise GearshiftError(f"{path} has nothing under its header.")
        listed = {name for name, _ in truth.counts} if truth.counts else shapes.lines.keys()
        for name in shapes.lines.keys() - listed:
            raise GearshiftError(f"{path} has no counts for the line '{name}'. Add them.")
        return truth

    def crossings(self, shapes: Shapes, rows: int) -> Crossings:
        """True tracks are counted by our own rule. `shapes` are in the pixels of frames of `rows`."""
        if self.boxes is None:
            return self.counts or Counter()
        passages = defaultdict[object, Passage](Passage)
        boxes = (each for frame in sorted(self.boxes) for each in self.boxes[frame].items())
        return Counter(each for track, box in boxes for each in passages[track].crossings(box, rows, shapes))

    def _add(self, row: dict[str, str], shapes: Shapes, where: str) -> None:
        if self.boxes is not None:
            frame = _whole(row["frame"], where)
            track = _number(row["track"]) if math.isfinite(_number(row["track"])) else row["track"]
            box = Box.of(_number(row[key]) for key in "xywh")
            if not box or box.is_in_fractions or not row["track"]:
                raise GearshiftError(f"{where}: a line has a track, and its x, y, w and h in pixels.")
            if self.boxes[frame].setdefault(track, box) is not box:
                raise GearshiftError(f"{where}: that track already has a box in frame {frame}.")
        elif self.counts is not None:
            name = next((name for name in shapes.lines if plain(name) == plain(row["line"])), None)
            if name is None or (name, "in") in self.counts:
                raise GearshiftError(f"{where}: '{row['line']}' must be named by a --line, and listed once.")
            for direction in COUNTS[1:]:
                self.counts[name, direction] = _whole(row[direction], where)


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _whole(text: str, where: str) -> int:
    """1.200 may be twelve hundred."""
    number = _number(text)
    is_grouped = len(text.replace(",", ".").partition(".")[2]) > 2
    if is_grouped or not (0 <= number < 1e9 and number == int(number)):
        raise GearshiftError(f"{where}: '{text[:40]}' must be a whole number, in plain digits.")
    return int(number)
