"""The live view's routes: the latest answers, pictures, health and metrics, all read from the site's state.

Viewers ask for each picture, so one that stalls holds a single response and nothing queues for it.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from aiohttp import web

from ...core import VERSION, Box, GearshiftError, restarts
from ...devices.shapes import NO_SHAPES
from ...devices.vision import seen_part
from ..camera_state import CameraState
from ..request_queue import Interrupted, RequestQueue
from ..sinks.contract import Guard
from ..state import SiteState
from .classify import classify_routes
from .history import HistoryRoutes
from .metrics import Metrics
from .open_inference import OpenInference
from .previews import Previews
from .recent import Recent
from .requests import Requests
from .server import jpeg_reply, json_reply

STUCK_S = 60  # a camera that is online, but whose frames go unread
STALE_S = 3  # after which the page stops showing a camera's answers, unless it is a slow one
STALE_FRAMES = 3


class LiveView:
    def __init__(
        self,
        state: SiteState,
        queue: RequestQueue,
        guards: Callable[[], Sequence[Guard]],
        history: Callable[[], str | None],
    ) -> None:
        self.recent = Recent(state)
        self.previews = Previews()
        self.metrics = Metrics(state)
        self.history = HistoryRoutes(history)
        self._state = state
        self._guards = guards
        self._requests = Requests(queue, self.metrics.count_reply)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/latest", self._latest),
            web.get("/recent", self._recent),
            web.get("/picture", self._picture),
            web.get("/health", self._health),
            web.get("/metrics", self._metrics),
            web.post("/accept-view", self._accept_view),
            self._requests.route("POST", "/trigger", self._trigger),
            *self.history.routes(),
            *classify_routes(self._requests),
            *OpenInference(self._requests).routes(),
        ]

    async def _latest(self, _: web.Request) -> web.Response:
        return json_reply({name: self._described(camera) for name, camera in self._state.cameras.items()})

    async def _recent(self, _: web.Request) -> web.Response:
        recent = {"events": self.recent.listed_events(), "history": self.recent.history()}
        return json_reply(recent | self._state.pace._asdict())

    async def _health(self, _: web.Request) -> web.Response:
        state = self._state
        cameras = {
            name: "stuck" if camera.is_silent_for(STUCK_S) else camera.status.status
            for name, camera in state.cameras.items()
        }
        failing = {guard.sink.name: problem for guard in self._guards() if (problem := guard.problem())}
        ok = state.are_all_known and set(cameras.values()) <= {"online", "ended"} and not failing
        refusal = state.refusal
        ok = ok and not refusal
        models = state.models.items()
        health = {
            "ok": ok,
            "cameras": cameras,
            "dropped_outputs": self._dropped(),
            "failing_outputs": failing,
            "restarted_threads": dict(restarts),
            "gearshift": VERSION,
            "error": refusal and refusal.reason,
            "models": {state.name_of(name): self._health_of(name) for name, _ in models},
            "fallbacks": {each.bundle.short_name: each.fallback for _, each in models if each.fallback},
        }
        return json_reply(health | state.pace._asdict(), 200 if ok else 503)

    def _health_of(self, model: str | None) -> Mapping[str, object]:
        state = self._state
        cameras = state.cameras.items()
        doubts = {name: each.worth_a_check[model] for name, each in cameras if model in each.worth_a_check}
        troubles = {"error": state.error_of(model), "worth_a_check": doubts}
        version = state.models[model].bundle.version
        return {"version": version} | {key: value for key, value in troubles.items() if value}

    async def _accept_view(self, request: web.Request) -> web.Response:
        if not self._state.views.accept(request.query.get("camera", "")):
            raise web.HTTPConflict(text="No camera of that name has lost its view. /latest lists them.")
        return json_reply({})

    async def _trigger(self, request: web.Request) -> web.Response:
        if strange := request.query.keys() - {"camera", "region", "id"}:
            raise GearshiftError(f"/trigger takes camera, region and id, not '{min(strange)}'.")
        trigger = self._state.trigger(*map(request.query.get, ("camera", "region", "id")))
        # Shielded, since the part gets its verdict even if the sender has gone.
        if not (verdict := await asyncio.shield(asyncio.wrap_future(trigger.answer))):
            raise Interrupted
        return json_reply(verdict)

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=self.metrics.text(self._dropped()), content_type="text/plain", charset="utf-8"
        )

    async def _picture(self, request: web.Request) -> web.Response:
        if "event" in request.query:
            event = self.recent.events.get(request.query["event"])
            jpeg = event and ((event.heat_map if "heat" in request.query else None) or event.jpeg)
            jpeg = jpeg or await asyncio.to_thread(self.history.picture, request.query["event"])
            if not jpeg:
                raise web.HTTPNotFound(text="That event's picture is gone. /recent lists the last ones.")
            return jpeg_reply(jpeg)
        cameras = self._state.cameras
        camera = cameras.get(request.query.get("camera", next(iter(cameras), "")))
        if not camera or not camera.last:
            raise web.HTTPNotFound(text="That camera has given no picture. /latest lists the cameras.")
        return jpeg_reply(self.previews.jpeg(camera.last, request.query.get("shown")))

    def _dropped(self) -> dict[str, int]:
        counts = Counter[str]()
        for guard in self._guards():
            counts[guard.sink.name] += guard.dropped
        return counts

    def _described(self, camera: CameraState) -> dict[str, object]:
        last = camera.last
        results = camera.results
        places = [crop.place for crop in (*last.crops, *last.skipped)] if last else []
        own = [results[part] for part in camera.config.parts if part in results]
        shapes = (last and last.shapes) or NO_SHAPES
        boxes = {place.region: place.box for place in places if place.region}
        return {
            **camera.status.fields(),
            "stale": camera.is_silent_for(max(STALE_S, STALE_FRAMES * camera.interval_s)),
            "results": last.results if last and camera.config.tracking else own,
            "counts": self._state.counts(camera),
            "worth_a_check": {model or "": why for model, why in camera.worth_a_check.items()},
            "alerts": self._state.alerts.starts(camera.name),
            "size": last and last.frame.picture.shape[1::-1],
            "full_size": last and last.frame.full_shape(camera.config.rotate)[1::-1],
            "regions": {name: boxes[name] for name in camera.config.regions if name in boxes},
            "dropped": last.frame.dropped if last else 0,
            "seen": {} if camera.has_tracks else self._seen(camera),
            "tracks": bool(camera.config.tracking),
            "verdicts": self._state.verdicts_today(camera),
            "lines": {
                name: {"points": points, **camera.totals.of_line(name)}
                for name, points in shapes.lines.items()
            },
            "zones": {
                name: {
                    "points": points,
                    "count": sum(camera.in_zones.get(name, {}).values()),
                    "stays": camera.totals.of(name).total(),
                }
                for name, points in shapes.zones.items()
            },
        }

    def _seen(self, camera: CameraState) -> dict[str, Box]:
        """Where a model's framing cuts something off: the part that it sees, in fractions of the crop."""
        found = {}
        for crop in (*camera.last.crops, *camera.last.skipped) if camera.last else ():
            result = camera.results.get(crop.place.region)
            model = result and self._state.models.get(result.model)
            if result and model:
                manifest = model.bundle.manifest
                framing = manifest.framing if crop.place.is_whole_frame else manifest.region_framing
                sizes = [gear.size for gear in manifest.gears if gear.name == result.gear]
                if sizes and (part := seen_part(crop.picture.shape[:2], sizes[0], framing)):
                    found[result.region or ""] = part
        return found
