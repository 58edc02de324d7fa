"""What the live view remembers: the last events with their pictures, and the load of the last minutes."""

import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from ...devices.vision import as_jpeg
from ...runtime.events.event import Event, Snapshot
from ...runtime.types import FrameResult
from ..sinks.contract import Sink
from ..state import SiteState

EVENTS = 48
SIDE = 640
SECONDS = 300


class RecentEvent(NamedTuple):
    start: Event
    time: float  # Unix time
    jpeg: bytes
    heat_map: bytes | None  # of a part that was rejected


@dataclass
class Second:
    time: int  # of the monotonic clock
    gear: str = ""
    load: float = 0  # the share that was spent on answers


class Recent(Sink):
    """The server's thread reads it too, so `events` is replaced and never changed."""

    name = "http"
    wants = (FrameResult, Snapshot)

    def __init__(self, state: SiteState) -> None:
        self._state = state
        self.events: dict[str, RecentEvent] = {}  # by id, the oldest first
        self._seconds: deque[Second] = deque(maxlen=SECONDS)
        self._since = 0.0  # events that began earlier are forgotten, whatever better pictures they get

    def send(self, item: FrameResult | Snapshot) -> None:
        if isinstance(item, Snapshot):
            self._on_snapshot(item)
        elif item.results or item.detector_ms:
            now = int(time.monotonic())
            if not self._seconds or self._seconds[-1].time != now:
                self._seconds.append(Second(now))
            self._seconds[-1].gear = self._state.cameras[item.camera].gear or ""
            self._seconds[-1].load += item.busy_ms / 1000

    def listed_events(self) -> list[dict[str, object]]:
        return [
            {
                "id": key,
                "camera": e.source,
                "region": e.region,
                "zone": e.zone,
                "line": e.line,
                "direction": e.direction,
                "label": e.label,
                "rule": e.rule,
                "time": e.moment,
                "model": e.model,
                "spot": e.spot,
            }
            for key, (e, *_) in reversed(self.events.items())
            if e.source in self._state.cameras or not self._state.are_all_known
        ]

    def history(self) -> list[dict[str, object]]:
        now = int(time.monotonic())
        return [
            {"ago_s": now - each.time, "gear": each.gear, "load": round(min(each.load, 1), 3)}
            for each in self._seconds.copy()
            if 0 < now - each.time <= SECONDS
        ]

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        start, began, picture, heat = snapshot
        if began > self._since or time.time() < self._since:  # or the clock was set back
            heat_map = heat and as_jpeg(snapshot.for_people(), SIDE)
            event = RecentEvent(start, began, as_jpeg(picture, SIDE, 95), heat_map)
            events = [*(self.events | {start.id: event}).items()]
            self.events = dict(events[-EVENTS:])
            self._since = events[0][1].time if len(events) > EVENTS else self._since
