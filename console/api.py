"""The routes behind the console's page. docs/console.md describes them."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from ..core import Box, GearshiftError
from ..devices.vision import as_jpeg, decoded, read_image
from ..runtime.types import Crop
from ..service.http.live_view import PREVIEW_SIDE
from ..service.http.requests import Handler
from ..service.http.server import jpeg_reply, json_reply
from ..service.site import Context
from .bodies import (
    CameraModel,
    Collect,
    Detector,
    Files,
    Labels,
    Named,
    NamedRule,
    NewCamera,
    Nothing,
    OfModel,
    Region,
    RegionOf,
    Renamed,
    Shape,
    ShapeOf,
    Version,
    Wrong,
)
from .cameras import first_picture, safe_to_show
from .models import Models
from .names import CAMERA, checked_name, checked_source
from .rules import Rules
from .sample_collector import SampleCollector
from .site_file import SiteFile
from .starter import COMMAND, NAME, Starter
from .supervisor import Supervisor
from .tracking import TrackingEditor

MAX_UPLOAD = 30 << 20
MAX_JSON = 8 << 20
THUMBNAIL = 320
LEAST_SIDE = 1e-4

T = TypeVar("T")
Query = Mapping[str, str]


@dataclass
class Api:
    _file: SiteFile
    _starter: Starter
    _models: Models
    _rules: Rules
    _service: Context
    _collector: SampleCollector
    _supervisor: Supervisor
    _stills: dict[str, bytes] = field(default_factory=dict)  # to draw on until the service has a picture

    @property
    def _tracking(self) -> TrackingEditor:
        return TrackingEditor(self._file)

    def routes(self) -> list[web.RouteDef]:
        file, models, edit = self._file, self._models, self._edit
        tracking = self._tracking
        posts: dict[str, tuple[type, Callable[[Any], object]]] = {
            "cameras/add": (NewCamera, edit(self._add_camera)),
            "cameras/model": (CameraModel, edit(lambda it: file.pick_model(it.name, it.model))),
            "cameras/remove": (Named, edit(lambda it: file.remove_camera(it.name))),
            "cameras/detect": (
                Detector,
                edit(lambda it: tracking.set_detector(it.name, it.detect, it.labels)),
            ),
            "shapes/put": (Shape, edit(self._put_shape)),
            "shapes/remove": (ShapeOf, edit(lambda it: tracking.remove(it.camera, it.kind, it.name))),
            "regions/put": (Region, edit(self._put_region)),
            "regions/remove": (RegionOf, edit(lambda it: file.remove_region(it.camera, it.name))),
            "models/add": (Named, edit(lambda it: file.add_model(checked_name(it.name), self._start()))),
            "models/remove": (Named, edit(lambda it: models.remove(it.name))),
            "models/rename": (Renamed, edit(lambda it: models.rename(it.was, checked_name(it.name)))),
            "versions/delete": (Version, edit(lambda it: models.delete_version(it.model, it.version))),
            "starter/renew": (Nothing, edit(lambda _: self._starter.renew())),
            "rules/put": (NamedRule, edit(lambda it: self._rules.put(it.name, it.rule, it.is_new))),
            "rules/remove": (Named, edit(lambda it: file.remove_rule(it.name))),
            "rules/try": (NamedRule, lambda it: {"alerts": self._rules.last_week(it.name, it.rule)}),
            "delete": (Files, lambda it: models.delete(it.model, it.files)),
            "teach": (OfModel, edit(lambda it: models.teach(it.model))),
            "use": (Version, edit(lambda it: models.use(it.model, it.version))),
            "collect": (Collect, lambda it: models.collect(it.model, self._collector.pools, it.count)),
            "label": (Labels, lambda it: models.label(it.model, it.labels)),
            "wrong": (Wrong, self._wrong),
        }
        gets: dict[str, Callable[[Query], object]] = {
            "site": lambda _: self._site(),
            "rules": lambda _: self._rules.described(),
            "detectors": lambda _: {"detectors": tracking.detectors()},
            "still": self._still,
            "examples": lambda query: models.examples(query.get("model", "")).listing(),
            "discarded": lambda query: models.examples(query.get("model", "")).discarded(),
            "example": self._thumbnail,
            "guesses": lambda query: models.guesses(query.get("model", "")),
            "version": self._version,
        }
        return [
            *(web.post(f"/api/{path}", _with_json(*route)) for path, route in posts.items()),
            *(web.get(f"/api/{path}", _with_query(work)) for path, work in gets.items()),
            web.post("/api/upload", self._upload),
        ]

    def _site(self) -> dict[str, object]:
        site: dict[str, object] = {
            "problem": self._supervisor.problem,
            "lesson": self._models.teaching_status(),
            "faster_starter": self._starter.offer(),
        }
        try:
            cameras = [self._camera(name) for name in self._file.config().cameras]
            starter = None if self._models.start() else {"advice": self._starter.advice(), "command": COMMAND}
            site["has_frigate"] = self._file.config().frigate is not None
            return site | {"cameras": cameras, "models": self._models.described(), "starter": starter}
        except GearshiftError as error:
            return site | {"problem": str(error), "cameras": None, "models": None, "starter": None}

    def _camera(self, name: str) -> dict[str, object]:
        layout = self._file.camera_config(name)
        return {
            "name": name,
            "source": safe_to_show(self._file.config().cameras[name].source),
            "model": layout.model,
            **self._tracking.described(name),
            "regions": [
                {"name": part, "box": region.box, "model": layout.model_of(part)}
                for part, region in layout.regions.items()
            ],
        }

    def _edit(self, change: Callable[[T], None]) -> Callable[[T], object]:
        def edit(given: T) -> object:
            change(given)
            return self._site()

        return edit

    def _start(self) -> str:
        return self._models.start() or NAME

    def _add_camera(self, given: NewCamera) -> None:
        site = self._file.path.parent
        config = self._file.config()
        name = checked_name(given.name)
        source = checked_source(given.source, site)
        is_video = not CAMERA.fullmatch(source)
        picture = first_picture(site / source if is_video else source, config.camera_config())
        self._file.add_camera(name, source, is_video, next(iter(config.models), name), self._start())
        self._stills[name] = as_jpeg(picture, PREVIEW_SIDE)

    def _put_region(self, given: Region) -> None:
        box = given.box and Box.of(given.box)
        if given.box and not (
            box
            and min(box) >= 0
            and min(box[2:]) >= LEAST_SIDE
            and box.is_in_fractions
            and box.lies_within((1, 1))
        ):
            raise GearshiftError("A box is X, Y, W and H as fractions, inside the picture.")
        name = given.name if given.name == given.was else checked_name(given.name)
        self._file.put_region(given.camera, name, given.was, given.box, given.model)

    def _put_shape(self, given: Shape) -> None:
        name = given.name if given.name == given.was else checked_name(given.name)
        self._tracking.put(given.camera, given.kind, name, given.was, given.points)

    def _wrong(self, given: Wrong) -> object:
        if event := self._service.live_view.recent.events.get(given.event or ""):
            camera, region, model = event.start.source, event.start.region, event.start.model
            picture = decoded(event.jpeg)
            when = event.time
        elif given.event:
            with self._service.live_view.history.opened() as history:
                entry, jpeg = history.event(given.event), history.picture(given.event)
            if not (entry and jpeg):
                raise GearshiftError("That picture is gone. Try a newer one.")
            camera, model = entry["camera"], entry["model"]
            region = None if "track" in entry else entry["region"]
            picture = decoded(jpeg)
            when = entry["start"]
        else:
            camera, region = given.camera, given.region
            crop = self._last_crop(camera, region, given.track)
            model = crop.place.model
            picture = crop.picture
            when = time.time()
        if camera in self._file.config().cameras:  # its model may have changed since
            layout = self._file.camera_config(camera)
            model = layout.model_of(region) if region in layout.parts else None
        if not model or model not in self._file.config().models:
            raise GearshiftError("That place has no model of its own to teach. Pick one for it under Draw.")
        file = self._models.examples_to_fill(model).add(picture, when, f"{camera} {region or ''}", "wrong")
        return {"model": model, "file": file}

    def _last_crop(self, camera: str, region: str | None, track: int | None) -> Crop:
        state = self._service.state.cameras.get(camera)
        last = state and state.last
        for crop in (*last.crops, *last.skipped) if last else ():
            if crop.place.region == region and track in (None, crop.place.track):
                return crop
        raise GearshiftError("That picture is gone. Try a newer one.")

    def _still(self, query: Query) -> web.Response:
        if not (jpeg := self._stills.get(query.get("camera", ""))):
            raise web.HTTPNotFound(text="That camera was not added since the console started.")
        return jpeg_reply(jpeg)

    def _thumbnail(self, query: Query) -> web.Response:
        path = self._models.examples(query.get("model", "")).wherever(query.get("file", ""))
        response = jpeg_reply(as_jpeg(read_image(path), THUMBNAIL))
        response.headers["Cache-Control"] = "private, max-age=600"
        return response

    def _version(self, query: Query) -> object:
        number = msgspec.convert(query.get("version", ""), int, strict=False)
        return self._models.versions(query.get("model", "")).summary(number)

    async def _upload(self, request: web.Request) -> web.Response:
        data = await _body(request, MAX_UPLOAD)
        query = request.query
        name, label = query.get("name", "The upload"), query.get("label")
        return await _reply(
            lambda: self._models.examples_to_fill(query.get("model", "")).upload(data, name, label)
        )


def _with_json(kind: type[T], work: Callable[[T], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        body = await _body(request, MAX_JSON)
        return await _reply(lambda: work(msgspec.json.decode(body, type=kind)))

    return handle


def _with_query(work: Callable[[Query], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return await _reply(lambda: work(request.query))

    return handle


async def _body(request: web.Request, most: int) -> bytes:
    refusal = web.HTTPRequestEntityTooLarge(most, 0, text=f"That is over the limit of {most >> 20} MB.")
    if (request.content_length or 0) > most:
        raise refusal
    try:
        return await request.clone(client_max_size=most + 1).read()
    except web.HTTPRequestEntityTooLarge:
        raise refusal from None


async def _reply(work: Callable[[], object]) -> web.Response:
    """The work runs on another thread, so that the live view goes on meanwhile."""
    result = await asyncio.to_thread(work)
    return result if isinstance(result, web.Response) else json_reply(result)
