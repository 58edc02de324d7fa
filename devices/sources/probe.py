"""Why a network camera does not open. OpenCV only says that it did not."""

import re
import socket
from dataclasses import replace

from ...core import Url

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
PATIENCE_S = 2.0
NO_VIDEO = "It answers, but sends no video that can be read. Check the rest of its address."


def probe(url: Url) -> str:
    """Asks without the login, so that a camera does not count another wrong password."""
    try:
        with _connect(url) as connection:
            return _meaning(_status(connection, url), url)
    except (socket.gaierror, UnicodeError):
        return "Its host name is not known. Check the spelling."
    except OSError as error:
        return f"It cannot be reached: {error.strerror or 'no reply'}. Check its address, power and cable."


def is_reachable(url: Url) -> bool:
    try:
        _connect(url).close()
    except (OSError, UnicodeError):
        return False
    return True


def _connect(url: Url) -> socket.socket:
    return socket.create_connection((url.host.strip("[]"), url.port or PORTS[url.scheme]), PATIENCE_S)


def _status(connection: socket.socket, url: Url) -> int | None:
    """0 for anything but a status line, and None for silence."""
    if url.scheme.endswith("s"):
        return 0
    address = replace(url, user=None, password=None).with_secrets()
    request = (
        f"DESCRIBE {address} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp"
        if url.scheme == "rtsp"
        else f"GET {url.quoted_path or '/'} HTTP/1.0\r\nHost: {url.host}"
    )
    connection.sendall(f"{request}\r\n\r\n".encode())
    try:
        found = re.match(rb"\w+/[\d.]+ (\d{3})", connection.recv(64))
    except TimeoutError:
        return None
    return int(found[1]) if found else 0


def _meaning(status: int | None, url: Url) -> str:
    if status is None:
        return "It takes the connection and then says nothing. Restart it."
    if status in (401, 403) and url.user:
        return "It gives no video for this login. Check the user, the password and the path."
    if status in (401, 403):
        return f"It asks for a login. Write {url.scheme}://USER:PASSWORD before the host, with an @ between."
    return "It has no stream at this path. Check the rest of its address." if status == 404 else NO_VIDEO
