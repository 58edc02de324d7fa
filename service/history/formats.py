"""A history's entries as text, a piece at a time, so that a year's take no more memory than a day's."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from ..local_time import Zone, local
from .reader import Entry

PIECE = 2000  # entries
# What a spreadsheet would run as a formula, or would turn into another number or a date.
NOT_KEPT_AS_TEXT = re.compile(r"\s*[-=+@].*|[\t\r].*|0\d+|\d{16,}|\d+(?:[-/.:,eE]\d+)+", re.S)
NO_ANSWER = "(no answer)"


def as_json(entries: Iterator[Entry]) -> Iterator[bytes]:
    yield b"["
    for at, piece in enumerate(_pieces(entries)):
        yield b",\n" * bool(at) + b",\n".join(map(msgspec.json.encode, piece))
    yield b"]\n"


def as_csv(entries: Iterator[Entry], columns: Sequence[str], zone: Zone) -> Iterator[bytes]:
    """Excel reads UTF-8 only after the mark that this starts with."""

    def cell(column: str, value: object) -> object:
        if column in ("start", "end", "period"):
            return _time(value, zone)
        return f"'{value}" if isinstance(value, str) and NOT_KEPT_AS_TEXT.fullmatch(value) else value

    yield f"{','.join(columns)}\r\n".encode("utf-8-sig")
    for piece in _pieces(entries):
        rows = ([cell(column, entry.get(column)) for column in columns] for entry in piece)
        csv.writer(text := io.StringIO()).writerows(rows)
        yield text.getvalue().encode()


def as_table(entries: Iterator[Entry], columns: Sequence[str], zone: Zone) -> Iterator[bytes]:
    """Columns that the first piece leaves empty are left out, and so are those meant for programs."""

    def cell(column: str, entry: Entry) -> str:
        value = entry.get(column)
        if value is None:
            return {"label": NO_ANSWER, "end": "(goes on)"}.get(column, "")
        if column in ("start", "end", "period"):
            return _time(value, zone)
        if column in ("seconds", "duration_s"):
            return _length(value)
        if column == "share":
            return f"{value:.1%}"
        return f"{value:.2f}" if column == "score" else re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", str(value))

    widths: dict[str, int] = {}
    for piece in _pieces(entries):
        rows = [{column: cell(column, entry) for column in columns} for entry in piece]
        if not widths:
            shown = [c for c in columns if c not in ("id", "version") and any(row[c] for row in rows)]
            rows.insert(
                0, {column: "time" if column in ("seconds", "duration_s") else column for column in shown}
            )
            widths = {column: max(len(row[column]) for row in rows) for column in shown}
        lines = ("  ".join(row[column].ljust(width) for column, width in widths.items()) for row in rows)
        yield "".join(f"{line.rstrip()}\n" for line in lines).encode()
    if not widths:
        yield b"Nothing was recorded for that.\n"


def _pieces(entries: Iterator[Entry]) -> Iterator[list[Entry]]:
    return iter(lambda: [*islice(entries, PIECE)], [])


def _time(value: object, zone: Zone) -> str:
    """Local, in the form that spreadsheets read."""
    if isinstance(value, float):
        return f"{local(value, zone):%Y-%m-%d %H:%M:%S}"
    return str(value or "")[:16].replace("T", " ")


def _length(seconds: float) -> str:
    minutes = round(seconds) // 60
    return f"{minutes // 60}:{minutes % 60:02}:{round(seconds) % 60:02}" if minutes else f"{seconds:.1f} s"
