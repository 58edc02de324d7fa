"""Events and availability as MQTT topics, announced so that Home Assistant finds them."""

import hashlib
from collections.abc import Sequence

import msgspec

from ....devices.sources import Stream
from ...messages import Cameras, CameraStatus
from ..events import Event
from .broker import Broker, topic_level
from .contract import Output, Queued

NOTHING = b'{"label":"none"}'
REMOVED = b""  # a broker drops a retained topic that is given this, and Home Assistant its sensor
QUEUED_MESSAGES = 16384  # an end and a start for each of the most regions that there can be


class Mqtt(Output):
    wants = (Event, CameraStatus, Cameras)

    def __init__(self, address: str, authority: str | None, streams: Sequence[Stream]) -> None:
        self._broker = Broker(address, authority)
        self._base, self._retained = self._broker.base, self._broker.retained
        self._announced = self._announcements(streams)
        self._retained |= self._announced
        self._holding: dict[str, dict[str, bytes]] = {}  # the events that go on, by topic and label
        self.queue = self._queue = Queued("mqtt", self._broker, QUEUED_MESSAGES)

    def start(self) -> None:
        self._broker.start()

    def send(self, message: Event | CameraStatus | Cameras) -> None:
        if isinstance(message, Cameras):
            earlier, self._announced = self._announced, self._announcements(message.streams)
            for topic in earlier.keys() ^ self._announced.keys():
                self._retain(topic, self._announced.get(topic, REMOVED))
        elif isinstance(message, CameraStatus):
            for topic, payload in self._status(message).items():
                if payload != self._retained.get(topic):
                    self._retain(topic, payload)
        else:
            payload = msgspec.json.encode(message)
            self._queue.send((self._topic(message.source, "events"), payload))
            label = self._topic(message.source, message.region, "label")
            holding = self._holding.setdefault(label, {})
            holding.pop(message.label, None)
            holding |= {message.label: payload} if message.event == "start" else {}
            self._retain(label, next(reversed(holding.values()), NOTHING))

    def close(self) -> None:
        self._queue.close()

    def _retain(self, topic: str, payload: bytes) -> None:
        self._retained[topic] = payload  # before the queue, which may drop it
        self._queue.send((topic, payload))

    def _announcements(self, streams: Sequence[Stream]) -> dict[str, bytes]:
        """The cameras' retained topics, as they are before any frame."""
        topics = {}
        for stream in streams:
            topics |= self._status(CameraStatus.connecting(stream.name))
            for region in stream.view.parts:
                topics |= self._sensor(stream.name, region)
        return topics

    def _status(self, status: CameraStatus) -> dict[str, bytes]:
        availability = b"online" if status.status == "online" else b"offline"
        return {
            self._topic(status.camera, "availability"): availability,
            self._topic(status.camera, "status"): msgspec.json.encode(status.fields()),
        }

    def _sensor(self, camera: str, region: str | None) -> dict[str, bytes]:
        state = self._topic(camera, region, "label")
        device, sensor = (
            f"gearshift_{hashlib.sha256(key.encode()).hexdigest()[:12]}" for key in (self._base, state)
        )
        topics = f"{self._base}/availability", self._topic(camera, "availability")
        config = {
            "name": f"{camera} {region or ''}".strip(),
            "unique_id": sensor,
            "state_topic": state,
            "value_template": "{{ value_json.label }}",
            "json_attributes_topic": state,
            "availability": [{"topic": topic} for topic in topics],
            "availability_mode": "all",
            "device": {"identifiers": [device], "name": self._base},
        }
        return {state: NOTHING, f"homeassistant/sensor/{sensor}/config": msgspec.json.encode(config)}

    def _topic(self, *names: str | None) -> str:
        return "/".join([self._base, *(topic_level(name) for name in names if name)])
