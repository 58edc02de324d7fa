"""Arguments that several commands share, and how their text is read."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Context, Option

from ..core import GearshiftError
from ..core.options import declared
from ..runtime.options import ClassifierOptions

HELP = {option.name: option.help for option in declared(ClassifierOptions)}

Bundle = Annotated[Path, Argument(help="A folder made by `export`.")]
Backend = Annotated[str, Option(help=HELP["backend"])]
Cache = Annotated[Path | None, Option(help=HELP["cache"])]
Root = Annotated[Path, Option(help=HELP["root"])]
Region = Annotated[list[str] | None, Option(help="NAME=X,Y,W,H in pixels or fractions; repeatable.")]
Line = Annotated[
    list[str] | None,
    Option(help="NAME=X1,Y1,X2,Y2: count crossings. From left to right, `in` is down; repeatable."),
]
Zone = Annotated[list[str] | None, Option(help="NAME=X1,Y1,X2,Y2,X3,Y3,...: count stays; repeatable.")]
Detect = Annotated[str | None, Option(help=HELP["detect"])]
DetectLabels = Annotated[str | None, Option(help=HELP["detect_labels"])]
Views = Annotated[int | None, Option(help=HELP["views"])]
Augment = Annotated[str | None, Option(help=HELP["augment"])]
Replace = Annotated[
    bool, Option("--replace", help="Even if --out is a bundle that was taught other classes.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

T = TypeVar("T")


def given(context: Context, **parsed: object) -> dict[str, Any]:
    """A command's arguments, which have the names of its function's. `parsed` ones replace their text."""
    return {name: value for name, value in context.params.items() if name != "as_json"} | parsed


def show(report: T, as_json: bool, print_table: Callable[[T], None]) -> None:
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_table(report)


def numbers(flag: str, text: str | None, kind: Callable[[str], T] = float) -> list[T] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError as error:
        raise GearshiftError(f"{flag} takes numbers separated by commas, not '{text}'.") from error


def named_regions(texts: list[str], file: object) -> dict[str, list[float]]:
    if file:
        raise GearshiftError("--region and --regions both give the regions. Put them all in the file.")
    return named_numbers("--region", "X,Y,W,H", texts)


def named_shapes(line: list[str] | None, zone: list[str] | None) -> dict[str, Any]:
    """As the keywords `lines` and `zones`."""
    lines = named_numbers("--line", "X1,Y1,X2,Y2", line or [])
    zones = named_numbers("--zone", "X1,Y1,X2,Y2,X3,Y3,...", zone or [])
    return {key: found for key, found in (("lines", lines), ("zones", zones)) if found}


def named_numbers(flag: str, form: str, texts: list[str]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        if not name.strip() or name.strip() in found:
            raise GearshiftError(f"Each {flag} is NAME={form} with a name of its own, not '{text}'.")
        found[name.strip()] = numbers(flag, listed) or []
    return found
