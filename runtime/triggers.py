"""Other programs' requests for a verdict on what a camera sees now."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from ..core import GearshiftError

MOST_WAITING = 256
MAX_NAME = 200


@dataclass(frozen=True)
class Trigger:
    camera: str
    region: str | None
    part: str | None  # the sender's own name for it, such as a serial number
    asked: float = field(default_factory=time.monotonic)
    answer: Future[Any] = field(default_factory=Future)  # its verdict's event


class Triggers:
    """For any thread."""

    def __init__(self) -> None:
        self._waiting: list[Trigger] = []
        self._lock = threading.Lock()

    def put(self, trigger: Trigger) -> None:
        if len(trigger.part or "") > MAX_NAME:
            raise GearshiftError(f"A part's name has at most {MAX_NAME} characters.")
        with self._lock:
            if len(self._waiting) >= MOST_WAITING:
                raise GearshiftError(f"{MOST_WAITING} triggers are waiting already. Send fewer.")
            self._waiting.append(trigger)

    def take(self, is_due: Callable[[Trigger], bool]) -> list[Trigger]:
        with self._lock:
            due = [*filter(is_due, self._waiting)]
            self._waiting = [each for each in self._waiting if each not in due]
        return due
