"""What the routes that classify share: limits on size and on the queue, decoding, and errors as JSON."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from itertools import count

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from ....core.errors import GearshiftError
from ....devices.pixels import Picture, decoded
from ....devices.sources import Frame
from ...crop import Crop
from ...result import Result
from ..server import json_reply
from .inbox import Inbox, Interrupted, Served

MAX_BODY, MAX_CROPS = 32 << 20, 256  # of one request
MAX_WAITING, MAX_WAITING_BYTES = 128, 128 << 20
PATIENCE_S = 30
SLOW_UPLOAD_S = 0.5  # after which it may be cut off to make room
# A 503 waits for each other one that is waiting, or clients that try again at once would take the processor.
BACK_OFF_S, LONGEST_BACK_OFF_S = 0.02, 0.5
DECODERS, NICENESS = 2, 10
SOURCE = "request"


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Requests:
    """All but `inbox` belongs to the server's thread."""

    def __init__(self, count_reply: Callable[[int], None]) -> None:
        self.inbox: Inbox | None = None
        self._count_reply, self._numbers = count_reply, count()
        self._decoders = ThreadPoolExecutor(DECODERS, "gearshift decoder", _give_way)
        self._held: dict[int, int] = {}  # the bytes that have come of each request that is under way
        self._uploads: dict[
            int, tuple[web.Request, float]
        ] = {}  # those that are still coming, and since when
        self._backing_off = 0

    def served(self) -> Served:
        if not (served := self.inbox and self.inbox.served):
            raise Refusal(503, "No model is running just now.")
        return served

    def model(self, name: str | None) -> str | None:
        models, view = self.served()
        if name is None and view.model in models.values():
            return view.model
        if name is None:
            raise Refusal(400, f"Name a model with ?model=. There are: {', '.join(models)}.")
        if name not in models:
            raise Refusal(404, f"There is no model '{name}'. There are: {', '.join(models)}.")
        return models[name]

    def route(
        self, method: str, path: str, handle: Callable[[web.Request], Awaitable[web.Response]]
    ) -> web.RouteDef:
        async def guarded(request: web.Request) -> web.Response:
            try:
                reply = await asyncio.wait_for(handle(request), PATIENCE_S)
            except Refusal as refusal:
                reply = _error(refusal.status, str(refusal))
            except GearshiftError as error:
                reply = _error(400, str(error))
            except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
                reply = _error(400, "The request's body is cut short or damaged.")
            except Interrupted:
                reply = _error(503, "The service is stopping or reloading.")
            except asyncio.TimeoutError:
                reply = _error(503, f"The request was not done in {PATIENCE_S} s.")
            finally:
                self._held.pop(id(request), None)
            if method == "POST":
                self._count_reply(reply.status)
            if reply.status == 503:
                reply.headers["Retry-After"] = "1"
                await self._back_off()
            return reply

        return web.route(method, path, guarded)

    async def body(self, request: web.Request, field: str | None = None) -> bytes:
        """Or, where it is a form, that `field`. It holds a place in the queue until the reply."""
        _check_size(request.content_length or 0)
        self._uploads[id(request)] = request, time.monotonic()
        try:
            self._hold(request, 0)
            read, data = request.content.readany, bytearray()
            if field and request.content_type == "multipart/form-data":
                read = (await _part(request, field)).read_chunk
            while chunk := await read():
                self._hold(request, len(data) + len(chunk))
                data += chunk
        finally:
            self._uploads.pop(id(request), None)
        self._hold(request, len(data))
        return bytes(data)

    async def answer(
        self, data: bytes | memoryview, cut: Callable[[Frame], list[Crop]], full_size: bool = False
    ) -> list[Result]:
        """For the crops that are `cut` from one encoded picture."""
        inbox, done = self.inbox, Future[list[Result]]()
        number, now, arrived = next(self._numbers), time.time(), time.monotonic()
        assert inbox

        def framed(picture: Picture) -> Frame:
            return Frame(picture, SOURCE, number, now, arrived, still=True, captured=arrived, due=arrived)

        def prepare() -> None:
            inbox.wait_for_room()
            with suppress(InvalidStateError):
                try:
                    if not done.cancelled():
                        started = time.thread_time()
                        inbox.put(cut(framed(decoded(data, full_size))), done, time.thread_time() - started)
                except Exception as error:
                    done.set_exception(error)

        preparing = self._decoders.submit(prepare)
        try:
            return await asyncio.wrap_future(done)
        finally:
            preparing.cancel()

    async def _back_off(self) -> None:
        self._backing_off += 1
        try:
            await asyncio.sleep(min(BACK_OFF_S * self._backing_off, LONGEST_BACK_OFF_S))
        finally:
            self._backing_off -= 1

    def _hold(self, request: web.Request, size: int) -> None:
        """An upload counts for what has come of it, and a slow one gives way, so none blocks others."""
        _check_size(size)
        self._held[id(request)] = size
        for key, (upload, since) in list(self._uploads.items()):
            if sum(self._held.values()) <= MAX_WAITING_BYTES or time.monotonic() - since < SLOW_UPLOAD_S:
                break
            if upload is not request and upload.transport:
                upload.transport.abort()
                del self._uploads[key], self._held[key]
        whole = len(self._held) - len(self._uploads)
        if (
            whole + (id(request) in self._uploads) > MAX_WAITING
            or sum(self._held.values()) > MAX_WAITING_BYTES
        ):
            raise Refusal(503, "Too many requests are waiting. Try again shortly.")


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise Refusal(413, f"A request is at most {MAX_BODY >> 20} MB. Send smaller or fewer pictures.")


async def _part(request: web.Request, field: str) -> BodyPartReader:
    with suppress(ValueError):
        form = await request.multipart()
        while part := await form.next():
            if isinstance(part, BodyPartReader) and part.name == field:
                return part
    raise GearshiftError(f"The form has no field '{field}'. Send the picture as that, or as the whole body.")


def _error(status: int, message: str) -> web.Response:
    return json_reply({"error": message}, status)


def _give_way() -> None:
    """To the cameras. Only Linux gives each thread a priority of its own."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
