"""The events that `run` would give, beside the truth's. A true event is a region's stretch of one label."""

import statistics
from dataclasses import dataclass
from typing import TypedDict

from ...runtime.messages import CropResult
from ...runtime.service.events import Event, Rules, Tracker


class EventFigures(TypedDict):
    true: int
    missed: int
    false: int
    delay_s: float | None  # on average, of those that were found
    delay_frames: float | None


@dataclass
class _Stretch:
    label: str
    frame: int
    time: float
    found: bool = False


class EventTally:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._trackers: dict[str | None, Tracker] = {}
        self._stretches: dict[str | None, list[_Stretch]] = {}  # the last two
        self._true = self._false = 0
        self._delays: list[tuple[float, int]] = []

    def add(self, crop: CropResult, truth: str | None) -> bool:
        """Returns whether the truth has just changed."""
        region, frame = crop.result.region, crop.frame
        tracker = self._trackers.setdefault(region, Tracker(self._rules, crop.camera, region))
        starts = [each for each in tracker.see(crop) if isinstance(each, Event) and each.event == "start"]
        if truth is None:
            return False
        stretches = self._stretches.setdefault(region, [])
        changed = bool(stretches) and stretches[-1].label != truth
        if changed or not stretches:
            stretches[:] = [*stretches[-1:], _Stretch(truth, frame.number, frame.scene_time)]
            self._true += 1
        now = stretches[-1]
        for start in starts:  # one that the debounce held up may belong to the stretch before
            is_late = start.label == stretches[0].label and start.frame < now.frame
            self._false += start.label != truth and not is_late
        if not now.found and tracker.started and tracker.started.label == truth:
            now.found = True
            self._delays.append((frame.scene_time - now.time, frame.number - now.frame))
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
