"""The connection to an MQTT broker, kept up for ever."""

import socket
import ssl
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from ....core.errors import GearshiftError, first_line
from ....core.progress import log
from ....core.threads import persist
from ....core.urls import Url
from .contract import Output

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_S = 15


class _Client(Client):
    def loop_forever(self, *arguments: Any, **options: Any) -> Any:
        """What its thread runs, and would die of."""
        return persist("mqtt", partial(super().loop_forever, *arguments, **options))


class Broker(Output):
    """`send` waits for the broker, so it belongs behind a queue."""

    def __init__(self, address: str, authority: str | None) -> None:
        self._url = url = Url.parse(address if "://" in address else f"mqtt://{address}")
        self.base = unquote(url.path).strip("/") or f"gearshift/{topic_level(socket.gethostname())}"
        if url.scheme not in PORTS or set(self.base) & set("#+?\0") or (authority and url.scheme == "mqtt"):
            raise GearshiftError(
                "--mqtt is mqtt://HOST/TOPIC with no #, + or ?, or mqtts:// for TLS and --mqtt-ca."
            )
        self.retained = {f"{self.base}/availability": b"online"}  # said again at each connection
        self._connected, self._closed = threading.Event(), False

        self._client = client = _Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            try:
                client.tls_set_context(ssl.create_default_context(cafile=authority))
            except OSError as error:
                raise GearshiftError(f"{authority} is no readable certificate. Name a PEM file.") from error
        client.will_set(f"{self.base}/availability", b"offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._lost(first_line(sys.exc_info()[1] or OSError("no answer")))
        client.on_disconnect = lambda *_: self._lost(self.trouble or "the connection was lost")
        client.connect_async(url.host.strip("[]"), url.port or PORTS[url.scheme], KEEPALIVE_S)

    def start(self) -> None:
        self._client.loop_start()  # does nothing the second time

    def send(self, message: tuple[str, bytes]) -> None:
        """A retained topic gets what holds by now, so that a backlog replays no old state."""
        topic, payload = message
        self._connected.wait()
        sent = self._client.publish(topic, self.retained.get(topic, payload), 1, topic in self.retained)
        with suppress(RuntimeError):  # the connection has just gone, and paho sends it on the next
            while not (self._closed or sent.is_published()):
                sent.wait_for_publish(0.5)

    def close(self) -> None:
        self._closed = True
        self._client.publish(f"{self.base}/availability", b"offline", retain=True)
        self._client.disconnect()
        self._connected.set()
        stopping = threading.Thread(target=self._client.loop_stop, daemon=True)  # it waits on a stuck broker
        stopping.start()
        stopping.join(0.3)

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._lost(f"it answers '{reason}'")
            return
        log.info("Connected to %s, under the topic %s", self._url, self.base)
        for topic, payload in list(self.retained.items()):
            client.publish(topic, payload, retain=True)
        self.trouble = None
        self._connected.set()

    def _lost(self, reason: str) -> None:
        if not self._closed:
            self._connected.clear()
            if reason != self.trouble:
                log.warning("The broker %s is not connected: %s. Trying again.", self._url, reason)
            self.trouble = reason


def topic_level(name: str) -> str:
    """One level of a topic, whatever the name holds."""
    return quote(name, safe="")
