"""Events and each camera's time with answers, as rows of the history.

There an event lasts until the next label starts, or else until the frame after its last was due.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ...core import GearshiftError, printable
from ...devices.vision import as_jpeg
from ...runtime.events.event import Event, Snapshot
from ...runtime.types import FrameResult
from ..camera_state import CameraState
from ..history.schema import (
    NOT_RUNNING,
    OPEN,
    PARTS,
    EventRow,
    Heartbeat,
    PictureRow,
    PlaceRow,
    Span,
    in_ms,
    place_id,
)
from ..history.upkeep import Stretch
from ..history.writer import Writer
from ..site import Site
from ..state import SiteState
from ..totals import DIRECTIONS
from .contract import Sink
from .snapshots import picture_backlog

PICTURE_SIDE = 640
DETAILS = ("box", "track", "count", "object", "trigger", "ood_score", "spot")
LEAST_MB = 1
NO_FRAMES = "No frame was answered."
UNWRITTEN = "The history could not be written."


def open_sink(site: Site) -> Sink:
    config = site.config
    if not (0 < config.history_days < math.inf and LEAST_MB <= config.history_mb < math.inf):
        raise GearshiftError(f"--history-days must be above zero, and --history-mb at least {LEAST_MB}.")
    writer = Writer(Path(config.history or ""), config.history_days, config.history_mb, site.is_live)
    return Recorder(writer, site.context.state)


@dataclass
class _OpenEvent:
    row: EventRow
    span: Span | None = None  # while its camera gives answers
    seen_until: int | None = None  # the end of its last span


@dataclass
class _Camera:
    name: str
    is_live: bool
    origin: str | None
    places: set[int] = field(default_factory=set)
    since: float | None = None  # its coverage's, as last followed
    begun: int = 0  # that run of answers
    heard: int = 0
    hold: int = 0  # for how long a recording's frame stands
    answered: dict[int, Span] = field(default_factory=dict)  # by place
    events: dict[str, _OpenEvent] = field(default_factory=dict)  # by id


class Recorder(Sink):
    """Only pictures go through its guard's queue. The loop hands every other row straight to the writer."""

    name = "history"
    wants = (FrameResult, Event, Snapshot, SiteState)

    def __init__(self, writer: Writer, state: SiteState) -> None:
        self._writer = writer
        self._state = state
        self._cameras: dict[str, _Camera] = {}
        self._revision: int | None = None
        self._endings: list[Event] = []  # until it is known whether another label follows at once

    def backlog(self) -> int:
        return picture_backlog(self._state)

    def start(self) -> None:
        self._writer.start()

    def problem(self) -> str | None:
        return self._writer.problem

    def items(self, record: FrameResult | Event | Snapshot | SiteState) -> Iterable[Snapshot]:
        is_ending = isinstance(record, Event) and record.event == "end"  # of a place that may have just gone
        if self._revision != self._state.revision and not is_ending:
            self._end_the_rest()
            self._take_up_cameras()
        if isinstance(record, Snapshot):
            return [record] if self._is_recorded(record.start) and not self._writer.is_full else []
        if isinstance(record, Event):
            self._on_event(record)
            return []
        self._end_the_rest()
        cameras = self._state.cameras
        for state in [cameras[record.camera]] if isinstance(record, FrameResult) else cameras.values():
            self._follow(self._cameras[state.name], state)
        return []

    def send(self, item: Snapshot) -> None:
        self._writer.put(PictureRow(item.start.id, in_ms(time.time()), as_jpeg(item.picture, PICTURE_SIDE)))

    def finish(self) -> None:
        self._writer.finish()

    def close(self) -> None:
        for camera in self._cameras.values():  # a reload may close it while they still run
            self._drop(camera)
        self._writer.close()

    def _take_up_cameras(self) -> None:
        states = self._state.cameras
        self._revision = self._state.revision
        for name in self._cameras.keys() - states.keys():
            self._drop(self._cameras.pop(name))
        places = []
        for name, state in states.items():
            camera = self._cameras.setdefault(name, _Camera(name, state.is_live, _origin_of(state)))
            own = [*self._places(camera, state)]
            camera.places = {place.id for place in own}
            places += own
            for place in camera.answered.keys() - camera.places:
                self._writer.put(camera.answered.pop(place)._replace(end=camera.heard))
            if camera.since is not None:
                self._open_spans(camera, state, camera.heard)
            self._writer.put(Heartbeat(self._writer.run, name, camera.heard, state.is_live))
        self._writer.watch(places)
        for name, state in states.items():
            for former in {*state.config.formerly} - states.keys():
                self._writer.rename(former, name)
        for start in self._state.alerts.active.values():
            self._on_event(start)

    def _places(self, camera: _Camera, state: CameraState) -> Iterator[PlaceRow]:
        """Those whose labels are the user's own."""
        settings = self._state.events.settings

        def row(
            part: str | None, overlaps: bool, kind: str | None = None, direction: str | None = None
        ) -> PlaceRow:
            where = place_id(camera.name, part, direction), camera.name, part, camera.origin
            return PlaceRow(*where, overlaps, state.is_live, kind, direction)

        for part in state.config.parts:
            model = next(iter(state.models)) if state.is_foreign else state.config.labelled_by(part)
            bundle = settings.bundles.get(model)
            if part in self._state.inspected(state):
                yield row(part, True, PARTS)
            elif model not in settings.untaught:
                yield row(part, state.has_tracks or bool(bundle and bundle.manifest.multi_label))
        yield from (row(zone, True, "zone") for zone in state.shapes.zones)
        yield from (
            row(line, True, "line", direction) for line in state.shapes.lines for direction in DIRECTIONS
        )

    def _follow(self, camera: _Camera, state: CameraState) -> None:
        coverage = state.coverage
        since = None if self._writer.is_full else coverage.since
        now = in_ms(coverage.last or 0)
        if since != camera.since and camera.since is not None:
            until = camera.heard + camera.hold
            reason = UNWRITTEN if self._writer.is_full else _reason_of(state)
            self._close_spans(
                camera, until if since is None or now < camera.heard else min(until, now), reason
            )
        if since is None or (since == camera.since and now == camera.heard):
            return
        if camera.since is None:
            camera.since = since
            camera.begun = camera.heard = now
            self._open_spans(camera, state, now)
        camera.hold = 0 if state.is_live else in_ms(coverage.usual_s)
        if not state.is_live:
            self._writer.replace(Stretch(camera.name, camera.origin, camera.heard, now + 1))
        camera.heard = now
        self._writer.put(Heartbeat(self._writer.run, camera.name, now, state.is_live))

    def _open_spans(self, camera: _Camera, state: CameraState, start: int) -> None:
        for place in camera.places - camera.answered.keys():
            camera.answered[place] = Span(start, place, 0, OPEN, self._writer.run, None, False)
            self._writer.put(camera.answered[place])
        for event in camera.events.values():
            event.span = event.span or self._open_span(event.row, start)
        settings = self._state.events.settings
        for event in self._state.events.open_events(state.name):  # that began while nothing was recorded
            if state.has_tracks or event.label in settings.labels(state.config.model_of(event.region)):
                self._begin(camera, event, start)

    def _open_span(self, row: EventRow, earliest: int) -> Span:
        serial = 1 + int(row.id[:7], 16)
        span = Span(
            max(row.start, earliest), row.place, serial, OPEN, row.run, row.label, row.start >= earliest
        )
        self._writer.put(span)
        return span

    def _close_spans(self, camera: _Camera, end: int, reason: str) -> None:
        if not camera.is_live and camera.since is not None:
            self._writer.replace(Stretch(camera.name, camera.origin, camera.heard, end))
        for span in camera.answered.values():
            self._writer.put(span._replace(end=end, reason=reason))
        for event in camera.events.values():
            self._close_span(event, end)
        camera.answered = {}
        camera.since = None

    def _close_span(self, event: _OpenEvent, end: int) -> None:
        if span := event.span:
            self._writer.put(span._replace(end=max(span.start, end)))
            event.seen_until = end if end > span.start else event.seen_until
            event.span = None

    def _drop(self, camera: _Camera) -> None:
        self._close_spans(camera, camera.heard + camera.hold, NOT_RUNNING)
        for event in camera.events.values():
            self._writer.put(event.row._replace(end=event.seen_until or event.row.start))

    def _is_recorded(self, event: Event) -> bool:
        camera = self._cameras.get(event.source)
        return bool(event.rule or (camera and _place_of(event) in camera.places))

    def _on_event(self, event: Event) -> None:
        if event.rule:
            self._put_alert(event)
        elif event.event == "end":
            self._endings.append(event)
        elif event.event in ("cross", "verdict"):
            self._put_instant(event)
        elif camera := self._cameras.get(event.source):
            place = event.source, event.part, event.track
            for ending in [each for each in self._endings if (each.source, each.part, each.track) == place]:
                self._endings.remove(ending)
                self._end(ending, in_ms(event.moment))
            self._begin(camera, event)

    def _put_instant(self, event: Event) -> None:
        if self._is_recorded(event) and not self._writer.is_full:
            row = self._row_of(event)
            self._writer.put(row._replace(end=row.start))
            self._writer.put(self._open_span(row, 0)._replace(end=row.start))

    def _put_alert(self, event: Event) -> None:
        row = self._row_of(event)
        if event.event == "end":
            row = row._replace(start=row.start - in_ms(event.duration_s or 0), end=row.start)
        camera = self._cameras.get(event.source)
        if not camera or row.place not in camera.places:  # as for a count, which is about no one region
            origin = camera.origin if camera else None
            kind = "zone" if event.zone else "line" if event.line else None
            self._writer.put(
                PlaceRow(row.place, event.source, event.part, origin, False, False, kind, event.direction)
            )
        self._writer.put(row)

    def _begin(self, camera: _Camera, start: Event, earliest: int = 0) -> None:
        if start.id not in camera.events and self._is_recorded(start) and not self._writer.is_full:
            row = self._row_of(start)._replace(start=max(in_ms(start.moment), earliest))
            span = None if camera.since is None else self._open_span(row, camera.begun)
            camera.events[start.id] = _OpenEvent(row, span)
            self._writer.put(row)

    def _end_the_rest(self) -> None:
        while self._endings:
            self._end(self._endings.pop(), None)

    def _end(self, ending: Event, successor: int | None) -> None:
        camera = self._cameras.get(ending.source)
        if not camera or not (event := camera.events.pop(ending.id, None)):
            return
        state = self._state.cameras.get(ending.source)
        end = camera.heard + camera.hold  # another program's track is there until that ends it
        if not (state and state.is_foreign):
            end = min(end, in_ms(ending.moment + (state.coverage.usual_s if state else 0)))
        end = successor or end
        self._close_span(event, end)
        end = max(event.row.start, min(end, event.seen_until or end))
        self._writer.put(event.row._replace(end=end, score=ending.score))

    def _row_of(self, event: Event) -> EventRow:
        given = {key: getattr(event, key) for key in DETAILS}
        details = msgspec.json.encode(
            {k: v for k, v in given.items() if v is not None}, enc_hook=str
        ).decode()
        where = self._writer.run, _place_of(event)
        what = event.label, event.score, event.model, event.version, event.rule, details
        return EventRow(in_ms(event.moment), event.id, OPEN, *where, *what)


def _place_of(event: Event) -> int:
    return place_id(event.source, event.part, event.direction)


def _origin_of(state: CameraState) -> str | None:
    if not state.stream or state.stream.live or state.stream.is_named:
        return None
    origin = state.stream.origin
    return printable(str(Path(str(origin[0] if isinstance(origin, list) else origin)).resolve()))


def _reason_of(state: CameraState) -> str:
    if state.status.status == "ended":
        return NOT_RUNNING if state.is_live else "The recording ended."
    return state.status.reason or NO_FRAMES
