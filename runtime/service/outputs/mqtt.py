"""Events and availability over MQTT, announced so that Home Assistant finds them."""

import hashlib
import socket
import ssl
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from ....devices.errors import GearshiftError, first_line
from ....devices.progress import log
from ....devices.sources import Stream
from ....devices.urls import Url
from ...watching import Presence
from ..events import Event

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_S = 15
NOTHING = b'{"label":"none"}'


class Mqtt:
    """`send` waits for the broker, so it belongs behind a queue."""

    wants: tuple[type, ...] = (Event, Presence)

    def __init__(self, address: str, authority: str | None, streams: Sequence[Stream]) -> None:
        self._url = url = Url.parse(address if "://" in address else f"mqtt://{address}")
        self._base = unquote(url.path).strip("/") or f"gearshift/{_level(socket.gethostname())}"
        if url.scheme not in PORTS or set(self._base) & set("#+?\0") or (authority and url.scheme == "mqtt"):
            raise GearshiftError(
                "--mqtt is mqtt://HOST/TOPIC with no #, + or ?, or mqtts:// for TLS and --mqtt-ca."
            )
        self._retained = {f"{self._base}/availability": b"online"}  # said again at each connection
        for stream in streams:
            self._retained[self._topic(stream.name, "availability")] = b"offline"
            for region in stream.aim.regions or [None]:
                self._announce(stream.name, region)
        self._connected, self._closed, self._trouble = threading.Event(), False, ""

        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            try:
                client.tls_set_context(ssl.create_default_context(cafile=authority))
            except OSError as error:
                raise GearshiftError(f"{authority} is no readable certificate. Name a PEM file.") from error
        client.will_set(f"{self._base}/availability", b"offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._lost(first_line(sys.exc_info()[1] or OSError("no answer")))
        client.on_disconnect = lambda *_: self._lost(self._trouble or "the connection was lost")
        client.connect_async(url.host.strip("[]"), url.port or PORTS[url.scheme], KEEPALIVE_S)
        client.loop_start()

    def send(self, news: Event | Presence) -> None:
        if isinstance(news, Presence):
            self._publish(
                self._topic(news.camera, "availability"), b"online" if news.status == "online" else b"offline"
            )
            return
        payload = msgspec.json.encode(news)
        self._publish(self._topic(news.source, "events"), payload, retain=False)
        self._publish(
            self._topic(news.source, news.region, "label"), payload if news.event == "start" else NOTHING
        )

    def close(self) -> None:
        self._closed = True
        self._client.publish(f"{self._base}/availability", b"offline", retain=True)
        self._client.disconnect()
        self._connected.set()
        stopping = threading.Thread(target=self._client.loop_stop, daemon=True)  # it waits on a stuck broker
        stopping.start()
        stopping.join(1)

    def _publish(self, topic: str, payload: bytes, retain: bool = True) -> None:
        if retain:
            self._retained[topic] = payload
        self._connected.wait()
        sent = self._client.publish(topic, payload, qos=1, retain=retain)
        with suppress(RuntimeError):  # the connection has just gone, and paho sends it on the next
            while not (self._closed or sent.is_published()):
                sent.wait_for_publish(0.5)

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

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._lost(f"it answers '{reason}'")
            return
        log.info("Connected to %s, under the topic %s", self._url, self._base)
        for topic, payload in list(self._retained.items()):
            client.publish(topic, payload, retain=True)
        self._trouble = ""
        self._connected.set()

    def _lost(self, reason: str) -> None:
        if not self._closed:
            self._connected.clear()
            if reason != self._trouble:
                log.warning("The broker %s is not connected: %s. Trying again.", self._url, reason)
            self._trouble = reason

    def _topic(self, *names: str | None) -> str:
        return "/".join([self._base, *(_level(name) for name in names if name)])


def _level(name: str) -> str:
    """One level of a topic, whatever the name holds."""
    return quote(name, safe="")
