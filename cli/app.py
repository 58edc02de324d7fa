"""The entry point: logs to stderr, one message for a user's mistake, and a clean end on a signal."""

import logging
import signal
import sys

import typer

from ..core.errors import GearshiftError
from ..core.progress import log
from . import device, workstation

app = typer.Typer(
    help="Export an image classifier as many gears, and run the best one that fits.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in (workstation.COMMANDS | device.COMMANDS).items():
    app.command(name)(command)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar redirects stderr while it is shown.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def main() -> None:
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so nothing is left
    try:
        app()
    except GearshiftError as error:
        sys.exit(f"error: {error}")
    except OSError as error:  # a full disk, a missing folder, no permission
        sys.exit(f"error: {error.strerror}: {error.filename}" if error.filename else f"error: {error}")
