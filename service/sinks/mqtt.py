"""Events, the labels that hold and each camera's state, as MQTT topics."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec
from paho.mqtt.client import MQTTMessage

from ...core import VERSION, GearshiftError, log
from ...devices.vision import Picture, as_jpeg
from ...runtime.events.event import Event, Snapshot
from ...runtime.types import NONE
from ..camera_state import CameraState
from ..mqtt import home_assistant
from ..mqtt.broker import OFFLINE, ONLINE, REMOVED, Broker, Publication
from ..mqtt.home_assistant import ACCEPT_VIEW
from ..site import Site
from ..state import SiteState
from ..totals import DIRECTIONS
from .contract import Sink

QUEUED_MESSAGES = 32768  # an end, a start and their topics, for each of the most regions that there can be
PICTURE_SIDE = 640
LISTED_ALERTS = 20  # Home Assistant records no more than 16 kB of attributes
NEWS_S = 3.0  # Home Assistant takes a start to be happening now, so an older one is not sent to it
FIRST_FIGURES_S = 2.0
FIGURES_S = 10.0


@dataclass
class _Published:
    """How far a camera's topics are up to date, since it came online or went offline."""

    is_online: bool
    frames: int  # that it had given at `since`
    since: float = field(default_factory=time.monotonic)
    has_figures: bool = False
    revision: tuple[object, ...] | None = None


def open_sink(site: Site) -> Sink:
    return Mqtt(Broker(site.config.mqtt or "", site.config.mqtt_ca, site.name), site.is_live)


class Mqtt(Sink):
    """The retained topics follow the state after each step, so no `none` comes between two labels."""

    name = "mqtt"
    wants = (Event, Snapshot, SiteState)

    def __init__(self, broker: Broker, is_live: bool) -> None:
        self._broker = broker
        self._topic = broker.topic
        self._news_s = NEWS_S if is_live else math.inf
        self._revision: int | None = None  # of the state's list of cameras
        self._topics: set[str] = set()  # the retained ones that those cameras have
        self._published: dict[str, _Published] = {}
        self._newest: dict[str, str] = {}  # each camera's last event
        self._pictures: dict[str, Picture] = {}  # of those, until the step ends

    def backlog(self) -> int:
        return QUEUED_MESSAGES

    def start(self) -> None:
        self._broker.start()

    def problem(self) -> str | None:
        return self._broker.problem()

    def items(self, record: Event | Snapshot | SiteState) -> Iterator[Publication]:
        if isinstance(record, Event):
            yield from self._on_event(record)
        elif isinstance(record, SiteState):
            if record.revision != self._revision:
                yield from self._on_new_cameras(record)
            for camera in record.cameras.values():
                yield from self._retained(self._changes(camera, record))
        elif rule := record.start.rule:
            topic = home_assistant.picture_topic(self._broker, record.start.source, rule)
            yield from self._retained({topic: as_jpeg(record.picture, PICTURE_SIDE)})
        elif record.start.id == self._newest.get(record.start.source):
            self._pictures[record.start.source] = record.for_people()

    def send(self, item: Publication) -> None:
        self._broker.publish(item)

    def close(self) -> None:
        self._broker.close()

    def _on_event(self, event: Event) -> Iterator[Publication]:
        yield Publication(self._topic(event.source, "events"), msgspec.json.encode(event))
        if event.event == "verdict":
            yield Publication(
                self._topic(event.source, event.region, "verdict"),
                msgspec.json.encode(event),
                time.monotonic() + self._news_s,
            )
        if event.event in ("start", "verdict") and not event.rule:
            self._newest[event.source] = event.id
            started = msgspec.json.encode({"event_type": event.label} | msgspec.to_builtins(event))
            yield Publication(self._topic(event.source, "started"), started, time.monotonic() + self._news_s)

    def _on_new_cameras(self, state: SiteState) -> Iterator[Publication]:
        self._revision = state.revision
        self._published = {name: each for name, each in self._published.items() if name in state.cameras}
        topics: dict[str, bytes] = {}
        later = set()
        for name, camera in state.cameras.items():
            topics |= self._states(camera, state)
            later |= {self._topic(name, "diagnostics"), home_assistant.picture_topic(self._broker, name)}
            later |= {
                home_assistant.picture_topic(self._broker, name, r.name) for r in state.alerts.rules(name)
            }
        topics |= home_assistant.configs(self._broker, state)
        gone = self._topics - topics.keys() - later
        self._topics = topics.keys() | later
        entities_first = sorted(gone, key=lambda topic: not topic.endswith("/config"))
        yield from self._retained(dict.fromkeys(entities_first, REMOVED) | topics)
        listeners = {
            self._topic(name, ACCEPT_VIEW): partial(_on_accept, state, name) for name in state.cameras
        }
        for name, camera in state.cameras.items():
            for part in state.inspected(camera):
                listeners[self._topic(name, part, "trigger")] = partial(_on_trigger, state, name, part)
        if state.are_all_known:
            listeners[home_assistant.CONFIGS] = partial(home_assistant.remove_if_outdated, self._broker)
        self._broker.listen(listeners)

    def _changes(self, camera: CameraState, state: SiteState) -> dict[str, bytes]:
        published = self._published.get(camera.name)
        if not published or published.is_online != camera.is_online:
            published = self._published[camera.name] = _Published(camera.is_online, camera.frames)
        topics = {}
        if figures := _figures(camera, published):
            topics[self._topic(camera.name, "diagnostics")] = msgspec.json.encode(figures)
        is_settled = camera.is_settled(state.events.settings)  # then a count of zero means it
        revision = camera.revision, is_settled, state.refusal
        if published.revision != revision:
            published.revision = revision
            topics |= self._states(camera, state)
        if camera.name in self._pictures:
            jpeg = as_jpeg(self._pictures.pop(camera.name), PICTURE_SIDE)
            topics[home_assistant.picture_topic(self._broker, camera.name)] = jpeg
        return topics

    def _states(self, camera: CameraState, state: SiteState) -> dict[str, bytes]:
        name = camera.name
        parts = camera.config.parts
        events = [*state.events.open_events(name), *camera.verdicts.values()]
        holding = defaultdict[str | None, list[Event]](list)
        for event in sorted((each for each in events if not each.zone), key=lambda event: event.time):
            holding[event.region].append(event)
        topics: dict[str, object] = {self._topic(name, "status"): camera.status.fields()}
        topics[self._topic(name, "models")] = _models(camera, state)
        for part in parts:
            topics[self._topic(name, part, "label")] = holding[part][-1] if holding[part] else {"label": NONE}
            if not camera.has_tracks and state.manifest(camera.config.model_of(part)).multi_label:
                topics[self._topic(name, part, "labels")] = {"labels": sorted(e.label for e in holding[part])}
        if len(parts) > 1 or camera.config.tracking:
            topics[self._topic(name, "counts")] = state.counts(camera)
        if verdicts := state.verdicts_today(camera):
            topics[self._topic(name, "verdicts", "today")] = verdicts
        for line in camera.shapes.lines:
            labels = {direction: camera.totals.of(line, direction) for direction in DIRECTIONS}
            topics[self._topic(name, "lines", line, "today")] = camera.totals.of_line(line) | {
                "labels": labels
            }
        for zone in camera.shapes.zones:
            inside = camera.in_zones.get(zone) or Counter()
            counts = {"count": inside.total(), "labels": inside, "today": camera.totals.of(zone).total()}
            topics[self._topic(name, "zones", zone, "count")] = counts
        for rule in state.alerts.rules(name):
            starts = [start for start in state.alerts.starts(name) if start.rule == rule.name]
            alert = {"on": bool(starts), "count": len(starts), "alerts": starts[-LISTED_ALERTS:]}
            topics[self._topic(name, "rules", rule.name, "alert")] = alert
        availability = {self._topic(name, "availability"): ONLINE if camera.is_online else OFFLINE}
        return availability | {topic: msgspec.json.encode(value) for topic, value in topics.items()}

    def _retained(self, topics: Mapping[str, bytes]) -> Iterator[Publication]:
        for topic, payload in topics.items():
            if payload != self._broker.retained.get(topic):
                self._broker.retained[topic] = payload  # before the queue, which may drop it
                yield Publication(topic, payload)


def _models(camera: CameraState, state: SiteState) -> dict[str, object]:
    own = [model for model in camera.models if model in state.models]
    doubts = camera.worth_a_check
    refusal = state.refusal
    return {
        "gearshift": VERSION,
        "versions": {state.name_of(model): state.models[model].bundle.version for model in own},
        "worth_a_check": {state.name_of(model): doubts[model] for model in own if model in doubts},
        "error": refusal and refusal.reason,
    }


def _figures(camera: CameraState, published: _Published) -> dict[str, object] | None:
    """Its gear and its rate, when they are due."""
    frames = camera.frames - published.frames
    seconds = time.monotonic() - published.since
    is_due = camera.is_foreign or seconds >= (FIGURES_S if published.has_figures else FIRST_FIGURES_S)
    if not (is_due and frames and (camera.results or camera.config.tracking)):
        return None
    published.frames = camera.frames
    published.since += seconds
    published.has_figures = True
    rate = {} if camera.is_foreign else {"fps": float(f"{frames / seconds:.2g}")}
    return {"gear": camera.gear, **rate}


def _on_accept(state: SiteState, camera: str, heard: MQTTMessage) -> None:
    if not heard.retain:  # or one press would accept every later view
        state.views.accept(camera)


def _on_trigger(state: SiteState, camera: str, region: str | None, heard: MQTTMessage) -> None:
    if not heard.retain:  # or it would ask again at each connection
        try:
            state.trigger(camera, region, heard.payload.decode(errors="replace") or None)
        except GearshiftError as error:
            log.warning("A trigger for %s was refused. %s", camera, error)
