"""`POST /classify`: a picture in, and its results out."""

from dataclasses import replace
from functools import partial

from aiohttp import web

from ...core import Box, GearshiftError
from ...runtime.proposers import BoxProposer, RegionProposer
from .requests import MAX_CROPS, Requests
from .server import json_reply


def classify_routes(requests: Requests) -> list[web.RouteDef]:
    return [requests.route("POST", "/classify", partial(_classify, requests))]


async def _classify(requests: Requests, request: web.Request) -> web.Response:
    if strange := request.query.keys() - {"box", "model"}:
        raise GearshiftError(f"/classify takes box=X,Y,W,H and model=NAME, not '{min(strange)}'.")
    boxes = [_box(text) for text in request.query.getall("box", [])]
    config = requests.served().config
    if len(boxes) > MAX_CROPS:
        raise GearshiftError(f"A request takes up to {MAX_CROPS} boxes, not {len(boxes)}.")
    if boxes or "model" in request.query or not config.regions:
        config = replace(config, model=requests.model(request.query.get("model")))
    data = await requests.body(request, "image")
    proposer = BoxProposer(boxes, model=config.model) if boxes else RegionProposer(config)
    results = await requests.answer(data, proposer, config.rotate, full_size=bool(boxes or config.regions))
    return json_reply({"results": results})


def _box(text: str) -> Box:
    if not (box := Box.of(map(float, text.split(",")))):
        raise GearshiftError(f"A box is X,Y,W,H, with a size above zero, not '{text}'.")
    return box
