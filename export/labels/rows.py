"""Labels in lines of text: in a table, after their indices, before them, or alone."""

import re

from .data import Unclear, in_order
from .tables import MOST_TITLE_ROWS, NAME_HEADING, from_table, tables_in

INDEX_FIRST = re.compile(r"([0-9]{1,9})(\s*[:=]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
INDEX_LAST = re.compile(r"(.*[^\s:=])[\s:=]+([0-9]{1,9})")


def from_rows(text: str, classes: int) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip(' \t\xa0,;"') and not line.startswith("# ")]
    lines = lines[bool(lines) and lines[0].startswith("sep=") :]
    for table, delimiter in tables_in(lines):
        if all(len(row) == 1 for row in table):
            return _from_lines([cell for [cell] in table], classes)
        if names := from_table(table, delimiter, classes):
            return names
    return _from_lines([_unquoted(line.strip()) for line in lines], classes)


def _from_lines(lines: list[str], classes: int) -> list[str]:
    lines = _without_titles(lines, classes)
    return _index_first(lines) or _index_last(lines) or lines


def _without_titles(lines: list[str], classes: int) -> list[str]:
    if lines and NAME_HEADING.fullmatch(lines[0]):
        if len(lines) == classes:
            raise Unclear(f"'{lines[0]}' may be a heading, and then a label is missing.")
        lines = lines[1:]
    titles = len(lines) - classes
    numbered = [bool(INDEX_FIRST.fullmatch(line)) for line in lines]
    has_titles = titles <= MOST_TITLE_ROWS and numbered == [False] * titles + [True] * classes
    return lines[titles:] if has_titles else lines


def _index_first(lines: list[str]) -> list[str] | None:
    found = list(filter(None, map(INDEX_FIRST.fullmatch, lines)))
    indices = [int(each[1]) for each in found]
    names = [_unquoted(each[3]) for each in found]
    if len(found) < len(lines):
        if len(found) > len(lines) / 2 and 0 in indices:
            raise Unclear("some lines have an index and some have none.")
        return None
    # '30 mph' and '2 stars' are labels, and '0 cat' an index and a label.
    is_unit = len({name.casefold().removesuffix("s") for name in names}) <= 1
    counts = 0 in indices or indices == list(range(1, len(lines) + 1))
    are_labels = all(each[2].isspace() for each in found) and (is_unit or not counts)
    return None if are_labels else in_order(indices, names)


def _index_last(lines: list[str]) -> list[str] | None:
    matches = (INDEX_LAST.fullmatch(line) for line in lines if not INDEX_FIRST.fullmatch(line))
    found = list(filter(None, matches))
    indices = [int(each[2]) for each in found]
    names = [_unquoted(each[1]) for each in found]
    return in_order(indices, names) if len({*names}) == len(lines) and 0 in indices else None


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"""(["'])(.*)\1,?""", text)
    return found[2].replace('""', '"') if found else text
