"""Label files as people and their tools save them. The model's number of classes settles most doubts."""

import ast
import csv
import json
import os
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..devices.errors import GearshiftError
from ..devices.text import read_text
from ..runtime.bundle import StrPath

Labels = StrPath | Sequence[str] | Mapping[int, str] | Mapping[str, int]
Table = list[list[str]]

MAX_BYTES = 16 << 20
MOST_TITLE_ROWS = 3
NAME_HEADING = re.compile(
    r"((class|label|display|category)[ _-]?)?(name|label|class|categor(y|ie))e?s?:?", re.I
)
INDEX_HEADING = re.compile(r"((class|label|category)[ _-]?)?(index|idx|id|number|no\.?)|#|", re.I)
NUMBER = re.compile(r"[0-9]{1,9}(\.0*)?")
NUMBERED = re.compile(r"([0-9]{1,9})(\s*[:=]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
WORDNET = re.compile(r"(n[0-9]{8})[\s,:]*(.*)")
FORMS = "Write one label a line, or its index from 0 and then the label."


class _Unclear(Exception):
    pass


def read_labels(labels: Labels, classes: int) -> tuple[list[str], list[str]]:
    """The labels in the model's order, and their WordNet ids where the file has them."""
    is_file = isinstance(labels, str | os.PathLike)
    try:
        names = _from_text(Path(labels), classes) if is_file else _from_data(labels)
        if len(names) != classes:
            background = " A 'background' output needs its own label." * (len(names) == classes - 1 == 1000)
            raise _Unclear(f"the model has {classes} classes, but there are {len(names)} labels.{background}")
        for index, name in enumerate(names):
            if not name.strip() or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
                raise _Unclear(f"label {index} is empty or holds a control character.")
    except (_Unclear, csv.Error) as error:
        raise GearshiftError(
            f"{labels if is_file else 'labels'}: {error} {FORMS * is_file}".strip()
        ) from None
    found = [each for name in names if (each := WORDNET.fullmatch(name))]
    if len(found) < classes:
        return names, []
    return [each[2] or each[1] for each in found], [each[1] for each in found]


def _from_text(path: Path, classes: int) -> list[str]:
    text, suffix = read_text(path, MAX_BYTES).strip(" \r\n\x1a"), path.suffix.lower()
    if suffix == ".json" or re.match(r"""[{[]\s*["'{]|\{\s*\d""", text):
        return _from_data(_parsed(text))
    lines = [line for line in text.splitlines() if line.strip(' \t\xa0,;"') and not line.startswith("# ")]
    lines = lines[bool(lines) and lines[0].startswith("sep=") :]
    for delimiter in "\t;,|":
        table = _without_empty_columns(
            [
                [
                    cell.strip()
                    for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                ]
                for line in lines
            ]
        )
        if (
            len(table) == 1 and len(table[0]) > 1 and not _is_header(table[0])
        ):  # all on one line, as DeepStream has them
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
    [index] = (headed or [at for at in numeric if not header or _counts_up(columns[at])] or [None])[:1]
    if index is None and len(header) < 2 and delimiter != "\t":
        if sum(bool(NUMBER.fullmatch(row[0])) and len(row) > 1 for row in rows) > len(rows) / 2:
            raise _Unclear("some rows have an index and some have none.")
        return None

    ids = [
        at for at, column in enumerate(columns) if all(re.fullmatch(r"n[0-9]{8}", cell) for cell in column)
    ]
    others = [at for at in range(max(map(len, rows))) if at != index and at not in ids]
    if named := [at for at in others if at < len(header) and NAME_HEADING.fullmatch(header[at])]:
        best = max(named, key=lambda at: (at not in numeric, "name" in header[at].lower()))
        others = [best, *(at for at in others if at >= len(header) and best == len(header) - 1)]
    if len(others) > 1 and (delimiter != "," or others[1] < len(columns)):
        raise _Unclear("several columns could hold the labels; put 'name' above the right one.")
    names = [", ".join(row[at] for at in others if at < len(row) and row[at]) for row in rows]
    if ids:
        names = [f"{key} {name}" for key, name in zip(columns[ids[0]], names, strict=True)]
    return names if index is None else _in_order([int(float(cell)) for cell in columns[index]], names)


def _from_lines(lines: list[str], classes: int) -> list[str]:
    if lines and NAME_HEADING.fullmatch(lines[0]):
        if len(lines) == classes:
            raise _Unclear(f"'{lines[0]}' may be a heading, and then a label is missing.")
        lines = lines[1:]
    if 0 < len(lines) - classes <= MOST_TITLE_ROWS and not any(map(NUMBERED.fullmatch, lines[:-classes])):
        lines = lines[-classes:] if all(map(NUMBERED.fullmatch, lines[-classes:])) else lines
    found = [each for line in lines if (each := NUMBERED.fullmatch(line))]
    numbers, names = [int(each[1]) for each in found], [_unquoted(each[3]) for each in found]
    if len(found) < len(lines):
        if len(found) > len(lines) / 2 and 0 in numbers:
            raise _Unclear("some lines have an index and some have none.")
        return lines
    if all(each[2].isspace() for each in found):  # '30 mph' is a label, and '0 cat' an index and a label
        if len({name.casefold().removesuffix("s") for name in names}) <= 1 or min(numbers) > 1:
            return lines
        if 0 not in numbers and not _counts_up([each[1] for each in found]):
            return lines
    return _in_order(numbers, names)


def _from_data(data: Any) -> list[str]:
    """A list, a table from index to label or back, or a Hugging Face config."""
    if isinstance(data, Mapping):
        inner = [data[key] for key in ("id2label", "labels", "names", "classes") if key in data]
        if inner and isinstance(inner[0], Mapping | list):
            data = inner[0]
    if not isinstance(data, Mapping):
        if isinstance(data, str) or not hasattr(data, "__len__"):
            raise _Unclear("it is neither a list of labels nor a table of them.")
        return [_name(each) for each in data]
    if all(type(index) is int for index in data.values()):
        return _in_order(list(data.values()), list(map(_name, data)))
    if all(NUMBER.fullmatch(str(index)) for index in data):
        return _in_order([int(float(index)) for index in data], list(map(_name, data.values())))
    raise _Unclear("its table has no indices.")


def _name(value: Any) -> str:
    if isinstance(value, list) and len(value) == 2 and WORDNET.fullmatch(str(value[0])):  # as Keras has them
        return f"{value[0]} {value[1]}"
    if value is None or isinstance(value, Mapping | list | tuple):
        raise _Unclear(f"{str(value)[:60]} is not a label.")
    return str(value).strip()


def _parsed(text: str) -> Any:
    """JSON, or what Python prints for a list or a dict."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise _Unclear(f"it is not valid JSON ({error}).") from None


def _in_order(indices: list[int], names: list[str]) -> list[str]:
    first = int(0 not in indices)
    if lacking := set(range(first, first + len(indices))) - set(indices):
        raise _Unclear(f"its indices skip or repeat: there is no {min(lacking)}.")
    return [name for _, name in sorted(zip(indices, names, strict=True))]


def _counts_up(cells: list[str]) -> bool:
    numbers = sorted(int(float(cell)) for cell in cells)
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _is_header(row: list[str]) -> bool:
    if row == ["", "0"]:  # pandas' own
        return True
    if any(map(NUMBER.fullmatch, row)):
        return False
    known = [bool(NAME_HEADING.fullmatch(cell) or (cell and INDEX_HEADING.fullmatch(cell))) for cell in row]
    return any(known) and (len(row) > 1 or bool(NAME_HEADING.fullmatch(row[0])))


def _without_empty_columns(table: Table) -> Table:
    used = sorted({at for row in table for at, cell in enumerate(row) if cell})
    return [[row[at] for at in used[: bisect_left(used, len(row))]] or [""] for row in table]


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"""(["'])(.*)\1,?""", text)
    return found[2].replace('""', '"') if found else text
