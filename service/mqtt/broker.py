"""Publishing to a broker, and telling it whether this service is there."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from .connection import Connection, Listeners, topic_level

ONLINE = b"online"
OFFLINE = b"offline"
REMOVED = b""  # a broker drops a retained topic that is given this, and Home Assistant its entity


class Publication(NamedTuple):
    topic: str
    payload: bytes
    expires: float = math.inf  # on the monotonic clock


class Broker:
    def __init__(self, address: str, authority: str | None, service: str) -> None:
        # A connection has one last will, and there are two topics to turn offline.
        self._own, self._shared = Connection(address, authority), Connection(address, authority, "last will")
        self.retained = self._own.retained
        self.availability = self.topic("services", service, "availability")
        self._wills = {self._own: self.availability, self._shared: self.topic("availability")}
        for connection, topic in self._wills.items():
            connection.client.will_set(topic, OFFLINE, qos=1, retain=True)
            connection.retained[topic] = ONLINE
        self._shared.listen({self.topic("availability"): self._stay_online})
        self.listen({})

    def topic(self, *names: str | None) -> str:
        return "/".join([self._own.base, *(topic_level(name) for name in names if name)])

    def listen(self, listeners: Listeners) -> None:
        cameras = f"{self.topic()}/+/availability"
        self._own.listen({**listeners, self.availability: self._stay_online, cameras: self._stay_online})

    def start(self) -> None:
        for connection in self._wills:
            connection.start()

    def problem(self) -> str | None:
        return self._own.trouble

    def publish(self, publication: Publication) -> None:
        """Waits for the broker. A state that has changed meanwhile is skipped, so none is replayed."""
        topic, payload, expires = publication
        self._own.connected.wait()
        if time.monotonic() > expires or self.retained.get(topic, payload) != payload:
            return
        qos = int(expires == math.inf)  # paho would send the other kind again after an outage
        sent = self._own.client.publish(topic, payload, qos, topic in self.retained)
        with suppress(RuntimeError):  # the connection has just gone, and paho sends it on the next
            while not (self._own.is_closed or sent.is_published()):
                sent.wait_for_publish(0.5)

    def remove(self, topic: str) -> None:
        """Unless it is in use. This does not wait."""
        if topic not in self.retained and topic not in self._shared.retained:
            self._own.client.publish(topic, REMOVED, 1, retain=True)

    def close(self) -> None:
        for connection, topic in self._wills.items():
            connection.retained[topic] = OFFLINE
            connection.client.publish(topic, OFFLINE, retain=True)
            connection.close()

    def _stay_online(self, heard: MQTTMessage) -> None:
        """Says `online` again after another service's goodbye, or our last run's will, has said `offline`."""
        for connection in self._wills:
            if connection.retained.get(heard.topic) == ONLINE != heard.payload:
                connection.client.publish(heard.topic, ONLINE, retain=True)
