"""The device side: run a bundle's best gear within a budget."""

from collections.abc import Collection
from typing import Any

from ..core import GearshiftError, StrPath
from ..devices.view_store import accept_view
from .classifier import Classifier
from .tools.build import build
from .tools.doctor import doctor
from .tools.inspect import inspect
from .types import Result

__all__ = [
    "Classifier",
    "GearshiftError",
    "Result",
    "accept_view",
    "build",
    "doctor",
    "history",
    "inspect",
    "run",
]


def run(
    bundle: StrPath | None = None,
    *sources: StrPath | int,
    config: StrPath | None = None,
    without: Collection[str] = (),
    **options: Any,
) -> None:
    """Classify until the sources end, which cameras never do. On the main thread, SIGHUP reloads.

    The keywords are `gearshift run`'s flags, as a config file spells them. They override the file's.
    `without` names options to leave out of the file, as `--no-mqtt` and the like do.
    """
    from ..service.command import started  # only now, so that a Classifier's program stays light

    with started(bundle, sources, config, without, options) as service:
        service.serve()


def history(
    file: StrPath, *, start: object = None, end: object = None, **filters: Any
) -> list[dict[str, Any]]:
    """A history's events or, with `by`, its totals. `start` and `end` are --from and --to.

    The other keywords are `gearshift history`'s flags. A time may also be a date, a datetime or a number.
    """
    from ..service.history.query import Query
    from ..service.history.reader import open_history

    first, last = (None if each is None else str(each) for each in (start, end))
    with open_history(file) as opened:
        return list(Query(start=first, end=last, **filters).entries(opened))
