"""Background work that outlives its own faults."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, repeat
from typing import TypeVar

from .errors import GearshiftError, first_line
from .progress import log

RESTART_S = 1.0
T = TypeVar("T")

restarts = Counter[str]()  # by name, for /health


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=persist, args=[name, work], name=f"gearshift {name}", daemon=True)
    thread.start()
    return thread


def persist(name: str, work: Callable[[], T]) -> T:
    """Call `work` until it returns."""
    said = None
    while True:
        try:
            return work()
        except Exception as error:
            restarts[name] += 1
            cause = str(GearshiftError(first_line(error)))  # which masks any password
            if cause != said:
                log.warning("The %s thread failed: %s. Starting it again.", name, cause)
            said = cause
            time.sleep(RESTART_S)


def back_off(first_s: float, longest_s: float) -> Iterator[float]:
    """The waits between tries, each twice the last."""
    return accumulate(repeat(2), lambda wait_s, factor: min(factor * wait_s, longest_s), initial=first_s)
