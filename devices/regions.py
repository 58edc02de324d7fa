"""Regions as users give them: a table of names and boxes, or a CSV file of them."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core import Box, GearshiftError, read_table
from .camera_config import Region

MAX_BYTES = 1 << 20
COLUMNS = ("name", "x", "y", "w", "h")
SPELLINGS = {"width": "w", "height": "h"}
OVERHANG = 0.02
THOUSANDS = re.compile(r"[1-9]([.,])[0-9]{3}")  # no frame is ten thousand pixels wide
TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?", re.I)


def regions_of(given: Any) -> dict[str, Region]:
    if isinstance(given, str | os.PathLike):
        return _read(Path(given))
    if not isinstance(given, Mapping | None):
        raise GearshiftError("Regions are a CSV file, or names that each have an X, Y, W and H.")
    found = {}
    for name, value in (given or {}).items():
        table = value if isinstance(value, Mapping) else {"box": value}
        if table.keys() - {"box", "model"} or not isinstance(table.get("model", ""), str):
            raise GearshiftError(f"The region '{name}' takes a `box` and the name of a `model`, and no more.")
        found[name] = _region(name, table.get("box"), table.get("model"))
    return found


def _region(name: str, numbers: Any, model: str | None, where: str = "") -> Region:
    box = Box.of(numbers)
    if box and box.is_in_fractions:
        box = _trimmed(box, f"{where}The region '{name}'")
    elif box and min(box.width, box.height) < 2:
        raise GearshiftError(
            f"{where}The region '{name}' mixes pixels and fractions: {_written(box)}. "
            "Write all four as one or the other."
        )
    if not (name and box and min(box) >= 0):
        raise GearshiftError(
            f"{where}The region '{name}' needs a name and X,Y,W,H: pixels, or fractions of the frame. "
            "None may be negative, and W and H must be above zero."
        )
    return Region(box, model or None)


def _trimmed(box: Box, what: str) -> Box:
    """Labelling tools round fractions to a little beyond the frame."""
    edges = box.x, box.y, box.x + box.width, box.y + box.height
    if min(edges) < -OVERHANG or max(edges) > 1 + OVERHANG or not (box.x < 1 > box.y and min(edges[2:]) > 0):
        raise GearshiftError(
            f"{what} reaches outside the frame: {_written(box)}. Fractions are X,Y,W,H from the top left."
        )
    if min(box) >= 0 and box.lies_within((1, 1)):
        return box
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in edges)
    return Box(left, top, round(right - left, 9), round(bottom - top, 9))


def _written(box: Box) -> str:
    return ",".join(f"{number:g}" for number in box)


def _read(path: Path) -> dict[str, Region]:
    def headings(cells: list[str]) -> list[str]:
        return [SPELLINGS.get(cell.lower(), cell.lower()) for cell in cells]

    header, rows = read_table(
        path,
        MAX_BYTES,
        lambda cells: all(headings(cells).count(column) == 1 for column in COLUMNS),
        f"the header {','.join(COLUMNS)}, with a line for each region below it",
    )
    found: dict[str, Region] = {}
    sums = [0.0] * 4
    for line, cells in rows:
        row = dict(zip(headings(header), cells, strict=True))
        where = f"{path}, line {line}: "
        name = row["name"]
        if name in found:
            raise GearshiftError(f"{where}there is already a region '{name}'. Give each its own name.")
        cells = [row[column] for column in COLUMNS[1:]]
        if _is_a_total(name, cells, sums, len(found)):
            continue
        if TOTAL.fullmatch(name) and found:
            raise GearshiftError(f"{where}'{name}' may be a sum, or a region. Remove the line, or rename it.")
        numbers = _numbers(cells, where)
        sums = [total + number for total, number in zip(sums, numbers, strict=True)]
        found[name] = _region(name, numbers, row.get("model"), where)
    if not found:
        raise GearshiftError(f"{path} has no regions under its header. Add a line for each: name,x,y,w,h.")
    return found


def _is_a_total(name: str, cells: list[str], sums: list[float], above: int) -> bool:
    """A spreadsheet's row of sums. Under another name than ours, all four must add up three rows or more."""
    is_named = bool(TOTAL.fullmatch(name))

    def adds_up(cell: str, total: float) -> bool:
        readings = cell.replace(",", "."), cell.replace(",", ""), cell.replace(".", "").replace(",", ".")
        return any(math.isclose(_float(each), total, rel_tol=1e-3) for each in readings) if cell else is_named

    return above >= (1 if is_named else 3) and all(map(adds_up, cells, sums))


def _numbers(cells: list[str], where: str) -> list[float]:
    """1.200 may be twelve hundred, unless another number in its row shows what the mark means."""
    numbers = [_float(cell.replace(",", ".")) for cell in cells]
    decimal_marks = {
        mark for mark in ".," for cell in cells if mark in cell and not THOUSANDS.fullmatch(cell)
    }
    for column, cell, number in zip(COLUMNS[1:], cells, numbers, strict=True):
        if math.isnan(number):
            raise GearshiftError(f"{where}{column} is '{cell[:40]}', which is not a number.")
        grouped = THOUSANDS.fullmatch(cell)
        if grouped and grouped[1] not in decimal_marks and max(numbers) > 1:
            raise GearshiftError(
                f"{where}{column} is '{cell}', which could be {1000 * number:g} or {number:g}. "
                "Write one of those."
            )
    return numbers


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
