"""The life of every event: its start, its best pictures and its one end.

A decider says which labels hold in a place. The machine starts and ends events to match. A track
also has a stay for each zone that it is in, and a crossing for each line that it passes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from msgspec import structs

from ...core import Box, digest_of
from ...devices.shapes import Shapes
from ..types import NONE, UNKNOWN, CameraStatus, Crop, FrameResult, PlaceKey, Result, TrackEnd, Verdict
from .debouncer import LabelDebouncer
from .event import Event, EventSettings, Sighting, Snapshot
from .passage import Passage
from .verdicts import news_of
from .voter import TrackVoter

AWAY_S = 20.0  # for which a camera's events outlast an outage; that covers five tries to connect
RETAKE_S = (
    5.0  # between better pictures of an event. Those from another program's tracker are rare, and go at once
)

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
    open: dict[tuple[str | None, str], _OpenEvent] = field(default_factory=dict)  # by zone and label
    passage: Passage | None = None  # of a track that the camera follows itself
    is_in_sight: bool = True

    def shows(self, zone: str | None, label: str) -> bool:
        if zone is None:
            return self.is_in_sight and label in self.scores
        return bool(self.is_in_sight and self.passage and self.passage.is_inside(zone, self.crop.frame.clock))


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
        return subject.crop, subject.shows(start.zone, start.label)

    def see(self, record: FrameResult | Verdict | CameraStatus | TrackEnd) -> list[News]:
        camera = record.camera
        if isinstance(record, Verdict):
            return [*news_of(record, self.settings, self._wall_clock())]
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
        for subject in subjects.values() if answer.shapes is not None else ():
            subject.is_in_sight = False
        for crop, result in zip(answer.crops, answer.results, strict=True):
            yield from self._on_answer(answer.camera, crop, result, answer.shapes)
        for crop in answer.skipped:  # nothing moved, so the last answer holds
            if subject := subjects.get(crop.place.key):
                yield from self._on_answer(answer.camera, crop, subject.result)

    def _on_answer(
        self, camera: str, crop: Crop, result: Result, shapes: Shapes | None = None
    ) -> Iterator[News]:
        model = self.settings.identity(result.model)
        if not model or self.settings.inspects(crop.place.model):
            return
        key = crop.place.key
        subject = self._subjects[camera].get(key)
        if not subject:
            subject = self._subjects[camera][key] = _subject(crop, result)
        if patience_s := subject.decider.patience_s:
            self._settle_at[camera, key] = self._clock() + patience_s
        scores = subject.decider.see(result, _sighting(crop, result), self.settings)
        if scores is not None or shapes is not None:
            subject.crop = crop
            subject.result = result
            subject.model = model
            subject.scores = scores or {}
            subject.is_in_sight = True
            crossings = [*self._pass(camera, subject, shapes)] if shapes and any(shapes) else []
            yield from self._follow(camera, subject)
            yield from crossings

    def _pass(self, camera: str, subject: _Subject, shapes: Shapes) -> Iterator[News]:
        """A track may have come some way before it was confirmed."""
        frame, place, picture, _ = subject.crop
        assert place.found
        boxes = [place.found.box] if subject.passage else [place.found.first, place.found.box]
        passage = subject.passage = subject.passage or Passage()
        sighting = _sighting(subject.crop, subject.result)
        passage.visit(place.found.box, sighting, shapes, self.settings.debounce_for(frame.still))
        rows = frame.in_full_size(Box(0, 0, 0, len(frame.picture))).height
        for line, direction in [each for box in boxes for each in passage.crossings(box, int(rows), shapes)]:
            if label := self._name_of(subject):
                crossing = _event("cross", camera, subject, label, sighting, line=line, direction=direction)
                yield crossing
                yield Snapshot(crossing, self._wall_clock(), picture.copy())

    def _name_of(self, subject: _Subject) -> str | None:
        """A track's label for lines and zones, which count it however doubtful that is."""
        result = subject.result
        own = UNKNOWN if result.ood else NONE if result.labels == [] else result.label
        is_ignored = own in self.settings.ignored
        return None if is_ignored else next(iter(subject.decider.holding), own)

    def _follow(self, camera: str, subject: _Subject) -> Iterator[News]:
        """Start and end events until they match the labels that hold."""
        holding: dict[tuple[str | None, str], Sighting] = {
            (None, label): first for label, first in subject.decider.holding.items()
        }
        sighting = _sighting(subject.crop, subject.result)
        if subject.passage and (name := self._name_of(subject)):
            renamed = {zone for zone, label in subject.open if label != name}
            holding |= {
                (zone, name): sighting if zone in renamed else first
                for zone, first in subject.passage.stays.items()
            }
        for key in [key for key in subject.open if key not in holding]:
            yield from subject.open.pop(key).end()
        for (zone, label), first in holding.items():
            if (zone, label) not in subject.open:
                start = _event("start", camera, subject, label, first, zone=zone)
                subject.open[zone, label] = _OpenEvent(start, self._wall_clock(), first, sighting)
                yield start
            event = subject.open[zone, label]
            if subject.shows(zone, label):
                event.extend(subject.scores.get(label, subject.result.score), sighting, subject.crop)
            is_rare = event.start.track is not None and not subject.crop.place.found
            if event.unsent and (is_rare or sighting.clock - event.sent >= RETAKE_S):
                yield event.unsent
                event.unsent = None
                event.sent = sighting.clock

    def _settle(self, camera: str, key: PlaceKey) -> Iterator[News]:
        self._settle_at.pop((camera, key), None)
        subject = self._subjects[camera][key]
        subject.decider.settle()
        yield from self._follow(camera, subject)


def _subject(crop: Crop, result: Result) -> _Subject:
    has_many_labels = crop.place.found and result.labels is not None
    is_voted = crop.place.track is not None and not has_many_labels
    return _Subject(TrackVoter() if is_voted else LabelDebouncer(crop.frame.still), crop, result)


def _sighting(crop: Crop, result: Result) -> Sighting:
    frame = crop.frame
    unix_time = round(frame.unix_time, 3) if frame.epoch else None
    return Sighting(frame.number, frame.time, unix_time, frame.clock, frame.scene_time, result.box)


def _event(
    kind: Literal["start", "cross"], camera: str, subject: _Subject, label: str, first: Sighting, **where: Any
) -> Event:
    """Its id follows from what was seen, so a video that is run again gives the same ids."""
    frame, place, _, _ = subject.crop
    model, version = subject.model
    score = subject.scores.get(label, subject.result.score)
    seen = camera, place.key, where, label, score, frame.number, frame.unix_time, frame.captured, version
    return Event(
        event=kind,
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
        object=subject.result.object,
        **where,
    )
