"""CSV files as people and spreadsheets save them."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from .errors import GearshiftError
from .text import read_lines

HEADER_WITHIN = 10  # lines; a title may stand above it

Rows = Iterator[tuple[int, list[str]]]  # each with its line's number, and as long as the header


def read_table(
    path: Path, max_bytes: int, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], Rows]:
    """The header shows the delimiter. `wanted` describes it, for a file that has none."""
    lines = read_lines(path, max_bytes)
    for at, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        for delimiter in ",;\t":
            for _, header in _cells(path, [line], delimiter):
                if is_header(header):
                    return header, _rows(path, _cells(path, lines, delimiter), at, len(header))
    raise GearshiftError(f"{path} needs {wanted}.")


def _cells(path: Path, lines: Iterable[str], delimiter: str) -> Rows:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            yield rows.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise GearshiftError(f"{path} is not a CSV file: {error}.") from error


def _rows(path: Path, rows: Rows, above: int, width: int) -> Rows:
    for line, cells in rows:
        if any(cells[width:]):  # as a decimal comma or a comma in a name would make it
            raise GearshiftError(f"{path}, line {above + line}: there are more cells than headings.")
        if any(cells):
            yield above + line, (cells + [""] * width)[:width]
