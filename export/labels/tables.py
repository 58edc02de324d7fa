"""Labels in a table: across one line, or down a column beside indices, WordNet ids and whatever else."""

import csv
import re
from bisect import bisect_left
from collections.abc import Iterator

from .data import NUMBER, WORDNET_ID, Unclear, in_order

Table = list[list[str]]

MOST_TITLE_ROWS = 3
NAME_HEADING = re.compile(
    r"((class|label|display|category)[ _-]?)?(name|label|class|categor(y|ie))e?s?:?", re.I
)
INDEX_HEADING = re.compile(r"((class|label|category)[ _-]?)?(index|idx|id|number|no\.?)|#|", re.I)


def tables_in(lines: list[str]) -> Iterator[tuple[Table, str]]:
    """A table, without its empty columns, for each delimiter that many of the lines hold."""
    for delimiter in "\t;,|":
        if sum(delimiter in line for line in lines) > len(lines) / 3:
            rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
            table = [[cell.strip() for cell in row] for row in rows]
            used = sorted({at for row in table for at, cell in enumerate(row) if cell})
            trimmed = [[row[at] for at in used[: bisect_left(used, len(row))]] or [""] for row in table]
            yield trimmed, delimiter


def from_table(table: Table, delimiter: str, classes: int) -> list[str] | None:
    """None where the delimiter is only part of the labels, as in 'tench, Tinca tinca'."""
    *above, last = table
    if above in ([], [list(map(str, range(classes)))]) and not (above and last[0].isdecimal()):
        return None if all(map(_is_heading, last)) else last
    at = next((at for at, row in enumerate(table[: MOST_TITLE_ROWS + 1]) if _is_header(row)), None)
    header, rows = ([], table) if at is None else (table[at], table[at + 1 :])
    if not rows:
        return None
    columns = [list(column) for column in zip(*rows, strict=False)]
    index = _index_column(header, columns)
    if index is None and len(header) < 2 and delimiter != "\t":
        if sum(bool(NUMBER.fullmatch(row[0])) and len(row) > 1 for row in rows) > len(rows) / 2:
            raise Unclear("some rows have an index and some have none.")
        return None

    ids = [at for at, column in enumerate(columns) if all(map(WORDNET_ID.fullmatch, column))]
    others = [at for at in range(max(map(len, rows))) if at != index and at not in ids]
    named = [at for at in others if at < len(header) and NAME_HEADING.fullmatch(header[at])]
    if named:
        best = max(named, key=lambda at: (not _numbers(columns[at : at + 1]), "name" in header[at].lower()))
        others = [best, *(at for at in others if at >= len(header) and best == len(header) - 1)]
    if len(others) > 1 and (delimiter != "," or others[1] < len(columns)):
        raise Unclear("several columns could hold the labels; put 'name' above the right one.")
    names = [", ".join(row[at] for at in others if at < len(row) and row[at]) for row in rows]
    if ids:
        names = [f"{key} {name}" for key, name in zip(columns[ids[0]], names, strict=True)]
    return names if index is None else in_order([int(float(cell)) for cell in columns[index]], names)


def _index_column(header: list[str], columns: Table) -> int | None:
    """Numbers under a heading such as 'id', or under none; or under 'label', if they count up."""
    numeric = _numbers(columns)
    headed = [at for at in numeric if at < len(header) and INDEX_HEADING.fullmatch(header[at])]
    counting = [at for at in numeric if header[at:] and _is_heading(header[at]) and _counts_up(columns[at])]
    return next(iter(headed or (counting if len(header) > 1 else numeric)), None)


def _numbers(columns: Table) -> list[int]:
    return [at for at, column in enumerate(columns) if all(map(NUMBER.fullmatch, column))]


def _counts_up(cells: list[str]) -> bool:
    numbers = sorted(int(float(cell)) for cell in cells)
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _is_header(row: list[str]) -> bool:
    if any(map(NUMBER.fullmatch, row)):
        return row == ["", "0"]  # pandas' own
    return any(map(_is_heading, row)) and (len(row) > 1 or bool(NAME_HEADING.fullmatch(row[0])))


def _is_heading(cell: str) -> bool:
    return bool(cell and (NAME_HEADING.fullmatch(cell) or INDEX_HEADING.fullmatch(cell)))
