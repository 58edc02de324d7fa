"""Regions as users give them: a table of names and boxes, or a CSV file of them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.box import Box
from ..core.errors import GearshiftError
from ..core.tables import read_table
from ..devices.view import Region

MAX_BYTES = 1 << 20
COLUMNS = ("name", "x", "y", "w", "h")
SPELLINGS = {"width": "w", "height": "h"}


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
    if not (name and box and min(box) >= 0):
        raise GearshiftError(
            f"{where}The region '{name}' needs a name and X,Y,W,H: pixels, or fractions of the frame. "
            "None may be negative, and W and H must be above zero."
        )
    return Region(box, model or None)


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
    for line, cells in rows:
        row = dict(zip(headings(header), cells, strict=True))
        where, name = f"{path}, line {line}: ", row["name"]
        if name in found:
            raise GearshiftError(f"{where}there is already a region '{name}'. Give each its own name.")
        numbers = [_number(row[column], f"{where}{column}") for column in COLUMNS[1:]]
        found[name] = _region(name, numbers, row.get("model"), where)
    if not found:
        raise GearshiftError(f"{path} has no regions under its header. Add a line for each: name,x,y,w,h.")
    return found


def _number(cell: str, where: str) -> float:
    whole, comma, decimals = cell.partition(",")
    if comma and len(decimals) == 3 and whole != "0":
        raise GearshiftError(
            f"{where} is '{cell}', which could be {whole}{decimals} or a fraction. Drop the comma."
        )
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise GearshiftError(f"{where} is '{cell[:40]}', which is not a number.") from None
