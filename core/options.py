"""Options that are declared once, as a struct's fields, and then serve as flags, keys and keywords."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_args

from msgspec import Meta, Struct, structs

F = TypeVar("F", bound=Callable[..., Any])


def about(text: str, path: bool = False, sink: str | None = None) -> Meta:
    """In a config file, a `path` is relative to the file. `sink` names the sink that the option sets up."""
    return Meta(description=text, extra={"path": path, "sink": sink})


class Declared(NamedTuple):
    name: str
    kind: Any
    default: Any
    help: str
    is_path: bool
    sink: str | None


def declared(options: type[Struct]) -> list[Declared]:
    return [
        Declared(field.name, kind, field.default, meta.description, meta.extra["path"], meta.extra["sink"])
        for field in structs.fields(options)
        for kind, meta in [get_args(field.type)]
    ]


def with_parameters(parameters: list[inspect.Parameter]) -> Callable[[F], F]:
    """Show these in place of a function's `**options`, to help() and to the command line."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=own + parameters)  # pyright: ignore
        return function

    return decorate


def keywords(options: type[Struct]) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in declared(options)
    ]
