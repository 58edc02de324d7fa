"""`POST /classify`: a picture in, and its results out."""

from dataclasses import replace
from functools import partial

from aiohttp import web

from ....core.box import Box
from ....core.errors import GearshiftError
from ....devices.pixels import cropped, turned
from ....devices.sources import Frame
from ....devices.view import View
from ...crop import Crop
from ...tracks import box_crops
from ..server import json_reply
from .requests import MAX_CROPS, Requests


def classify_routes(requests: Requests) -> list[web.RouteDef]:
    return [requests.route("POST", "/classify", partial(_classify, requests))]


async def _classify(requests: Requests, request: web.Request) -> web.Response:
    if strange := request.query.keys() - {"box", "model"}:
        raise GearshiftError(f"/classify takes box=X,Y,W,H and model=NAME, not '{min(strange)}'.")
    boxes, view = [_box(text) for text in request.query.getall("box", [])], requests.served().view
    if len(boxes) > MAX_CROPS:
        raise GearshiftError(f"A request takes up to {MAX_CROPS} boxes, not {len(boxes)}.")
    if boxes or "model" in request.query or not view.regions:
        view = replace(view, model=requests.model(request.query.get("model")))
    data = await requests.body(request, "image")
    results = await requests.answer(data, partial(_cut, view, boxes), full_size=bool(boxes or view.regions))
    return json_reply({"results": results})


def _box(text: str) -> Box:
    if not (box := Box.of(map(float, text.split(",")))):
        raise GearshiftError(f"A box is X,Y,W,H, with a size above zero, not '{text}'.")
    return box


def _cut(view: View, boxes: list[Box], frame: Frame) -> list[Crop]:
    frame = replace(frame, picture=turned(frame.picture, view.rotate))
    if boxes:
        return [crop._replace(model=view.model) for crop in box_crops(frame, None, boxes, None)]
    regions = view.boxes("the picture", frame.picture.shape, frame.picture.shape)
    return [
        Crop(None, frame, cropped(frame.picture, regions.get(part or "")), None, view.model_of(part), part)
        for part in view.parts
    ]
