"""Alerts: the events of rules. Each starts once and ends once, and only evidence ends it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from ...core import digest_of
from ...runtime.events.event import Event, Snapshot
from ...runtime.events.machine import AWAY_S, EventMachine, News
from ..camera_state import CameraState
from ..local_time import DAY_S
from .rule import OFFLINE, Rule, Subject
from .timer import RuleTimer, steps_between

TRACKER_S = 60.0

Held = Mapping[Subject, Collection[str]]


class AlertKey(NamedTuple):
    rule: str
    camera: str
    subject: Subject

    @classmethod
    def of(cls, start: Event) -> "AlertKey":
        return cls(start.rule or "", start.source, _subject_of(start))


class _Sight(NamedTuple):
    """The labels that a rule looks at, by region or track."""

    held: Held  # those that have events
    shown: Held  # less those that only linger
    is_settled: bool


class Alerts:
    def __init__(self, events: EventMachine) -> None:
        self.active: Mapping[AlertKey, Event] = {}  # their starts; replaced, never changed
        self._events = events
        self._timers: Mapping[str, Sequence[RuleTimer]] = {}  # by camera
        self._outdated: list[AlertKey] = []
        self._restored = set[AlertKey]()  # and not yet confirmed
        self._passed: dict[str, float] = {}  # by camera: how far into a recording's gap

    @property
    def cameras(self) -> Collection[str]:
        """Those that have rules."""
        return self._timers.keys()

    def rules(self, camera: str) -> list[Rule]:
        return [timer.rule for timer in self._timers.get(camera, ())]

    def starts(self, camera: str) -> list[Event]:
        return [start for start in self.active.values() if start.source == camera]

    def restore(self, starts: Iterable[Event]) -> None:
        """Before `set_up`: those that were active when the service last ran."""
        self.active = {AlertKey.of(start): start for start in starts}
        self._restored = {*self.active}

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

    def see(self, camera: CameraState, moment: float, news: Sequence[News] = ()) -> list[News]:
        """What follows from its open events and the `news` or, while it gives no answer, from time alone."""
        timers = self._timers.get(camera.name, ())
        since = camera.coverage.since
        for timer in timers:
            has_jumped = since is None and abs(moment - (timer.last or moment)) > AWAY_S  # the clock was set
            if since == moment or has_jumped:
                timer.interrupt()
        for event in (each for each in news if isinstance(each, Event) and each.event != "end"):
            for timer in timers:
                if timer.rule.window_s and _counts_towards(timer.rule, event):
                    timer.note(moment)
        return [*self._judge(camera, timers, moment, is_answering=since is not None)]

    def pass_gap(self, camera: CameraState, start: float, end: float) -> list[News]:
        """In a recording, where time without answers passes at once."""
        timers = [timer for timer in self._timers.get(camera.name, ()) if timer.follows_the_clock]
        start = max(start, self._passed.get(camera.name, start))
        self._passed[camera.name] = end
        moments = steps_between(start, end) if timers and start < end else ()
        return [each for moment in moments for each in self._judge(camera, timers, moment, False)]

    def end_all(self, camera: CameraState) -> list[News]:
        """Its recording has ended."""
        for timer in self._timers.get(camera.name, ()):
            timer.active.clear()
        moment = camera.coverage.last or time.time()
        return [self._end(AlertKey.of(start), moment, camera) for start in self.starts(camera.name)]

    def _sight(self, camera: CameraState, timer: RuleTimer, moment: float, starts: Sequence[Event]) -> _Sight:
        rule = timer.rule
        if rule.window_s:
            lately = timer.lately(moment)
            return _Sight(lately, lately, moment - (camera.coverage.since or moment) >= rule.window_s)
        held, shown = defaultdict[Subject, list[str]](list), defaultdict[Subject, list[str]](list)
        for event in (each for each in starts if each.zone == rule.zone):
            held[_subject_of(event)].append(rule.label_for(event.label))
            if camera.is_foreign or self._events.latest(event)[1]:
                shown[_subject_of(event)].append(rule.label_for(event.label))
        return _Sight(held, shown, camera.is_settled(self._events.settings))

    def _judge(
        self, camera: CameraState, timers: Sequence[RuleTimer], moment: float, is_answering: bool
    ) -> Iterator[News]:
        open_events = self._events.open_events(camera.name) if timers else []
        for timer in timers:
            rule = timer.rule
            sight = self._sight(camera, timer, moment, open_events) if is_answering else None
            verdicts = dict(rule.verdicts(sight.held, sight.is_settled) if sight else rule.verdicts(None))
            confirmed = rule.verdicts(sight.shown) if sight and sight.shown != sight.held else verdicts
            doubted = {subject for subject in verdicts if not confirmed.get(subject)}
            for subject in timer.active:
                key = AlertKey(rule.name, camera.name, subject)
                if verdicts.get(subject):
                    self._restored.discard(key)
                elif not sight or self._awaits_its_tracker(key, camera, moment):
                    verdicts[subject] = None
            for subject, starts in timer.see(moment, verdicts, camera.coverage.patience_s, doubted):
                key = AlertKey(rule.name, camera.name, subject)
                if starts:
                    yield from self._start(key, rule, moment, camera, sight.held if sight else {})
                else:
                    yield self._end(key, moment, camera)

    def _awaits_its_tracker(self, key: AlertKey, camera: CameraState, moment: float) -> bool:
        """After a restart, it takes a while to speak of an object that keeps still."""
        is_early = moment - (camera.coverage.since or moment) < TRACKER_S
        return camera.is_foreign and is_early and key in self._restored and self.active[key].label != OFFLINE

    def _start(
        self, key: AlertKey, rule: Rule, moment: float, camera: CameraState, held: Held
    ) -> Iterator[News]:
        shown = [each for each in self._events.open_events(camera.name) if _counts_towards(rule, each)]
        own = next((each for each in shown if _subject_of(each) == key.subject), None)
        cause = None if rule.is_about_camera else own
        part = rule.parts[0] if rule.parts else next(iter(camera.config.parts))
        model = next(iter(camera.models)) if camera.is_foreign else camera.config.labelled_by(part)
        name, version = self._events.settings.identity(model) or ("", "")
        # A recording's outage keeps its id under another `for`, so that trying that replaces it.
        seed = camera.coverage.last if rule.is_about_outage and not camera.is_live else moment
        start = Event(
            event="start",
            id=digest_of(ascii((key, seed, rule.is_about_outage and moment // DAY_S)))[:16],
            rule=rule.name,
            source=camera.name,
            region=cause and cause.region,
            zone=rule.zone,
            line=rule.line,
            direction=rule.direction,
            track=cause and cause.track,
            label=cause.label if cause else rule.label,
            score=cause.score if cause else 1.0,
            count=rule.count(held) if rule.counts else None,
            box=cause and cause.box,
            model=name,
            version=version,
            **_when(moment, camera),
        )
        self.active = {**self.active, key: start}
        yield start
        if cause:
            yield Snapshot(start, time.time(), self._events.latest(cause)[0].picture.copy())
        elif camera.last:
            yield Snapshot(start, time.time(), camera.last.frame.picture)

    def _end(self, key: AlertKey, moment: float, camera: CameraState | None) -> Event:
        start = self.active[key]
        self._restored.discard(key)
        self.active = {other: each for other, each in self.active.items() if other != key}
        duration_s = round(max(moment - start.moment, 0), 3)
        return structs.replace(start, event="end", duration_s=duration_s, **_when(moment, camera))


def _subject_of(where: Event) -> Subject:
    return where.region if where.track is None else where.track


def _counts_towards(rule: Rule, event: Event) -> bool:
    is_there = rule.looks_at(event.zone, event.line, event.direction) and (
        rule.parts is None or event.region in rule.parts
    )
    return is_there and rule.label_for(event.label) == rule.label


def _is_about(rule: Rule, start: Event) -> bool:
    if not rule.looks_at(start.zone, start.line, start.direction):
        return False
    if rule.label != rule.label_for(start.label) or bool(rule.counts) != (start.count is not None):
        return False
    return rule.is_about_camera or rule.parts is None or start.region in rule.parts


def _when(moment: float, camera: CameraState | None) -> dict[str, Any]:
    """In the terms of the camera's other events."""
    frame = camera.last.frame if camera and camera.last else None
    if frame and frame.epoch:
        return {"frame": frame.number, "time": round(moment - frame.epoch, 3), "unix_time": round(moment, 3)}
    return {"frame": frame.number if frame else 0, "time": moment, "unix_time": None}
