"""The life of every event: its start, its best pictures and its one end.

A decider says which labels hold in a place. The machine starts and ends events to match.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import structs

from ...core import digest_of
from ..types import CameraStatus, Crop, FrameResult, PlaceKey, Result, TrackEnd
from .debouncer import LabelDebouncer
from .event import Event, EventSettings, Sighting, Snapshot
from .voter import TrackVoter

AWAY_S = 20.0  # for which a camera's events outlast an outage; that covers five tries to connect
RETAKE_S = 5.0  # between better pictures of a region's event. A track's are rare, and go at once

Clock = Callable[[], float]
News = Event | Snapshot


class Decider(Protocol):
    @property
    def holding(self) -> Mapping[str, Sighting]:
        """The labels that hold, each with where it first showed."""
        ...

    @property
    def patience_s(self) -> float | None:
        """How long after its last answer it is to `settle`."""
        ...

    def see(self, result: Result, sighting: Sighting, settings: EventSettings) -> dict[str, float] | None:
        """Returns the scores of the labels that this answer shows, or None if it says nothing."""
        ...

    def settle(self) -> None:
        """No answer has come for a while."""
        ...


@dataclass
class _OpenEvent:
    start: Event
    began: float
    first: Sighting
    last: Sighting
    best: float = -math.inf
    unsent: Snapshot | None = None  # better than the last that went out
    sent: float = -math.inf

    def extend(self, score: float, sighting: Sighting, crop: Crop) -> None:
        self.last = sighting
        if score > self.best:
            # A box is a view of its frame, and would keep all of it in memory.
            picture = crop.picture.copy() if crop.place.box else crop.picture
            self.best = score
            self.unsent = Snapshot(self.start, self.began, picture)

    def end(self) -> Iterator[News]:
        last = self.last
        yield structs.replace(
            self.start,
            event="end",
            score=max(self.best, self.start.score),
            frame=last.frame,
            time=last.time,
            unix_time=last.unix_time,
            duration_s=round(max(last.scene_time - self.first.scene_time, 0.0), 3),
            box=last.box or self.start.box,
        )
        if self.unsent:
            yield self.unsent


@dataclass
class _Subject:
    """A region or a track, with the last answer that counted."""

    decider: Decider
    crop: Crop
    result: Result
    model: tuple[str, str] = ("", "")  # its name and version then
    scores: dict[str, float] = field(default_factory=dict)
    open: dict[str, _OpenEvent] = field(default_factory=dict)  # by label


class EventMachine:
    def __init__(self, settings: EventSettings, clock: Clock, wall_clock: Clock) -> None:
        """`clock` never jumps, and times the waits. `wall_clock` dates the pictures."""
        self.settings = settings  # may be replaced; events go on
        self._clock = clock
        self._wall_clock = wall_clock
        self._subjects = defaultdict[str, dict[PlaceKey, _Subject]](dict)  # by camera
        self._away_until: dict[str, float] = {}
        self._settle_at: dict[tuple[str, PlaceKey], float] = {}

    def open_events(self, camera: str) -> list[Event]:
        """The starts that have had no end."""
        subjects = self._subjects.get(camera, {}).values()
        return [event.start for subject in subjects for event in subject.open.values()]

    def latest(self, start: Event) -> tuple[Crop, bool]:
        """An open event's newest crop, and whether the label showed in it, or only lingers."""
        subject = self._subjects[start.source][PlaceKey(start.region, start.track)]
        return subject.crop, start.label in subject.scores

    def see(self, record: FrameResult | CameraStatus | TrackEnd) -> list[News]:
        camera = record.camera
        if isinstance(record, TrackEnd):
            return self.end_place(camera, PlaceKey(track=record.track))
        if isinstance(record, FrameResult):
            return self.end_camera(camera) if record.frame.view_change else list(self._on_frame(record))
        if record.status == "online":
            self._away_until.pop(camera, None)
        elif record.status == "offline" and not record.view_change:
            self._away_until.setdefault(camera, self._clock() + AWAY_S)
            return [each for key in self._regions(camera) for each in self._settle(camera, key)]
        else:
            return self.end_camera(camera)
        return []

    def tick(self) -> list[News]:
        """What follows from the passing of time."""
        now = self._clock()
        news: list[News] = []
        for camera, key in [place for place, due in self._settle_at.items() if now >= due]:
            news += self._settle(camera, key)
        for camera in [camera for camera, due in self._away_until.items() if now >= due]:
            del self._away_until[camera]
            news += [each for key in self._regions(camera) for each in self.end_place(camera, key)]
        return news

    def end_camera(self, camera: str) -> list[News]:
        self._away_until.pop(camera, None)
        news = [each for key in list(self._subjects[camera]) for each in self.end_place(camera, key)]
        del self._subjects[camera]
        return news

    def start_afresh(self, camera: str) -> list[News]:
        """Its events end. The last answers stay, for regions in which nothing has moved."""
        last = [(key, each.crop, each.result) for key, each in self._subjects[camera].items()]
        news = self.end_camera(camera)
        self._subjects[camera] = {key: _subject(crop, result) for key, crop, result in last}
        return news

    def end_place(self, camera: str, key: PlaceKey) -> list[News]:
        if key not in self._subjects.get(camera, ()):
            return []
        settled = list(self._settle(camera, key))
        events = self._subjects[camera].pop(key).open.values()
        return settled + [each for event in events for each in event.end()]

    def _regions(self, camera: str) -> list[PlaceKey]:
        """An outage does not touch tracks, which end when their tracker says so."""
        return [key for key in self._subjects.get(camera, ()) if key.track is None]

    def _on_frame(self, answer: FrameResult) -> Iterator[News]:
        if answer.frame.is_in_doubt:
            return
        subjects = self._subjects[answer.camera]
        for crop, result in zip(answer.crops, answer.results, strict=True):
            yield from self._on_answer(answer.camera, crop, result)
        for crop in answer.skipped:  # nothing moved, so the last answer holds
            if subject := subjects.get(crop.place.key):
                yield from self._on_answer(answer.camera, crop, subject.result)

    def _on_answer(self, camera: str, crop: Crop, result: Result) -> Iterator[News]:
        bundle = self.settings.bundles.get(result.model)
        if not bundle:  # a reload has just removed the model
            return
        key = crop.place.key
        subject = self._subjects[camera].get(key)
        if not subject:
            subject = self._subjects[camera][key] = _subject(crop, result)
        if patience_s := subject.decider.patience_s:
            self._settle_at[camera, key] = self._clock() + patience_s
        scores = subject.decider.see(result, _sighting(crop, result), self.settings)
        if scores is not None:
            subject.crop = crop
            subject.result = result
            subject.model = result.model or bundle.short_name, bundle.version
            subject.scores = scores
            yield from self._follow(camera, subject)

    def _follow(self, camera: str, subject: _Subject) -> Iterator[News]:
        """Start and end events until they match the labels that hold."""
        holding = subject.decider.holding
        sighting = _sighting(subject.crop, subject.result)
        for label in [label for label in subject.open if label not in holding]:
            yield from subject.open.pop(label).end()
        for label, first in holding.items():
            if label not in subject.open:
                start = _start(camera, subject, label, first)
                subject.open[label] = _OpenEvent(start, self._wall_clock(), first, sighting)
                yield start
            event = subject.open[label]
            if label in subject.scores:
                event.extend(subject.scores[label], sighting, subject.crop)
            is_due = event.start.track is not None or sighting.clock - event.sent >= RETAKE_S
            if event.unsent and is_due:
                yield event.unsent
                event.unsent = None
                event.sent = sighting.clock

    def _settle(self, camera: str, key: PlaceKey) -> Iterator[News]:
        self._settle_at.pop((camera, key), None)
        subject = self._subjects[camera][key]
        subject.decider.settle()
        yield from self._follow(camera, subject)


def _subject(crop: Crop, result: Result) -> _Subject:
    return _Subject(
        LabelDebouncer(crop.frame.still) if crop.place.track is None else TrackVoter(), crop, result
    )


def _sighting(crop: Crop, result: Result) -> Sighting:
    frame = crop.frame
    unix_time = round(frame.unix_time, 3) if frame.epoch else None
    return Sighting(frame.number, frame.time, unix_time, frame.clock, frame.scene_time, result.box)


def _start(camera: str, subject: _Subject, label: str, first: Sighting) -> Event:
    """Its id follows from what was seen, so a video that is run again gives the same ids."""
    frame, place, _, _ = subject.crop
    model, version = subject.model
    score = subject.scores[label]
    seen = camera, place.key, label, score, frame.number, frame.unix_time, frame.captured, version
    return Event(
        event="start",
        id=digest_of(ascii(seen))[:16],
        source=camera,
        region=place.region,
        track=place.track,
        label=label,
        score=score,
        frame=first.frame,
        time=first.time,
        unix_time=first.unix_time,
        box=first.box or (place.box and frame.in_full_size(place.box)),
        model=model,
        version=version,
    )
