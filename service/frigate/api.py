"""Frigate's HTTP routes: its login, its cameras, an object's picture, and the sub label."""

import asyncio
import math
import ssl
from typing import Annotated, Any, NamedTuple

import aiohttp
import msgspec
from msgspec import Meta, Struct, field

from ...core import Box, GearshiftError, Url, first_line
from ...devices.vision import Picture, decoded

TIMEOUT_S = 5
CONNECTIONS = 8
MAX_REPLY = 32 << 20
LONGEST_SUB_LABEL = 100
PADDING, LEAST_SIDE = 1.1, 300  # of the square that Frigate cuts around an object
CROP = "snapshot.jpg?crop=1&bbox=0&timestamp=0&quality=95"
# The best first, with whether each is the whole frame. The snapshot has a box and a caption drawn on it.
SAVED = {"snapshot-clean.webp": True, "snapshot-clean.png": True, CROP: None, "thumbnail.jpg": False}

Pixel = Annotated[float, Meta(ge=-1e5, le=1e5)]
Corners = tuple[Pixel, Pixel, Pixel, Pixel]  # left, top, right and bottom, in Frigate's detect frame


class Unreachable(Exception):
    """For now. Its message is a reason, with no secret."""


class Refused(Unreachable):
    """Asking the same again will not help."""


class Detect(Struct):
    width: Annotated[int, Meta(gt=0)] | None = None
    height: Annotated[int, Meta(gt=0)] | None = None


class Objects(Struct):
    track: list[str] = []


class CameraSettings(Struct):
    detect: Detect = field(default_factory=Detect)
    objects: Objects = field(default_factory=Objects)


class Mqtt(Struct):
    topic_prefix: Annotated[str, Meta(pattern=r"^[^#+\x00]+\Z")] = "frigate"


class Settings(Struct):
    """The little that we read of Frigate's config."""

    cameras: dict[str, CameraSettings] = {}
    mqtt: Mqtt = field(default_factory=Mqtt)


class Located(NamedTuple):
    picture: Picture
    box: Box  # the object's own, in the picture
    is_whole: bool


class FrigateApi:
    def __init__(self, address: str, authority: str | None) -> None:
        url = Url.parse(address if "://" in address else f"http://{address}")
        if url.scheme not in ("http", "https") or "?" in url.path or (authority and url.scheme == "http"):
            raise GearshiftError(
                "--frigate is http://HOST:5000 or, for a login and --frigate-ca, https:// and the port 8971."
            )
        self.name = url.origin
        self._url = url
        self._tls = _trusting(authority)
        self._root = f"{url.origin}{url.quoted_path.rstrip('/').removesuffix('/api')}/api"
        self._token: str | None = None
        self._logging_in = asyncio.Lock()

    async def __aenter__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=CONNECTIONS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=10 * TIMEOUT_S, sock_connect=TIMEOUT_S, sock_read=TIMEOUT_S),
        )

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def settings(self) -> Settings:
        try:
            return msgspec.json.decode(await self._call("GET", "config") or b"{}", type=Settings)
        except msgspec.DecodeError as error:
            raise Unreachable("what answers there is not Frigate") from error

    async def picture(self, event: str, box: Corners, frame: Detect, has_ended: bool) -> Located | None:
        """The best frame of an object. Once it has ended Frigate gives only what it saved, if anything."""
        padded = None if has_ended else await self._picture(event, CROP, box, frame, None)
        if padded and not padded.is_whole:
            return padded
        for file, is_whole in SAVED.items():
            if found := await self._picture(event, file, box, frame, is_whole):
                return found
        return None

    async def set_sub_label(self, event: str, label: str, score: float) -> bool:
        """Whether Frigate still knew the event."""
        body = {"subLabel": label, "subLabelScore": min(max(round(score, 4), 1e-4), 1)}
        return await self._call("POST", f"events/{event}/sub_label", body) is not None

    async def _picture(
        self, event: str, file: str, box: Corners, frame: Detect, is_whole: bool | None
    ) -> Located | None:
        if (data := await self._call("GET", f"events/{event}/{file}")) is None:
            return None
        try:
            return _located(await asyncio.to_thread(decoded, data), box, frame, is_whole)
        except GearshiftError:
            return None

    async def _call(self, method: str, path: str, body: Any = None) -> bytes | None:
        """None where there is no such thing."""
        try:
            token = self._token or await self._log_in(None)
            status, data = await self._send(method, path, body, token)
            if status == 401 and token:  # it lasts a day, and a restart may end it sooner
                status, data = await self._send(method, path, body, await self._log_in(token))
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(
                "its certificate is not trusted; give the current one as --frigate-ca"
            ) from error
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, UnicodeError) as error:
            raise Unreachable(getattr(error, "strerror", None) or "it does not answer") from error
        if status == 401:
            raise Unreachable("it needs a user and a password in its address")
        if status == 403:
            raise Refused("it forbids that; sub labels need a user with the admin role")
        if status not in (200, 404):
            kind = Unreachable if status >= 500 else Refused
            raise kind(f"it answers {status}" + "; port 8971 needs https://" * (status == 400))
        return data if status == 200 else None

    async def _send(self, method: str, path: str, body: Any, token: str | None) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        data = bytearray()
        async with self._session.request(
            method, f"{self._root}/{path}", json=body, headers=headers, allow_redirects=False
        ) as reply:
            async for chunk in reply.content.iter_any():
                data += chunk
                if len(data) > MAX_REPLY:
                    raise Unreachable(f"it sends over {MAX_REPLY >> 20} MB")
            return reply.status, bytes(data)

    async def _log_in(self, refused: str | None) -> str | None:
        """Once, however many calls were refused together."""
        async with self._logging_in:
            if self._url.user is not None and self._token == refused:
                login = {"user": self._url.user, "password": self._url.password or ""}
                async with self._session.post(
                    f"{self._root}/login", json=login, allow_redirects=False
                ) as reply:
                    if reply.status == 401:
                        raise Unreachable("it refuses the user or the password")
                    # Its name is a setting. Where logins are switched off there is none.
                    self._token = next((each.value for each in reply.cookies.values()), None)
            return self._token


def _trusting(authority: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise GearshiftError(f"{authority} is no readable certificate: {first_line(error)}.") from error
    if authority:  # Frigate makes its own out to the name *, which fits no host
        context.check_hostname = False
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _located(picture: Picture, box: Corners, frame: Detect, is_whole: bool | None) -> Located | None:
    """The picture is the padded square or the whole frame, at any scale. Its shape may have to tell."""
    rows, columns = picture.shape[:2]
    left, top, right, bottom = box
    side = max(max(right - left, bottom - top) * PADDING // 4 * 4, LEAST_SIDE)
    x, width = _slid((left + right) / 2, side, frame.width or math.inf)
    y, height = _slid((top + bottom) / 2, side, frame.height or math.inf)
    if is_whole is None:
        has_its_shape = abs(columns / rows * height / width - 1) <= 0.02
        is_whole = (columns, rows) == (frame.width, frame.height) or not has_its_shape
    if is_whole:
        x = 0
        y = 0
        width = frame.width or columns
        height = frame.height or rows
    own = Box(left - x, top - y, right - left, bottom - top).in_pixels(
        picture.shape, (int(height), int(width))
    )
    return Located(picture, own, bool(is_whole)) if own.width > 0 and own.height > 0 else None


def _slid(centre: float, side: float, whole: float) -> tuple[float, float]:
    """Where the square starts once it is inside the frame, and how much of it fits."""
    return max(min(int(centre - side / 2), whole - side), 0), min(side, whole)
