"""Command-line flags, made from options that are declared elsewhere."""

from collections.abc import Container
from inspect import Parameter
from typing import Annotated, Any

from msgspec import Struct
from typer import Option

from ..core.options import Declared, declared

NO = "no_"
PLAIN = (bool, int, float, list[str])  # the rest is given as text


def flags_of(options: type[Struct], but: Container[str] = ()) -> list[Parameter]:
    """Each is None unless it is given, and has a hidden `--no-` twin."""
    flags = []
    for option in (each for each in declared(options) if each.name not in but):
        kind: Any = next((kind for kind in PLAIN if option.kind in (kind, kind | None)), str)
        metavar = "PATH" if option.is_path else None
        flags.append(_flag(option.name, kind, help=_help(option), metavar=metavar))
        flags.append(_flag(NO + option.name, bool, hidden=True))
    return flags


def split_flags(flags: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The options that were given, and those that were switched off."""
    given = {name: value for name, value in flags.items() if value is not None}
    without = [name.removeprefix(NO) for name in given if name.startswith(NO)]
    return {name: value for name, value in given.items() if not name.startswith(NO)}, without


def _flag(name: str, kind: Any, **settings: Any) -> Parameter:
    annotation = Annotated[kind | None, Option(f"--{name.replace('_', '-')}", **settings)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _help(option: Declared) -> str:
    has_default = option.default and isinstance(option.default, str | int | float)
    return f"{option.help} Default: {option.default}." if has_default else option.help
