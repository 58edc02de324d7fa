"""A name that a service keeps through restarts, and that no other on its broker has."""

import re
import socket
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path

import filelock

from ..core import Cache, StrPath, Url, digest_of
from .config import Config

_held: list[filelock.BaseFileLock] = []


def service_name(config: Config, sources: Sequence[StrPath | int], origin: Path) -> str:
    """From its machine, its config file or else its bundle, and the sources on its command line."""
    start = ascii([socket.gethostname(), *how_started(sources, origin)])
    return _first_free(start, Cache(config.cache).folder / "services")


def how_started(sources: Sequence[StrPath | int], origin: Path) -> list[object]:
    return [origin.absolute(), *map(_without_login, map(str, sources))]


def _without_login(source: str) -> str:
    """So that a new password does not make it another service."""
    if not re.match(r"\w+://", source):
        return source
    url = Url.parse(source)
    return url.origin + url.path.partition("?")[0]


@cache
def _first_free(start: str, locks: Path) -> str:
    """Services that were started alike, and run at the same time, are told apart by a lock each."""
    names = (digest_of(start, place)[:12] for place in count())
    return next(name for name in names if _take(locks / name))


def _take(path: Path) -> bool:
    try:
        (lock := filelock.FileLock(path, timeout=0, thread_local=False)).acquire()
        _held.append(lock)
    except OSError as error:  # a read-only cache cannot tell
        return not isinstance(error, filelock.Timeout)
    return True
