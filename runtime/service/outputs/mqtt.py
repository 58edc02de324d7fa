"""Events, the labels that hold and each camera's state, as MQTT topics."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import msgspec
from paho.mqtt.client import MQTTMessage

from ....devices.pixels import Picture, as_jpeg
from ....devices.sources import Stream
from ...messages import CameraFrame, Cameras, CameraStatus, CropResult, TrackStatus
from ...result import NONE
from ..events import Event, Snapshot
from . import home_assistant
from .broker import OFFLINE, ONLINE, REMOVED, Broker, Publication
from .contract import Guarded, Output, Queued
from .home_assistant import ACCEPT_VIEW

QUEUED_MESSAGES = 32768  # an end, a start and their topics, for each of the most regions that there can be
PICTURE_SIDE = 640
NEWS_S = 3.0  # Home Assistant takes a start to be happening now, so an older one is not sent to it
FIRST_FIGURES_S, FIGURES_S = 2.0, 10.0


@dataclass
class _Spell:
    """A camera's frames since it came online."""

    since: float = field(default_factory=time.monotonic)
    frames: int = -1  # after the one at `since`
    has_figures: bool = False
    has_events: bool = False


@dataclass
class _Camera:
    stream: Stream
    status: CameraStatus
    counted: list[str] = field(default_factory=list)
    multi_label: set[str | None] = field(default_factory=set)  # its parts
    holding: dict[str | None, list[Event]] = field(default_factory=lambda: defaultdict(list))  # by part
    spell: _Spell = field(default_factory=_Spell)
    gear: str | None = None
    newest: Event | None = None
    # What has changed, and waits for the end of its frame so that no `none` comes between two labels:
    parts: set[str | None] = field(default_factory=set)
    picture: Picture | None = None


class Mqtt(Output):
    wants = (Event, Snapshot, CropResult, CameraFrame, CameraStatus, TrackStatus, Cameras)

    def __init__(
        self,
        address: str,
        authority: str | None,
        service: str,
        is_live: bool,
        accept_view: Callable[[str], bool],
    ) -> None:
        self._news_s, self._accept_view = NEWS_S if is_live else math.inf, accept_view
        self._broker = Broker(address, authority, service)
        self._topic, self._retained = self._broker.topic, self._broker.retained
        self._cameras: dict[str, _Camera] = {}
        self._topics: set[str] = set()  # the retained ones that the cameras have
        self._queue = Queued("mqtt", self._broker, QUEUED_MESSAGES, waits=not is_live)

    def guards(self) -> list[Guarded]:
        return [self._queue]

    def start(self) -> None:
        self._broker.start()

    def send(
        self, message: Event | Snapshot | CropResult | CameraFrame | CameraStatus | TrackStatus | Cameras
    ) -> None:
        if isinstance(message, Cameras):
            return self._list(message)
        event = message.start if isinstance(message, Snapshot) else message
        if not (camera := self._cameras.get(event.source if isinstance(event, Event) else event.camera)):
            return None
        match message:
            case Event():
                self._see_event(camera, message)
            case Snapshot(start, picture=picture) if start is camera.newest:
                camera.picture = picture
            case CropResult(result=result):
                camera.gear = result.gear
            case CameraFrame():
                self._count_frame(camera)
            case CameraStatus(status=status):
                if status != camera.status.status:
                    camera.spell, camera.parts = _Spell(), set(camera.stream.view.parts)
                camera.status = message
                self._retain(self._status(camera))
        if isinstance(message, CameraFrame | CameraStatus | TrackStatus):
            self._retain(self._changes(camera))

    def close(self) -> None:
        self._queue.close()

    def _list(self, cameras: Cameras) -> None:
        earlier, self._cameras, topics = self._cameras, {}, {}
        for stream in cameras.streams:
            name, view = stream.name, stream.view
            self._cameras[name] = camera = earlier.get(name) or _Camera(stream, CameraStatus.connecting(name))
            camera.stream, camera.parts = stream, set(view.parts)
            camera.counted = home_assistant.counted_labels(stream, cameras)
            models = {part: cameras.models.get(view.model_of(part)) for part in view.parts}
            camera.multi_label = {part for part, model in models.items() if model and model.multi_label}
            topics |= self._status(camera) | self._changes(camera)
            for topic in (self._topic(name, "diagnostics"), home_assistant.picture_topic(self._broker, name)):
                topics.setdefault(topic, self._retained.get(topic))  # later
        topics |= home_assistant.configs(self._broker, cameras)
        entities_first = sorted(self._topics - topics.keys(), key=lambda topic: not topic.endswith("/config"))
        self._retain(dict.fromkeys(entities_first, REMOVED))
        self._retain({topic: payload for topic, payload in topics.items() if payload is not None})
        self._topics = set(topics)
        listeners = {self._topic(name, ACCEPT_VIEW): partial(self._on_accept, name) for name in self._cameras}
        if cameras.are_all_known:
            listeners[home_assistant.CONFIGS] = partial(home_assistant.remove_if_outdated, self._broker)
        self._broker.listen(listeners)

    def _on_accept(self, camera: str, heard: MQTTMessage) -> None:
        if not heard.retain:  # or one press would accept every later view
            self._accept_view(camera)

    def _see_event(self, camera: _Camera, event: Event) -> None:
        self._queue.send(Publication(self._topic(event.source, "events"), msgspec.json.encode(event)))
        holding = camera.holding[event.region]
        holding[:] = [each for each in holding if (each.label, each.track) != (event.label, event.track)]
        camera.parts.add(event.region)
        if event.event == "start":
            holding.append(event)
            camera.newest, camera.spell.has_events = event, True
            started = {"event_type": event.label} | msgspec.to_builtins(event)
            topic, expires = self._topic(event.source, "started"), time.monotonic() + self._news_s
            self._queue.send(Publication(topic, msgspec.json.encode(started), expires))

    def _count_frame(self, camera: _Camera) -> None:
        spell, now = camera.spell, time.monotonic()
        spell.frames += 1
        spell.since = spell.since if spell.frames else now
        figures: dict[str, object] = {"gear": camera.gear}
        if camera.stream.origin is not None:
            if now - spell.since < (FIGURES_S if spell.has_figures else FIRST_FIGURES_S):
                return
            figures["fps"] = float(f"{spell.frames / (now - spell.since):.2g}")
        if not spell.has_figures:
            camera.parts |= set(camera.stream.view.parts)  # by now a count of zero means it
        spell.since, spell.frames, spell.has_figures = now, 0, True
        self._retain({self._topic(camera.stream.name, "diagnostics"): msgspec.json.encode(figures)})

    def _status(self, camera: _Camera) -> dict[str, bytes]:
        name, status = camera.stream.name, camera.status
        return {
            self._topic(name, "availability"): ONLINE if status.status == "online" else OFFLINE,
            self._topic(name, "status"): msgspec.json.encode(status.fields()),
        }

    def _changes(self, camera: _Camera) -> dict[str, bytes]:
        if not camera.parts and camera.picture is None:
            return {}
        name, parts, topics = camera.stream.name, camera.stream.view.parts, {}
        for part in camera.parts.intersection(parts):
            holding = camera.holding[part]
            topics[self._topic(name, part, "label")] = holding[-1] if holding else {"label": NONE}
            if part in camera.multi_label:
                topics[self._topic(name, part, "labels")] = {"labels": sorted(each.label for each in holding)}
        if len(parts) > 1:
            counts = Counter(event.label for part in parts for event in camera.holding[part])
            is_known = camera.spell.has_events or camera.spell.has_figures
            topics[self._topic(name, "counts")] = (
                dict.fromkeys(camera.counted, 0) | counts if is_known else {}
            )
        changes = {topic: msgspec.json.encode(value) for topic, value in topics.items()}
        if camera.picture is not None:
            changes[home_assistant.picture_topic(self._broker, name)] = as_jpeg(camera.picture, PICTURE_SIDE)
        camera.parts, camera.picture = set(), None
        return changes

    def _retain(self, topics: dict[str, bytes]) -> None:
        for topic, payload in topics.items():
            if payload != self._retained.get(topic):
                self._retained[topic] = payload  # before the queue, which may drop it
                self._queue.send(Publication(topic, payload))
