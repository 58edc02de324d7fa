"""One change to a TOML text. tomlkit does most of it, and this makes good where it would lose or garble."""

import difflib
import re
from collections.abc import MutableMapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import InlineTable
from tomlkit.items import Table as HeadedTable

from ..core import GearshiftError

Table = MutableMapping[str, Any]
GARBLED = "That change cannot be made to site.toml as it is written. Make it in an editor."


class Edit:
    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._before = text.replace("\r\n", "\n")
        self.document = tomlkit.parse(self._before)
        self._ending = ""
        self._renamed = None

    def add_table(self, group: str, name: str, values: dict[str, Any]) -> None:
        if isinstance(inside := self.document.get(group), InlineTable):
            inside[name] = inline(values)
        else:  # tomlkit would put it among dotted keys, which would then belong to it
            self._ending += "\n" + tomlkit.dumps({group: {name: values}})

    def rename(self, path: list[str], old: str, new: str) -> None:
        """Renames a key without moving it, which tomlkit cannot do."""
        self._renamed = path, old, new

    def result(self) -> str:
        text = _with_comments_of(self._before, tomlkit.dumps(self.document).rstrip("\n") + "\n")
        if not _parses_to(text, self.document.unwrap()):
            raise GearshiftError(GARBLED)
        text = _renamed(text, *self._renamed) if self._renamed else text
        return (text + self._ending).replace("\n", self._newline)


def inline(values: dict[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def table_within(parent: Table) -> Table:
    """An empty table, of a kind that `parent` can hold."""
    has_heading = isinstance(parent, HeadedTable) and not parent.is_super_table() and parent.display_name
    return tomlkit.table() if has_heading else inline({})


def _with_comments_of(before: str, after: str) -> str:
    """To tomlkit, the comment above a heading ends the table before it, and goes or stays with that."""
    old = before.splitlines(keepends=True)
    new = after.splitlines(keepends=True)
    lines = []
    for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        above = len(lines)
        if kind == "insert" and "".join(old[start : start + 1]).startswith("["):
            while above and lines[above - 1].strip()[:1] in ("", "#"):
                above -= 1
        lines[above:above] = new[first:last]
        lines += [line for line in old[start:end] if line.lstrip().startswith("#") and line not in new]
    return "".join(lines)


def _renamed(text: str, path: list[str], old: str, new: str) -> str:
    """The key is wherever a new spelling makes that table hold the new name."""
    wanted = msgspec.toml.decode(text)
    table = reduce(getitem, path, wanted)
    table[new] = table.pop(old)
    spellings = "|".join(map(re.escape, (tomlkit.key(old).as_string(), f'"{old}"', f"'{old}'")))

    def respelt(found: re.Match[str]) -> str:
        key = tomlkit.key(new).as_string()
        with suppress(msgspec.DecodeError, KeyError):
            tried = msgspec.toml.decode(text[: found.start()] + key + text[found.end() :])
            return key if new in reduce(getitem, path, tried) else found[0]
        return found[0]

    renamed = re.sub(rf"(?<![\w-])({spellings})(?=\s*[=.\]])", respelt, text)
    if not _parses_to(renamed, wanted):
        raise GearshiftError(GARBLED)
    return renamed


def _parses_to(text: str, wanted: dict[str, Any]) -> bool:
    """Whether `text` parses to `wanted`. Empty groups are ignored, as tomlkit does not write them."""
    with suppress(msgspec.DecodeError):
        tables = msgspec.toml.decode(text), wanted
        found, wanted = ({key: value for key, value in each.items() if value != {}} for each in tables)
        return found == wanted
    return False
