"""The Open Inference Protocol (KServe's version 2), with Triton's binary tensors."""

import asyncio
import struct
from base64 import b64decode
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct

from ...core import GearshiftError
from ...devices.camera_config import CameraConfig
from ...runtime.proposers import RegionProposer
from ...runtime.types import Result
from .requests import MAX_CROPS, Requests
from .server import json_reply

HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"  # the only one of each model
INPUT = "image"
OUTPUTS = {"label": "BYTES", "score": "FP32"}
LENGTH = struct.Struct("<I")  # before each of a tensor's byte strings


class _Parameters(Struct):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = 0
    shared_memory_region: str = ""


class _Output(Struct):
    name: str
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)


class _Input(_Output, kw_only=True):
    datatype: str
    shape: list[int]
    data: msgspec.Raw = msgspec.Raw(b"[]")  # unread until its type is known


class _Request(Struct):
    inputs: list[_Input]
    outputs: list[_Output] = []
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)
    id: str | None = None


class OpenInference:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests

    def routes(self) -> list[web.RouteDef]:
        routes = [
            ("GET", "/v2", self._server),
            ("GET", "/v2/health/live", self._live),
            ("GET", "/v2/health/ready", self._ready),
            ("POST", "/v2/repository/index", self._index),
        ]
        for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
            routes += [
                ("GET", model, self._metadata),
                ("GET", f"{model}/ready", self._model_ready),
                ("GET", f"{model}/config", self._config),
                ("POST", f"{model}/infer", self._infer),
            ]
        return [self._requests.route(*route) for route in routes]

    async def _server(self, _: web.Request) -> web.Response:
        extensions = ["binary_tensor_data", "model_configuration"]
        return json_reply({"name": "gearshift", "version": version("gearshift"), "extensions": extensions})

    async def _live(self, _: web.Request) -> web.Response:
        return json_reply({"live": True})

    async def _ready(self, _: web.Request) -> web.Response:
        return json_reply({"ready": bool(self._requests.served())})

    async def _index(self, _: web.Request) -> web.Response:
        names = self._requests.served().models
        return json_reply([{"name": name, "version": VERSION, "state": "READY"} for name in names])

    async def _model_ready(self, request: web.Request) -> web.Response:
        return json_reply({"name": self._name(request), "ready": True})

    async def _metadata(self, request: web.Request) -> web.Response:
        inputs, outputs = (
            [{"name": name, "datatype": kind, "shape": [-1]} for name, kind in tensors.items()]
            for tensors in ({INPUT: "BYTES"}, OUTPUTS)
        )
        about = {"name": self._name(request), "versions": [VERSION], "platform": "gearshift"}
        return json_reply(about | {"inputs": inputs, "outputs": outputs})

    async def _config(self, request: web.Request) -> web.Response:
        kinds = {"BYTES": "TYPE_STRING", "FP32": "TYPE_FP32"}
        inputs, outputs = (
            [{"name": name, "data_type": kinds[kind], "dims": [-1]} for name, kind in tensors.items()]
            for tensors in ({INPUT: "BYTES"}, OUTPUTS)
        )
        about = {"name": self._name(request), "platform": "gearshift", "max_batch_size": 0}
        return json_reply(about | {"input": inputs, "output": outputs})

    async def _infer(self, request: web.Request) -> web.Response:
        model = self._requests.model(name := self._name(request))
        asked, pictures = _parsed(await self._requests.body(request), request.headers.get(HEADER_LENGTH))

        async def answer(at: int) -> Result:
            try:
                return (await self._requests.answer(pictures[at], RegionProposer(CameraConfig(model=model))))[
                    0
                ]
            except GearshiftError as error:
                raise GearshiftError(f"Image {at}: {error}") from error

        answers = [asyncio.ensure_future(answer(at)) for at in range(len(pictures))]
        try:
            return _reply(name, asked, await asyncio.gather(*answers))
        finally:
            for each in answers:
                each.cancel()

    def _name(self, request: web.Request) -> str:
        self._requests.model(name := request.match_info["model"])
        if request.match_info.get("version", VERSION) != VERSION:
            raise web.HTTPNotFound(text=f"'{name}' has only the version {VERSION}.")
        return name


def _parsed(body: bytes, header_length: str | None) -> tuple[_Request, list[bytes | memoryview]]:
    try:
        split = len(body) if header_length is None else int(header_length)
        asked = msgspec.json.decode(memoryview(body)[:split], type=_Request)
        if [(each.name, each.datatype) for each in asked.inputs] != [(INPUT, "BYTES")]:
            raise GearshiftError(f"The one input is '{INPUT}': BYTES [N] of encoded pictures, such as JPEG.")
        pictures = _pictures(image := asked.inputs[0], memoryview(body)[split:])
    except (ValueError, RecursionError, msgspec.DecodeError, struct.error) as error:
        raise GearshiftError(f"That is no inference request: {error}.") from error
    if not 1 <= len(pictures) <= MAX_CROPS:
        raise GearshiftError(f"A request takes from 1 to {MAX_CROPS} pictures.")
    if image.shape not in ([len(pictures)], [len(pictures), 1]):
        raise GearshiftError(f"The shape is {image.shape[:8]}, but there are {len(pictures)} pictures.")
    if len(asked.outputs) > len(OUTPUTS) or any(each.name not in OUTPUTS for each in asked.outputs):
        raise GearshiftError(f"The outputs are {' and '.join(map(repr, OUTPUTS))}.")
    if any(each.parameters.classification or each.parameters.shared_memory_region for each in asked.outputs):
        raise GearshiftError("There is no classification or shared memory here. 'label' is the best class.")
    return asked, pictures


def _pictures(image: _Input, binary: memoryview) -> list[bytes | memoryview]:
    if (size := image.parameters.binary_data_size) is not None:
        if size != len(binary):
            raise ValueError(f"binary_data_size is {size}, but {len(binary)} bytes follow the JSON")
        return list(islice(_strings(binary), MAX_CROPS + 1))
    rows = msgspec.json.decode(image.data, type=list[str | tuple[str]])
    try:
        return [b64decode(row if isinstance(row, str) else row[0]) for row in rows[: MAX_CROPS + 1]]
    except ValueError as error:
        raise GearshiftError("In JSON, each picture is base64 text.") from error


def _strings(binary: memoryview) -> Iterator[memoryview]:
    while binary:
        [size] = LENGTH.unpack_from(binary)
        binary = binary[LENGTH.size :]
        if size > len(binary):
            raise ValueError("a picture is cut short")
        yield binary[:size]
        binary = binary[size:]


def _reply(name: str, asked: _Request, results: list[Result]) -> web.Response:
    labels = [each.shown_label for each in results]
    scores = [each.score for each in results]
    forms = {
        "label": (labels, b"".join(LENGTH.pack(len(each)) + each for each in map(str.encode, labels))),
        "score": (scores, struct.pack(f"<{len(scores)}f", *scores)),
    }
    outputs = []
    binary = b""
    for wanted in asked.outputs or map(_Output, OUTPUTS):
        plain, packed = forms[wanted.name]
        own = wanted.parameters.binary_data
        output: dict[str, Any] = {
            "name": wanted.name,
            "datatype": OUTPUTS[wanted.name],
            "shape": [len(plain)],
        }
        if asked.parameters.binary_data_output if own is None else own:
            outputs.append(output | {"parameters": {"binary_data_size": len(packed)}})
            binary += packed
        else:
            outputs.append(output | {"data": plain})
    reply = {"model_name": name, "model_version": VERSION, "outputs": outputs}
    reply |= {} if asked.id is None else {"id": asked.id}
    if not binary:
        return json_reply(reply)
    header = msgspec.json.encode(reply)
    return web.Response(body=header + binary, headers={HEADER_LENGTH: str(len(header))})
