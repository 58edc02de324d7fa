"""The events that `run` would give, beside the truth's. A true event is a region's stretch of one label."""

import statistics
import time
from dataclasses import dataclass, replace
from typing import TypedDict

from ...runtime.events.event import Event, EventSettings
from ...runtime.events.machine import EventMachine
from ...runtime.types import Crop, FrameResult, Result


class EventFigures(TypedDict):
    true: int
    missed: int
    false: int
    delay_s: float | None  # on average, of those that were found
    delay_frames: float | None


@dataclass
class _Stretch:
    frame: int
    time: float
    found: bool = False


class EventTally:
    def __init__(self, settings: EventSettings) -> None:
        self._machine = EventMachine(settings, time.monotonic, time.time)
        self._stretches: dict[str | None, dict[str, _Stretch]] = {}  # those that go on, by region and label
        self._before: dict[str | None, tuple[frozenset[str], int]] = {}  # the last labels, and their end
        self._true = 0
        self._false = 0
        self._delays: list[tuple[float, int]] = []

    def add(self, crop: Crop, result: Result, truth: frozenset[str] | None) -> bool:
        """Returns whether the truth has just changed."""
        region = result.region
        frame = replace(crop.frame, view_change=result.view_change)
        records = self._machine.see(FrameResult(region or "", frame, [crop], [result], []))
        starts = [each for each in records if isinstance(each, Event) and each.event == "start"]
        if truth is None:
            return False
        earlier = self._stretches.get(region, {})
        changed = region in self._stretches and earlier.keys() != truth
        if changed:
            self._before[region] = frozenset(earlier), frame.number
        now = {label: earlier.get(label) or _Stretch(frame.number, frame.scene_time) for label in truth}
        self._stretches[region] = now
        self._true += len(truth - earlier.keys())
        before, until = self._before.get(region, ((), 0))
        for start in starts:  # one that the debounce held up may belong to the stretch before
            self._false += start.label not in truth and not (start.label in before and start.frame < until)
        for event in self._machine.open_events(region or ""):
            stretch = now.get(event.label)
            if stretch and not stretch.found:
                stretch.found = True
                self._delays.append((frame.scene_time - stretch.time, frame.number - stretch.frame))
        return changed

    def figures(self) -> EventFigures:
        seconds, frames = (
            map(statistics.fmean, zip(*self._delays, strict=True)) if self._delays else (None, None)
        )
        return {
            "true": self._true,
            "missed": self._true - len(self._delays),
            "false": self._false,
            "delay_s": seconds,
            "delay_frames": frames,
        }
