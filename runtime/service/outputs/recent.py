"""What the live view remembers: the last events with their pictures, and the load of the last minutes."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ....core.files import digest_of
from ....devices.pixels import as_jpeg
from ...result import Result
from ..events import Snapshot

EVENTS, SIDE = 48, 640
SECONDS = 300


class RecentEvent(NamedTuple):
    camera: str
    region: str | None
    label: str
    time: float  # Unix time
    jpeg: bytes
    model: str | None  # of a track


@dataclass
class Second:
    time: int  # of the monotonic clock
    gear: str
    load: float = 0  # the share that was spent on answers


class Recent:
    """The server's thread reads it too, so `events` is replaced and never changed."""

    def __init__(self) -> None:
        self.events: dict[str, RecentEvent] = {}  # by id, the oldest first
        self._seconds: deque[Second] = deque(maxlen=SECONDS)
        self._since = 0.0  # events that began earlier are forgotten, whatever better pictures they get

    def see_event(self, snapshot: Snapshot) -> None:
        start, began = snapshot.start, snapshot.began.timestamp()
        key = digest_of(start, began)[:16]
        if began > self._since or time.time() < self._since:  # or the clock was set back
            jpeg = as_jpeg(snapshot.picture, SIDE, 95)
            event = RecentEvent(start.source, start.region, start.label, began, jpeg, snapshot.model)
            events = [*(self.events | {key: event}).items()]
            self.events = dict(events[-EVENTS:])
            self._since = events[0][1].time if len(events) > EVENTS else self._since

    def keep_only(self, cameras: Collection[str]) -> None:
        self.events = {key: event for key, event in self.events.items() if event.camera in cameras}

    def forget_events(self) -> None:
        self.events, self._since = {}, time.time()

    def see_result(self, result: Result) -> None:
        now = int(time.monotonic())
        if not self._seconds or self._seconds[-1].time != now:
            self._seconds.append(Second(now, result.gear))
        self._seconds[-1].gear = result.gear
        self._seconds[-1].load += result.latency_ms / 1000

    def listed_events(self) -> list[dict[str, object]]:
        return [
            {"id": key, "camera": camera, "region": region, "label": label, "time": began, "model": model}
            for key, (camera, region, label, began, _, model) in reversed(self.events.items())
        ]

    def history(self) -> list[dict[str, object]]:
        now = int(time.monotonic())
        return [
            {"ago_s": now - each.time, "gear": each.gear, "load": round(min(each.load, 1), 3)}
            for each in self._seconds.copy()
            if 0 < now - each.time <= SECONDS
        ]
