"""Labels in lines and tables, with or without indices, ids and headings."""

import csv
import re
from bisect import bisect_left

from .data import NUMBER, WORDNET_ID, Unclear, in_order

Table = list[list[str]]

MOST_TITLE_ROWS = 3
NAME_HEADING = re.compile(
    r"((class|label|display|category)[ _-]?)?(name|label|class|categor(y|ie))e?s?:?", re.I
)
INDEX_HEADING = re.compile(r"((class|label|category)[ _-]?)?(index|idx|id|number|no\.?)|#|", re.I)
NUMBERED = re.compile(r"([0-9]{1,9})(\s*[:=]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
NUMBERED_LAST = re.compile(r"(.*[^\s:=])[\s:=]+([0-9]{1,9})")


def from_rows(text: str, classes: int) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip(' \t\xa0,;"') and not line.startswith("# ")]
    lines = lines[bool(lines) and lines[0].startswith("sep=") :]
    for delimiter in "\t;,|":
        table = _without_empty_columns([_cells(line, delimiter) for line in lines])
        if len(table) == 2 and table[0] == list(map(str, range(classes))) and not table[1][0].isdecimal():
            del table[0]  # the indices, above their labels
        # All on one line, as DeepStream has them.
        if len(table) == 1 and len(table[0]) > 1 and not all(map(_is_heading, table[0])):
            return table[0]
        is_table = sum(delimiter in line for line in lines) > len(lines) / 3
        if is_table and (names := _from_table(table, delimiter, classes)):
            return names
    return _from_lines([_unquoted(line.strip()) for line in lines], classes)


def _from_table(table: Table, delimiter: str, classes: int) -> list[str] | None:
    """None where the delimiter is only part of the labels, as in 'tench, Tinca tinca'."""
    if all(len(row) == 1 for row in table):
        return _from_lines([row[0] for row in table], classes)
    above = [at for at, row in enumerate(table[: MOST_TITLE_ROWS + 1]) if _is_header(row)]
    header, rows = (table[above[0]], table[above[0] + 1 :]) if above else ([], table)
    if not rows:
        return None
    columns = [list(column) for column in zip(*rows, strict=False)]
    numeric = [at for at, column in enumerate(columns) if all(map(NUMBER.fullmatch, column))]
    headed = [at for at in numeric if at < len(header) and INDEX_HEADING.fullmatch(header[at])]
    counting = [at for at in numeric if header[at:] and _is_heading(header[at]) and _counts_up(columns[at])]
    index = next(iter(headed or (counting if len(header) > 1 else numeric)), None)
    if index is None and len(header) < 2 and delimiter != "\t":
        if sum(bool(NUMBER.fullmatch(row[0])) and len(row) > 1 for row in rows) > len(rows) / 2:
            raise Unclear("some rows have an index and some have none.")
        return None

    ids = [at for at, column in enumerate(columns) if all(map(WORDNET_ID.fullmatch, column))]
    others = [at for at in range(max(map(len, rows))) if at != index and at not in ids]
    if named := [at for at in others if at < len(header) and NAME_HEADING.fullmatch(header[at])]:
        best = max(named, key=lambda at: (at not in numeric, "name" in header[at].lower()))
        others = [best, *(at for at in others if at >= len(header) and best == len(header) - 1)]
    if len(others) > 1 and (delimiter != "," or others[1] < len(columns)):
        raise Unclear("several columns could hold the labels; put 'name' above the right one.")
    names = [", ".join(row[at] for at in others if at < len(row) and row[at]) for row in rows]
    if ids:
        names = [f"{key} {name}" for key, name in zip(columns[ids[0]], names, strict=True)]
    return names if index is None else in_order([int(float(cell)) for cell in columns[index]], names)


def _from_lines(lines: list[str], classes: int) -> list[str]:
    if lines and NAME_HEADING.fullmatch(lines[0]):
        if len(lines) == classes:
            raise Unclear(f"'{lines[0]}' may be a heading, and then a label is missing.")
        lines = lines[1:]
    if 0 < len(lines) - classes <= MOST_TITLE_ROWS and not any(map(NUMBERED.fullmatch, lines[:-classes])):
        lines = lines[-classes:] if all(map(NUMBERED.fullmatch, lines[-classes:])) else lines
    found = [each for line in lines if (each := NUMBERED.fullmatch(line))]
    last = [each for line in lines if not found and (each := NUMBERED_LAST.fullmatch(line))]
    if len({each[1] for each in last}) == len(lines) and "0" in (each[2] for each in last):
        return in_order([int(each[2]) for each in last], [_unquoted(each[1]) for each in last])
    numbers, names = [int(each[1]) for each in found], [_unquoted(each[3]) for each in found]
    if len(found) < len(lines):
        if len(found) > len(lines) / 2 and 0 in numbers:
            raise Unclear("some lines have an index and some have none.")
        return lines
    if all(each[2].isspace() for each in found):  # '30 mph' is a label, and '0 cat' an index and a label
        if len({name.casefold().removesuffix("s") for name in names}) <= 1 or min(numbers) > 1:
            return lines
        if 0 not in numbers and numbers != list(range(1, len(lines) + 1)):
            return lines
    return in_order(numbers, names)


def _counts_up(cells: list[str]) -> bool:
    numbers = sorted(int(float(cell)) for cell in cells)
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _is_header(row: list[str]) -> bool:
    if row == ["", "0"]:  # pandas' own
        return True
    if any(map(NUMBER.fullmatch, row)):
        return False
    return any(map(_is_heading, row)) and (len(row) > 1 or bool(NAME_HEADING.fullmatch(row[0])))


def _is_heading(cell: str) -> bool:
    return bool(cell and (NAME_HEADING.fullmatch(cell) or INDEX_HEADING.fullmatch(cell)))


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _without_empty_columns(table: Table) -> Table:
    used = sorted({at for row in table for at, cell in enumerate(row) if cell})
    return [[row[at] for at in used[: bisect_left(used, len(row))]] or [""] for row in table]


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"""(["'])(.*)\1,?""", text)
    return found[2].replace('""', '"') if found else text
