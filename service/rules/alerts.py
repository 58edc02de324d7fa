"""Alerts: the events of rules. Each starts once and ends once, and only evidence ends it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from ...core import digest_of
from ...runtime.events.event import Event, Snapshot
from ...runtime.events.machine import EventMachine, News
from ...runtime.types import Place
from ..camera_state import CameraState
from .rule import Rule, Subject
from .timer import RuleTimer, steps_between

Held = Mapping[Subject, Collection[str]]


class AlertKey(NamedTuple):
    rule: str
    camera: str
    subject: Subject

    @classmethod
    def of(cls, start: Event) -> "AlertKey":
        return cls(start.rule or "", start.source, _subject_of(start))


class Alerts:
    def __init__(self, events: EventMachine) -> None:
        self.active: Mapping[AlertKey, Event] = {}  # their starts; replaced, never changed
        self._events = events
        self._timers: Mapping[str, Sequence[RuleTimer]] = {}  # by camera
        self._outdated: list[AlertKey] = []

    def rules(self, camera: str) -> list[Rule]:
        return [timer.rule for timer in self._timers.get(camera, ())]

    def starts(self, camera: str) -> list[Event]:
        return [start for start in self.active.values() if start.source == camera]

    def restore(self, starts: Iterable[Event]) -> None:
        """Before `set_up`: those that were active when the service last ran."""
        self.active = {AlertKey.of(start): start for start in starts}

    def set_up(self, rules: Sequence[Rule]) -> None:
        """An alert goes on under a rule of the same name, if that is still about the same thing."""
        earlier = {timer.rule: timer for timers in self._timers.values() for timer in timers}
        timers = {(rule.name, rule.camera): earlier.get(rule) or RuleTimer(rule) for rule in rules}
        self._outdated = []
        for key, start in self.active.items():
            timer = timers.get(key[:2])
            if timer and _is_about(timer.rule, start):
                timer.active.add(key.subject)
            else:
                self._outdated.append(key)
        by_camera = defaultdict[str, list[RuleTimer]](list)
        for timer in timers.values():
            by_camera[timer.rule.camera].append(timer)
        self._timers = dict(by_camera)

    def end_outdated(self) -> list[News]:
        ended = [self._end(key, time.time(), None) for key in self._outdated]
        self._outdated = []
        return [*ended]

    def see(self, camera: CameraState, moment: float) -> list[News]:
        """What follows from its open events or, while it gives no answer, from the passing of time."""
        timers = self._timers.get(camera.name)
        if not timers:
            return []
        since = camera.coverage.since
        if since is None:
            return [*self._judge(camera, timers, moment, None)]
        for timer in timers if since == moment else ():
            timer.interrupt()
        held = defaultdict[Subject, list[str]](list)
        for event in self._events.open_events(camera.name):
            held[_subject_of(event)].append(event.label)
        return [*self._judge(camera, timers, moment, held, camera.is_settled(self._events.settings))]

    def pass_gap(self, camera: CameraState, start: float, end: float) -> list[News]:
        """In a recording, where time without frames passes at once."""
        timers = [timer for timer in self._timers.get(camera.name, ()) if timer.follows_the_clock]
        moments = steps_between(start, end) if timers else ()
        return [each for moment in moments for each in self._judge(camera, timers, moment, None)]

    def end_all(self, camera: CameraState) -> list[News]:
        """Its recording has ended."""
        for timer in self._timers.get(camera.name, ()):
            timer.active.clear()
        moment = camera.coverage.last or time.time()
        return [self._end(AlertKey.of(start), moment, camera) for start in self.starts(camera.name)]

    def _judge(
        self,
        camera: CameraState,
        timers: Sequence[RuleTimer],
        moment: float,
        held: Held | None,
        is_settled: bool = True,
    ) -> Iterator[News]:
        for timer in timers:
            rule = timer.rule
            verdicts = rule.verdicts(held, is_settled)
            if held is None:  # a track's alert outlasts an outage too
                verdicts = {**dict.fromkeys(timer.active), **verdicts}
            for subject, starts in timer.see(moment, verdicts, camera.coverage.patience_s):
                key = AlertKey(rule.name, camera.name, subject)
                if starts:
                    yield from self._start(key, rule, moment, camera, held)
                else:
                    yield self._end(key, moment, camera)

    def _start(
        self, key: AlertKey, rule: Rule, moment: float, camera: CameraState, held: Held | None
    ) -> Iterator[News]:
        shown = [each for each in self._events.open_events(camera.name) if each.label == rule.label]
        own = next((each for each in shown if _subject_of(each) == key.subject), None)
        cause = None if rule.is_about_camera else own
        model = camera.config.model_of(rule.parts[0]) if rule.parts else next(iter(camera.models))
        bundle = self._events.settings.bundles[model]
        start = Event(
            event="start",
            id=digest_of(ascii((key, moment)))[:16],
            rule=rule.name,
            source=camera.name,
            region=cause and cause.region,
            track=cause and cause.track,
            label=rule.label,
            score=cause.score if cause else 1.0,
            count=rule.count(held or {}) if rule.counts else None,
            box=cause and cause.box,
            model=model or bundle.short_name,
            version=bundle.version,
            **_when(moment, camera),
        )
        self.active = {**self.active, key: start}
        yield start
        if last := camera.last:
            crops = (*last.crops, *last.skipped) if cause else ()
            own_crops = (crop.picture.copy() for crop in crops if _subject_of(crop.place) == key.subject)
            yield Snapshot(start, time.time(), next(own_crops, last.frame.picture))

    def _end(self, key: AlertKey, moment: float, camera: CameraState | None) -> Event:
        start = self.active[key]
        self.active = {other: each for other, each in self.active.items() if other != key}
        duration_s = round(max(moment - start.moment, 0), 3)
        return structs.replace(start, event="end", duration_s=duration_s, **_when(moment, camera))


def _subject_of(where: Event | Place) -> Subject:
    return where.region if where.track is None else where.track


def _is_about(rule: Rule, start: Event) -> bool:
    if rule.label != start.label or bool(rule.counts) != (start.count is not None):
        return False
    return rule.is_about_camera or rule.parts is None or start.region in rule.parts


def _when(moment: float, camera: CameraState | None) -> dict[str, Any]:
    """In the terms of the camera's other events."""
    frame = camera.last.frame if camera and camera.last else None
    if frame and frame.epoch:
        return {"frame": frame.number, "time": round(moment - frame.epoch, 3), "unix_time": round(moment, 3)}
    return {"frame": frame.number if frame else 0, "time": moment, "unix_time": None}
