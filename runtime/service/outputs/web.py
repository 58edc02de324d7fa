"""The latest answers, health, metrics and a preview over HTTP.

Viewers ask for each picture, so one that stalls holds a single response and nothing queues for it.
"""

import asyncio
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from ....core.errors import GearshiftError
from ....core.progress import log
from ....core.urls import HOST
from ....devices.pixels import as_jpeg
from ....devices.sources import Status, Stream
from ...governing.overload import Pace
from ...messages import CameraFrame, Cameras, CameraStatus, CropResult, Message
from ...result import Result
from ..events import Event
from .contract import Output, Queued
from .metrics import Metrics

PAGE = Path(__file__).with_name("preview.html")
PREVIEW_SIDE, PREVIEW_EVERY_S = 960, 0.1
STUCK_S = 60  # a camera that is online, but whose frames go unread
LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass
class _Camera:
    results: dict[str | None, Result | None]
    status: Status = "offline"
    last: CameraFrame | None = None
    heard: float = field(default_factory=time.monotonic)
    jpeg: tuple[float, bytes] = (0, b"")


class Web(Output):
    wants = (CropResult, CameraFrame, CameraStatus, Cameras, Pace, Event)

    def __init__(self, address: int | str, streams: Sequence[Stream], queues: Sequence[Queued]) -> None:
        found = re.fullmatch(HOST, f"127.0.0.1:{address}" if str(address).isdecimal() else str(address))
        if not found or int(found["port"] or 65536) > 65535:
            raise GearshiftError(f"--http takes a port such as 8080, or HOST:PORT, not '{address}'.")
        host = found["host"].strip("[]")
        self._cameras: dict[str, _Camera] = {}
        self._list(Cameras(streams, set()))
        self._pace = Pace()
        self._metrics, self._queues = Metrics(list(self._cameras), queues), queues

        app = web.Application(middlewares=[_local_only] * (host in LOOPBACK))
        pages = {"": self._page, "latest": self._latest, "health": self._health, "metrics": self._count}
        app.add_routes(
            web.get(f"/{path}", handler) for path, handler in (pages | {"picture": self._picture}).items()
        )
        self._loop, self._runner = (
            asyncio.new_event_loop(),
            web.AppRunner(app, access_log=None, shutdown_timeout=0.2),
        )
        self._thread = threading.Thread(target=self._loop.run_forever, name="gearshift web", daemon=True)
        self._thread.start()
        try:
            self._wait_for(self._runner.setup())
            self._wait_for(web.TCPSite(self._runner, host, int(found["port"])).start())
        except OSError as error:
            self.close()
            raise GearshiftError(
                f"Cannot listen on {found[0]}: {error.strerror}. Name another --http."
            ) from error
        log.info("Preview: http://%s:%d/", found["host"], self._runner.addresses[0][1])

    def send(self, message: Message | Event) -> None:
        self._metrics.count(message)
        if isinstance(message, Cameras):
            self._list(message)
        elif isinstance(message, Pace):
            self._pace = message
        elif not isinstance(message, Event) and (camera := self._cameras.get(message.camera)):
            camera.heard = time.monotonic()
            if isinstance(message, CropResult):
                camera.results[message.result.region] = message.result
            elif isinstance(message, CameraFrame):
                camera.last = message
            else:
                camera.status = message.status

    def close(self) -> None:
        self._wait_for(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _list(self, message: Cameras) -> None:
        cameras = {stream.name: self._cameras.get(stream.name) or _Camera({}) for stream in message.streams}
        for stream in message.streams:
            camera = cameras[stream.name]
            camera.results = {
                part: None if (stream.name, part) in message.outdated else camera.results.get(part)
                for part in stream.view.parts
            }
        self._cameras = cameras  # in one step, as the server's thread reads it

    def _wait_for(self, work: Any) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(body=PAGE.read_bytes(), content_type="text/html", charset="utf-8")

    async def _latest(self, _: web.Request) -> web.Response:
        return _json(
            {
                name: {
                    "status": camera.status,
                    "results": [result for result in camera.results.values() if result],
                    "size": camera.last and camera.last.frame.picture.shape[1::-1],
                    "regions": camera.last.regions if camera.last else {},
                    "dropped": camera.last.frame.dropped if camera.last else 0,
                }
                for name, camera in self._cameras.items()
            }
        )

    async def _health(self, _: web.Request) -> web.Response:
        cameras = {
            name: "stuck"
            if camera.status == "online" and time.monotonic() - camera.heard > STUCK_S
            else camera.status
            for name, camera in self._cameras.items()
        }
        ok = set(cameras.values()) <= {"online", "ended"}
        dropped = {queue.name: queue.dropped for queue in self._queues}
        health = {"ok": ok, "cameras": cameras, "dropped_outputs": dropped}
        return _json(health | self._pace._asdict(), 200 if ok else 503)

    async def _count(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.text(), content_type="text/plain", charset="utf-8")

    async def _picture(self, request: web.Request) -> web.Response:
        camera = self._cameras.get(request.query.get("camera", next(iter(self._cameras))))
        if not camera or not camera.last:
            raise web.HTTPNotFound(text="That camera has given no picture. /latest lists the cameras.")
        if time.monotonic() - camera.jpeg[0] > PREVIEW_EVERY_S:  # however many are watching
            camera.jpeg = time.monotonic(), as_jpeg(camera.last.frame.picture, PREVIEW_SIDE, 80)
        return web.Response(
            body=camera.jpeg[1], content_type="image/jpeg", headers={"Cache-Control": "no-store"}
        )


@web.middleware
async def _local_only(request: web.Request, handler: Any) -> web.StreamResponse:
    """Or a web page could point its own domain at 127.0.0.1 and watch the cameras."""
    found = re.fullmatch(HOST, request.host)
    if not found or found["host"].strip("[]") not in LOOPBACK:
        raise web.HTTPForbidden(
            text="Ask for this page as localhost, or name an address in --http HOST:PORT."
        )
    return await handler(request)


def _json(data: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), status=status, content_type="application/json")
