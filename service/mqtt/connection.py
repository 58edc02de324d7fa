"""A connection to an MQTT broker, kept up for ever."""

import socket
import ssl
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from ...core import GearshiftError, Url, first_line, log, persist

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_S = 15
MAIN = "mqtt"  # the connection that tells the log how it fares; the others fare alike

Listeners = Mapping[str, Callable[[MQTTMessage], None]]  # by topic filter; called on the connection's thread


class _Client(Client):
    name = MAIN

    def loop_forever(self, *arguments: Any, **options: Any) -> Any:
        """What its thread runs, and would die of."""
        return persist(self.name, partial(super().loop_forever, *arguments, **options))


class Connection:
    def __init__(self, address: str, authority: str | None, name: str = MAIN) -> None:
        self._url = url = Url.parse(address if "://" in address else f"mqtt://{address}")
        self.base = unquote(url.path).strip("/") or f"gearshift/{topic_level(socket.gethostname())}"
        if url.scheme not in PORTS or set(self.base) & set("#+?\0") or (authority and url.scheme == "mqtt"):
            raise GearshiftError(
                "--mqtt is mqtt://HOST/TOPIC with no #, + or ?, or mqtts:// for TLS and --mqtt-ca."
            )
        self.retained: dict[str, bytes] = {}  # said again at each connection
        self.connected = threading.Event()
        self.is_closed = False
        self.trouble: str | None = None
        self._listeners: Listeners = {}
        self._is_logged = name == MAIN

        self.client = client = _Client(CallbackAPIVersion.VERSION2)
        client.name = name
        client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            try:
                client.tls_set_context(ssl.create_default_context(cafile=authority))
            except OSError as error:
                raise GearshiftError(f"{authority} is no readable certificate. Name a PEM file.") from error
        client.reconnect_delay_set(1, 10)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._lost(first_line(sys.exc_info()[1] or OSError("no answer")))
        client.on_disconnect = lambda *_: self._lost(self.trouble or "the connection was lost")
        client.connect_async(url.host.strip("[]"), url.port or PORTS[url.scheme], KEEPALIVE_S)

    def start(self) -> None:
        self.client.loop_start()  # does nothing the second time

    def listen(self, listeners: Listeners) -> None:
        """To these topics, and to no others."""
        earlier = self._listeners
        self._listeners = listeners
        for topic in earlier.keys() - listeners.keys():
            self.client.unsubscribe(topic)
            self.client.message_callback_remove(topic)
        for topic in listeners.keys() - earlier.keys():
            self.client.message_callback_add(topic, lambda _, __, heard, hear=listeners[topic]: hear(heard))
            self.client.subscribe(topic)

    def close(self) -> None:
        self.is_closed = True
        self.client.disconnect()
        self.connected.set()
        stopping = threading.Thread(target=self.client.loop_stop, daemon=True)  # it waits on a stuck broker
        stopping.start()
        stopping.join(0.1)

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._lost(f"it answers '{reason}'")
            return
        if self._is_logged:
            log.info("Connected to %s, under the topic %s", self._url.origin, self.base)
        for topic, payload in list(self.retained.items()):
            client.publish(topic, payload, retain=True)
        for topic in self._listeners:
            client.subscribe(topic)
        self.trouble = None
        self.connected.set()

    def _lost(self, reason: str) -> None:
        if not self.is_closed:
            self.connected.clear()
            if self._is_logged and reason != self.trouble:
                log.warning("The broker %s is not connected: %s. Trying again.", self._url.origin, reason)
            self.trouble = reason


def topic_level(name: str) -> str:
    """One level of a topic, whatever the name holds."""
    return quote(name, safe="")
