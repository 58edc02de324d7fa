"""What a camera has counted and judged: today if it is live, and else in its whole recording."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

from ..core import GearshiftError
from ..devices.camera_config import CameraConfig
from ..devices.sources import Stream
from ..runtime.events.event import Event, EventSettings
from .history.query import Query
from .history.reader import open_history
from .local_time import local

DIRECTIONS = ("in", "out")


@dataclass(frozen=True)
class Totals:
    """Other threads read it, so it is replaced and never changed."""

    day: date | None = None  # of a live camera
    tracks: int = 0  # that have ended
    # By line and direction or by zone and None, and then by label.
    counts: dict[tuple[str, str | None], Counter[str]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # of each zone's stays that have ended
    verdicts: Counter[str] = field(default_factory=Counter)  # by label

    def of(self, part: str, direction: str | None = None) -> Counter[str]:
        return self.counts.get((part, direction)) or Counter()

    def of_line(self, line: str) -> dict[str, int]:
        return {direction: self.of(line, direction).total() for direction in DIRECTIONS}

    def after(self, event: Event) -> "Totals":
        if event.event == "verdict":
            return replace(self, verdicts=self.verdicts + Counter([event.label]))
        if event.rule or not (part := event.line or event.zone):
            return self
        if event.event == "end":
            return replace(
                self, seconds=self.seconds | {part: self.seconds.get(part, 0) + (event.duration_s or 0)}
            )
        counted = self.of(part, event.direction) + Counter([event.label])
        return replace(self, counts=self.counts | {(part, event.direction): counted})


def today() -> date:
    return local(time.time()).date()


def totals_so_far(
    history: str | None, streams: Sequence[Stream], settings: EventSettings
) -> dict[str, Totals]:
    """Today's, by live camera, so that a restart does not start them from zero."""

    def counts(config: CameraConfig) -> bool:
        return bool(settings.inspected(config) or (config.tracking and any(config.tracking.shapes)))

    found = {stream.name: Totals(today()) for stream in streams if stream.live and counts(stream.config)}
    by_former_name = {name: found.get(each.name) for each in streams for name in each.config.formerly}
    with suppress(GearshiftError):  # the history's sink tells of it
        if history and found:
            with open_history(history) as opened:
                for row in Query(start="today", by="day").entries(opened):
                    totals = (by_former_name | found).get(row["camera"])
                    if totals and "share" in row:
                        totals.verdicts[row["label"]] += row["count"]
                    elif totals and row["count"] and ("line" in row or "zone" in row):
                        own = totals.counts.setdefault((row["region"], row.get("direction")), Counter())
                        own[row["label"]] += row["count"]
    return found
