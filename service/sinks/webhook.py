"""Each event as JSON, posted to an address."""

import threading
import uuid
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import msgspec

from ...core import GearshiftError, Url, back_off, first_line, log
from ...devices.vision import as_jpeg
from ...runtime.events.event import Event, Snapshot
from ..site import Site
from ..state import SiteState
from .contract import BACKLOG, Sink

CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}
TIMEOUT_S = 10
CLOSING_S = 1.5
PICTURE_SIDE = 640
FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 10.0
TRIES = 6  # where the receiver answers with an error; one that cannot be reached is waited for
TRY_LATER = (408, 429)


def open_sink(site: Site) -> Sink:
    return Webhook(site.config.webhook or "")


class Webhook(Sink):
    name = "webhook"
    wants = (Event, Snapshot, SiteState)
    closing_s = CLOSING_S

    def __init__(self, address: str) -> None:
        if address.strip().partition("://")[0].lower() not in CONNECTIONS:
            raise GearshiftError("--webhook is an address that starts with http:// or https://.")
        self._url = Url.parse(address)
        self._closed = threading.Event()
        self._trouble: str | None = None
        self._alert: Event | None = None
        self._headers = {"Content-Type": "application/json", "User-Agent": "gearshift"}
        if self._url.user is not None:
            login = f"{self._url.user}:{self._url.password or ''}".encode(errors="surrogateescape")
            self._headers["Authorization"] = f"Basic {b64encode(login).decode()}"

    def backlog(self) -> int:
        return BACKLOG

    def problem(self) -> str | None:
        return self._trouble

    def items(self, record: Event | Snapshot | SiteState) -> Iterator[Event | dict[str, object]]:
        """An alert's start waits for its picture, which is the next record if it has one."""
        alert = self._alert
        self._alert = None
        if alert and isinstance(record, Snapshot) and record.start is alert:
            yield msgspec.to_builtins(alert) | {"picture": as_jpeg(record.picture, PICTURE_SIDE)}
        elif alert:
            yield alert
        if isinstance(record, Event) and record.rule and record.event == "start":
            self._alert = record
        elif isinstance(record, Event):
            yield record

    def send(self, item: Event | dict[str, object]) -> None:
        headers = self._headers | {"Idempotency-Key": uuid.uuid4().hex}
        replies = 0
        for wait_s in back_off(FIRST_WAIT_S, LONGEST_WAIT_S):
            try:
                status = self._post(msgspec.json.encode(item), headers)
            except (OSError, HTTPException) as error:
                reason = first_line(error) if isinstance(error, OSError) else "its reply is not HTTP"
            else:
                replies += 1
                reason = f"it answers {status}"
                if replies == TRIES or (status < 500 and status not in TRY_LATER):
                    self._trouble = None
                    if status >= 300:
                        raise OSError(reason)
                    return
            if not self._trouble:
                log.warning("The webhook at %s failed: %s. Trying again.", self._url.origin, reason)
            self._trouble = reason
            if self._closed.wait(wait_s):
                return

    def close(self) -> None:
        self._closed.set()

    def _post(self, body: bytes, headers: dict[str, str]) -> int:
        url = self._url
        kind = CONNECTIONS[url.scheme]
        with closing(kind(url.host.strip("[]"), url.port or kind.default_port, timeout=TIMEOUT_S)) as client:
            client.request("POST", "/" + url.quoted_path.removeprefix("/"), body, headers)
            return client.getresponse().status
