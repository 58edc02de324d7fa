"""Each event as JSON, posted to an address. It waits for the receiver, so it belongs behind a queue."""

import threading
import uuid
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import msgspec

from ....core.errors import GearshiftError, first_line
from ....core.progress import log
from ....core.urls import Url
from ..events import Event
from .contract import Output

CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}
TIMEOUT_S, CLOSING_S = 10, 1.5
FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 10.0
TRIES = 6  # where the receiver answers with an error; one that cannot be reached is waited for
TRY_LATER = (408, 429)


class Webhook(Output):
    wants = (Event,)
    closing_s = CLOSING_S

    def __init__(self, address: str) -> None:
        if address.strip().partition("://")[0].lower() not in CONNECTIONS:
            raise GearshiftError("--webhook is an address that starts with http:// or https://.")
        self._url, self._closed = Url.parse(address), threading.Event()
        self._headers = {"Content-Type": "application/json", "User-Agent": "gearshift"}
        if self._url.user is not None:
            login = f"{self._url.user}:{self._url.password or ''}".encode(errors="surrogateescape")
            self._headers["Authorization"] = f"Basic {b64encode(login).decode()}"

    def send(self, message: Event) -> None:
        headers = self._headers | {"Idempotency-Key": uuid.uuid4().hex}
        tries, wait_s = 0, FIRST_WAIT_S
        while not self._closed.is_set():
            try:
                status = self._post(msgspec.json.encode(message), headers)
            except (OSError, HTTPException) as error:
                reason = first_line(error) if isinstance(error, OSError) else "its reply is not HTTP"
            else:
                tries, reason = tries + 1, f"it answers {status}"
                if status < 300 or tries == TRIES or (status < 500 and status not in TRY_LATER):
                    self.trouble = None
                    if status >= 300:
                        raise OSError(reason)
                    return
            if not self.trouble:
                log.warning("The webhook at %s failed: %s. Trying again.", self._url.origin, reason)
            self.trouble = reason
            self._closed.wait(wait_s)
            wait_s = min(2 * wait_s, LONGEST_WAIT_S)

    def close(self) -> None:
        self._closed.set()

    def _post(self, body: bytes, headers: dict[str, str]) -> int:
        url, kind = self._url, CONNECTIONS[self._url.scheme]
        with closing(
            kind(url.host.strip("[]"), url.port or kind.default_port, timeout=TIMEOUT_S)
        ) as connection:
            connection.request("POST", "/" + url.quoted_path.removeprefix("/"), body, headers)
            return connection.getresponse().status
