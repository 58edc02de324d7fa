"""The live view: the latest answers, pictures, health and metrics over HTTP.

Viewers ask for each picture, so one that stalls holds a single response and nothing queues for it.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

from ...bundle.manifest import Manifest
from ...core.box import Box
from ...core.cache import Cache
from ...core.progress import log
from ...core.threads import restarts
from ...devices.pixels import as_jpeg, cropped, seen_part
from ...devices.sources import Stream
from ..governing.overload import Pace
from ..messages import CameraFrame, Cameras, CameraStatus, CropResult
from ..options import RunOptions
from ..result import Result
from .events import Event, Snapshot
from .inputs.classify import classify_routes
from .inputs.inbox import Inbox
from .inputs.open_inference import OpenInference
from .inputs.requests import Requests
from .login import Login
from .outputs.contract import Guarded, Output, dropped_by_name
from .outputs.metrics import Metrics
from .outputs.recent import Recent
from .server import Address, Server, jpeg_reply, json_reply

PREVIEW_SIDE, PREVIEW_EVERY_S = 960, 0.1
STUCK_S = 60  # a camera that is online, but whose frames go unread
STALE_S, STALE_FRAMES = 3, 3  # after which the page stops showing its answers


@dataclass
class _Camera:
    results: dict[str | None, Result | None]
    state: CameraStatus
    rotate: int = 0
    is_steady: bool = True  # Frigate's send a picture only now and then
    last: CameraFrame | None = None
    heard: float = field(default_factory=time.monotonic)
    filmed: float = field(default_factory=time.monotonic)
    interval_s: float = 0  # between its last two frames
    jpeg: tuple[float, bytes] = (0, b"")

    def is_silent_for(self, seconds: float) -> bool:
        return self.is_steady and self.state.status == "online" and time.monotonic() - self.heard > seconds

    def seen(self, models: Mapping[str | None, Manifest]) -> dict[str, Box]:
        """Where a model's framing cuts something off: the part that it sees, in fractions of the crop."""
        if not (self.last and self.is_steady):
            return {}
        found = {}
        for result in filter(None, self.results.values()):
            manifest, box = models.get(result.model), self.last.regions.get(result.region or "")
            if not manifest:
                continue
            sizes = [
                gear.size for gear in manifest.gears if gear.name == result.gear
            ]  # none just after a reload
            framing = manifest.region_framing if box else manifest.framing
            shape = cropped(self.last.frame.picture, box).shape[:2]
            if sizes and (part := seen_part(shape, sizes[0], framing)):
                found[result.region or ""] = part
        return found

    def described(self) -> dict[str, object]:
        last = self.last
        return {
            **self.state.fields(),
            "stale": self.is_silent_for(max(STALE_S, STALE_FRAMES * self.interval_s)),
            "results": [result for result in self.results.values() if result],
            "size": last and last.frame.picture.shape[1::-1],
            "full_size": last and last.frame.full_shape(self.rotate)[1::-1],
            "regions": last.regions if last else {},
            "dropped": last.frame.dropped if last else 0,
        }


class LiveView(Output):
    """Its routes, for a server that may outlive it."""

    wants = (CropResult, CameraFrame, CameraStatus, Cameras, Pace, Event, Snapshot)

    def __init__(self) -> None:
        self.recent = Recent()
        self._cameras: dict[str, _Camera] = {}
        self._requests = Requests(lambda status: self._metrics.count_reply(status))
        self.open([], [], None, lambda _: False)

    def open(
        self,
        streams: Sequence[Stream],
        guards: Sequence[Guarded],
        inbox: Inbox | None,
        accept: Callable[[str], bool],
    ) -> "LiveView":
        """`accept` accepts a camera's new view."""
        self._list(Cameras(streams, are_all_known=False))
        self._requests.inbox, self._accept = inbox, accept
        self._pace = Pace()
        self._metrics, self._guards = Metrics(list(self._cameras), guards), guards
        return self

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/latest", self._latest),
            web.get("/recent", self._recent),
            web.get("/picture", self._picture),
            web.get("/health", self._health),
            web.get("/metrics", self._count),
            web.post("/accept-view", self._accept_view),
            *classify_routes(self._requests),
            *OpenInference(self._requests).routes(),
        ]

    def last_frame(self, camera: str) -> CameraFrame | None:
        return found.last if (found := self._cameras.get(camera)) else None

    def last_result(self, camera: str, region: str | None) -> Result | None:
        return found.results.get(region) if (found := self._cameras.get(camera)) else None

    def send(
        self, message: CropResult | CameraFrame | CameraStatus | Cameras | Pace | Event | Snapshot
    ) -> None:
        if isinstance(message, Snapshot):
            return self.recent.see_event(message)
        self._metrics.count(message)
        if isinstance(message, Cameras):
            self._list(message)
        elif isinstance(message, Pace):
            self._pace = message
        elif not isinstance(message, Event) and (camera := self._cameras.get(message.camera)):
            camera.heard = now = time.monotonic()
            if isinstance(message, CropResult):
                camera.results[message.result.region] = message.result
                self.recent.see_result(message.result)
            elif isinstance(message, CameraFrame):
                camera.last, camera.filmed, camera.interval_s = message, now, now - camera.filmed
            else:
                camera.state = message

    def close(self) -> None:
        self._cameras, self._are_all_known = {}, False

    def _list(self, message: Cameras) -> None:
        cameras = {}
        for stream in message.streams:
            camera = self._cameras.get(stream.name) or _Camera({}, CameraStatus.connecting(stream.name))
            cameras[stream.name], camera.rotate = camera, stream.view.rotate
            camera.is_steady = stream.origin is not None
            camera.results = {
                part: None if (stream.name, part) in message.outdated else camera.results.get(part)
                for part in stream.view.parts
            }
        self.recent.keep_only(cameras)
        self._cameras = cameras  # in one step, as the server's thread reads it
        self._are_all_known, self._models = message.are_all_known, message.models
        self._fallbacks = dict(message.fallbacks)

    async def _latest(self, _: web.Request) -> web.Response:
        cameras = self._cameras.items()
        return json_reply(
            {name: each.described() | {"seen": each.seen(self._models)} for name, each in cameras}
        )

    async def _recent(self, _: web.Request) -> web.Response:
        recent = {"events": self.recent.listed_events(), "history": self.recent.history()}
        return json_reply(recent | self._pace._asdict())

    async def _health(self, _: web.Request) -> web.Response:
        cameras = {
            name: "stuck" if camera.is_silent_for(STUCK_S) else camera.state.status
            for name, camera in self._cameras.items()
        }
        failing = {guard.name: problem for guard in self._guards if (problem := guard.problem())}
        ok = self._are_all_known and set(cameras.values()) <= {"online", "ended"} and not failing
        dropped = dropped_by_name(self._guards)
        health = {"ok": ok, "cameras": cameras, "dropped_outputs": dropped, "failing_outputs": failing}
        health |= {"restarted_threads": dict(restarts), "fallbacks": self._fallbacks}
        return json_reply(health | self._pace._asdict(), 200 if ok else 503)

    async def _accept_view(self, request: web.Request) -> web.Response:
        if not self._accept(request.query.get("camera", "")):
            raise web.HTTPConflict(
                text="No camera of that name has lost its view. /latest lists the cameras."
            )
        return json_reply({})

    async def _count(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.text(), content_type="text/plain", charset="utf-8")

    async def _picture(self, request: web.Request) -> web.Response:
        if "event" in request.query:
            if not (event := self.recent.events.get(request.query["event"])):
                raise web.HTTPNotFound(text="That event is forgotten. /recent lists the last ones.")
            return jpeg_reply(event.jpeg)
        camera = self._cameras.get(request.query.get("camera", next(iter(self._cameras), "")))
        if not camera or not camera.last:
            raise web.HTTPNotFound(text="That camera has given no picture. /latest lists the cameras.")
        if time.monotonic() - camera.jpeg[0] > PREVIEW_EVERY_S:  # however many are watching
            camera.jpeg = time.monotonic(), as_jpeg(camera.last.frame.picture, PREVIEW_SIDE, 80)
        return jpeg_reply(camera.jpeg[1])


class Web(LiveView):
    """With a server of its own."""

    def listen(self, options: RunOptions, config: Path | None, running: "Web | None") -> None:
        """One that is `running` on the same port gives it up, and gets it back if this one fails."""
        address = Address.parse(str(options.http))
        login = Login.of_service(address.is_local, options.anonymous, config, Cache(options.cache))
        with ExitStack() as undo:
            if running and running._server.address.port == address.port:
                running._server.stop_listening()
                undo.callback(running._server.listen)
            self._server = Server(address, self.routes(), login)
            undo.pop_all()
        log.info("Preview: %s", self._server.url)
        if not self._cameras:
            log.info("To classify a picture: curl --data-binary @photo.jpg %sclassify", self._server.url)

    def close(self) -> None:
        self._server.close()
