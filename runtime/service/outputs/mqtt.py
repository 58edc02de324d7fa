"""Events and availability as MQTT topics, announced so that Home Assistant finds them."""

import hashlib
from collections.abc import Sequence

import msgspec

from ....devices.sources import Stream
from ...watching import Presence
from ..events import Event
from .broker import Broker, topic_level
from .contract import Queued

NOTHING = b'{"label":"none"}'
QUEUED_MESSAGES = 2000


class Mqtt:
    wants: tuple[type, ...] = (Event, Presence)

    def __init__(self, address: str, authority: str | None, streams: Sequence[Stream]) -> None:
        broker = Broker(address, authority)
        self._base, self._retained = broker.base, broker.retained
        for stream in streams:
            self._retained[self._topic(stream.name, "availability")] = b"offline"
            for region in stream.aim.regions or [None]:
                self._announce(stream.name, region)
        self.queue = Queued("mqtt", broker, QUEUED_MESSAGES)
        broker.connect()

    def send(self, news: Event | Presence) -> None:
        if isinstance(news, Presence):
            online = news.status == "online"
            self._retain(self._topic(news.camera, "availability"), b"online" if online else b"offline")
            return
        payload = msgspec.json.encode(news)
        self.queue.send((self._topic(news.source, "events"), payload))
        self._retain(
            self._topic(news.source, news.region, "label"), payload if news.event == "start" else NOTHING
        )

    def close(self) -> None:
        self.queue.close()

    def _retain(self, topic: str, payload: bytes) -> None:
        self._retained[topic] = payload  # before the queue, which may drop it
        self.queue.send((topic, payload))

    def _announce(self, camera: str, region: str | None) -> None:
        state = self._topic(camera, region, "label")
        device, sensor = (
            f"gearshift_{hashlib.sha256(key.encode()).hexdigest()[:12]}" for key in (self._base, state)
        )
        topics = f"{self._base}/availability", self._topic(camera, "availability")
        self._retained[state] = NOTHING
        self._retained[f"homeassistant/sensor/{sensor}/config"] = msgspec.json.encode(
            {
                "name": f"{camera} {region or ''}".strip(),
                "unique_id": sensor,
                "state_topic": state,
                "value_template": "{{ value_json.label }}",
                "json_attributes_topic": state,
                "availability": [{"topic": topic} for topic in topics],
                "availability_mode": "all",
                "device": {"identifiers": [device], "name": self._base},
            }
        )

    def _topic(self, *names: str | None) -> str:
        return "/".join([self._base, *(topic_level(name) for name in names if name)])
