"""The entry point: logs to stderr, one message for a user's mistake, and a clean end on a signal."""

import logging
import sys
import warnings
from typing import Annotated

import typer

from ..core import VERSION, FailedGate, GearshiftError, log
from . import device, teaching, workstation
from .logs import Stderr, in_words
from .signals import unwind_on_sigterm

FAILED_GATE = 3  # the exit status; a mistake's is 1

app = typer.Typer(
    help="Export an image classifier as many gears, and run the best one that fits.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"gearshift {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


for name, command in (teaching.COMMANDS | workstation.COMMANDS | device.COMMANDS).items():
    app.command(name)(command)


def main() -> None:
    unwind_on_sigterm()
    log.handlers = [Stderr()]
    log.propagate = False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # its own size limit, and damaged metadata
    try:
        app()
    except FailedGate as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(FAILED_GATE)
    except (GearshiftError, OSError) as error:
        sys.exit(f"error: {in_words(error)}")
