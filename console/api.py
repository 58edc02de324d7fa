"""The routes behind the console's page. docs/reference.md describes them."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from ..core import GearshiftError
from ..devices.vision import as_jpeg, decoded, read_image
from ..runtime.types import Crop
from ..service.http.requests import Handler
from ..service.http.server import jpeg_reply, json_reply
from ..service.site import Context
from .bodies import (
    Alike,
    Ask,
    CameraModel,
    ChangedCamera,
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
    Regions,
    Renamed,
    Shadowed,
    Shape,
    ShapeOf,
    Version,
    Wrong,
)
from .cameras import CameraEditor, safe_to_show
from .checks import Checks
from .example_store import KEPT_DAYS, InAnotherClass
from .labelling_aid import LabellingAid
from .models import Models
from .names import checked_name
from .regions import RegionEditor
from .rules import Rules
from .sample_collector import SampleCollector
from .site_file import SiteFile
from .starter import COMMAND, NAME, Starter
from .supervisor import Supervisor
from .tracking import TrackingEditor

MAX_UPLOAD = 30 << 20
MAX_JSON = 8 << 20
THUMBNAIL = 320

T = TypeVar("T")
Query = Mapping[str, str]


@dataclass
class Api:
    _file: SiteFile
    _starter: Starter
    _models: Models
    _rules: Rules
    _checks: Checks
    _service: Context
    _collector: SampleCollector
    _supervisor: Supervisor

    def __post_init__(self) -> None:
        self._cameras = CameraEditor(self._file)
        self._tracking = TrackingEditor(self._file)

    def routes(self) -> list[web.RouteDef]:
        file, models, edit = self._file, self._models, self._edit
        cameras, tracking, checks = self._cameras, self._tracking, self._checks
        regions = RegionEditor(file)
        aid = LabellingAid(file, models)
        posts: dict[str, tuple[type, Callable[[Any], object]]] = {
            "cameras/add": (NewCamera, edit(lambda it: cameras.add(it, self._start()))),
            "cameras/change": (ChangedCamera, edit(cameras.change)),
            "cameras/model": (CameraModel, edit(lambda it: cameras.pick_model(it.name, it.model))),
            "cameras/remove": (Named, edit(lambda it: cameras.remove(it.name))),
            "cameras/detect": (
                Detector,
                edit(lambda it: tracking.set_detector(it.name, it.detect, it.labels)),
            ),
            "shapes/put": (Shape, edit(self._put_shape)),
            "shapes/remove": (ShapeOf, edit(lambda it: tracking.remove(it.camera, it.kind, it.name))),
            "regions/put": (Region, edit(regions.put)),
            "regions/remove": (RegionOf, edit(lambda it: regions.replace(it.camera, [it.name], []))),
            "regions/replace": (Regions, edit(lambda it: regions.replace(it.camera, it.remove, it.add))),
            "models/add": (Named, edit(lambda it: file.add_model(checked_name(it.name), self._start()))),
            "models/remove": (Named, edit(lambda it: models.remove(it.name))),
            "models/rename": (Renamed, edit(lambda it: models.rename(it.was, checked_name(it.name)))),
            "versions/delete": (Version, edit(self._delete_version)),
            "starter/renew": (Nothing, edit(lambda _: self._starter.renew())),
            "rules/put": (NamedRule, edit(lambda it: self._rules.put(it.name, it.rule, it.is_new))),
            "rules/remove": (Named, edit(lambda it: file.remove_rule(it.name))),
            "rules/try": (NamedRule, lambda it: {"alerts": self._rules.last_week(it.name, it.rule)}),
            "delete": (Files, lambda it: models.delete(it.model, it.files)),
            "teach": (OfModel, edit(lambda it: models.teach(it.model))),
            "use": (Version, edit(self._use)),
            "shadow": (Shadowed, edit(lambda it: checks.set_shadow(it.model, it.version))),
            "check/ask": (Ask, lambda it: checks.ask(it.model, it.of_the_shadow)),
            "alike": (Alike, lambda it: aid.alike(it.model, it.files, it.like)),
            "collect": (Collect, lambda it: aid.collect(it.model, self._collector.pools, it.count)),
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
            "guesses": lambda query: aid.guesses(query.get("model", "")),
            "check": lambda query: checks.described(query.get("model", "")),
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
            "kept_days": KEPT_DAYS,
        }
        try:
            cameras = [self._camera(name) for name in self._file.config().cameras]
            starter = None if self._models.start() else {"advice": self._starter.advice(), "command": COMMAND}
            site["has_frigate"] = self._file.config().frigate is not None
            described = self._models.described(self._service.state)
            models = [each | {"shadow": self._checks.shadowed(str(each["name"]))} for each in described]
            return site | {"cameras": cameras, "models": models, "starter": starter}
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

    def _use(self, given: Version) -> None:
        self._models.use(given.model, given.version)
        self._checks.set_shadow(given.model, None)

    def _delete_version(self, given: Version) -> None:
        self._models.delete_version(given.model, given.version)
        if self._checks.shadowed(given.model) == given.version:
            self._checks.set_shadow(given.model, None)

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
            crop = self._crop_on_the_screen(given)
            model = crop.place.model
            picture = crop.picture
            when = crop.frame.unix_time
        if camera in self._file.config().cameras:  # its model may have changed since
            layout = self._file.camera_config(camera)
            model = layout.model_of(region) if region in layout.parts else None
        if not model or model not in self._file.config().models:
            raise GearshiftError("That place has no model of its own to teach. Pick one for it under Draw.")
        file = self._models.examples_to_fill(model).add(picture, when, f"{camera} {region or ''}", "wrong")
        return {"model": model, "file": file}

    def _crop_on_the_screen(self, given: Wrong) -> Crop:
        """A track's box may be drawn before a picture that shows it has come."""
        state = self._service.state.cameras.get(given.camera)
        shown = self._service.live_view.previews.shown(given.shown or "")
        latest = state.last if state and (not given.shown or given.track is not None) else None
        for record in (each for each in (shown, latest) if each and each.camera == given.camera):
            for crop in (*record.crops, *record.skipped):
                if crop.place.region == given.region and given.track in (None, crop.place.track):
                    return crop
        raise GearshiftError("That picture is gone. Try a newer one.")

    def _still(self, query: Query) -> web.Response:
        if not (jpeg := self._cameras.stills.get(query.get("camera", ""))):
            raise web.HTTPNotFound(text="That camera has given no picture yet.")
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
        model = query.get("model", "")
        try:
            return await _reply(lambda: self._models.examples_to_fill(model).upload(data, name, label))
        except InAnotherClass as found:
            return json_reply(dict(zip(("file", "label"), found.args, strict=True)), HTTPStatus.CONFLICT)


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
