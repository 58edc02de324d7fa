"""The log, and progress of long loops: a bar on a terminal, an occasional log line elsewhere."""

import logging
import sys
import time
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import TypeVar

log = logging.getLogger("gearshift")

LOG_EVERY_S = 15
T = TypeVar("T")


def track(items: Collection[T], task: str) -> Iterator[T]:
    """Yield `items`, showing how many are done and the time left."""
    if sys.stderr.isatty():
        from rich import console, markup, progress

        yield from progress.track(
            items, markup.escape(task), console=console.Console(stderr=True), transient=True
        )
        return
    start = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - logged >= LOG_EVERY_S and done < len(items):
            left = timedelta(seconds=round((now - start) / done * (len(items) - done)))
            log.info("%s: %d of %d, %s left", task, done, len(items), left)
            logged = now
