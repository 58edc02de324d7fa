"""What the routes that classify share: limits on size and on the queue, and decoding."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

from aiohttp import BodyPartReader, web

from ...core import GearshiftError
from ...devices.sources import Frame
from ...devices.vision import decoded
from ...runtime.proposers import Proposer, cut
from ...runtime.types import FrameResult, Result
from ..request_queue import Interrupted, RequestQueue, Served
from .errors import with_http_errors

MAX_BODY, MAX_CROPS = 32 << 20, 256  # of one request
MAX_WAITING, MAX_WAITING_BYTES = 128, 128 << 20
PATIENCE_S = 30
SLOW_UPLOAD_S = 0.5  # after which it may be cut off to make room
# A 503 waits for each other one that is waiting, or clients that try again at once would take the processor.
BACK_OFF_S, LONGEST_BACK_OFF_S = 0.02, 0.5
DECODERS = 2
NICENESS = 10
SOURCE = "request"


Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Requests:
    """It belongs to the server's thread."""

    def __init__(self, queue: RequestQueue, count_reply: Callable[[int], None]) -> None:
        self._queue = queue
        self._count_reply = count_reply
        self._numbers = count()
        self._decoders = ThreadPoolExecutor(DECODERS, "gearshift decoder", _give_way)
        self._held: dict[int, int] = {}  # the bytes that have come of each request that is under way
        self._uploads: dict[int, tuple[web.Request, float]] = {}  # still coming, and since when
        self._backing_off = 0

    def served(self) -> Served:
        if not (served := self._queue.served):
            raise web.HTTPServiceUnavailable(text="No model is running just now.")
        return served

    def model(self, name: str | None) -> str | None:
        models, config = self.served()
        if not models:
            raise web.HTTPNotFound(text="Requests are for classifiers, and this service runs none.")
        if name is None and config.model in models.values():
            return config.model
        if name is None:
            raise web.HTTPBadRequest(text=f"Name a model with ?model=. There are: {', '.join(models)}.")
        if name not in models:
            raise web.HTTPNotFound(text=f"There is no model '{name}'. There are: {', '.join(models)}.")
        return models[name]

    def route(self, method: str, path: str, handle: Handler) -> web.RouteDef:
        async def counted(request: web.Request) -> web.StreamResponse:
            status = 200
            try:
                return await with_http_errors(request, partial(self._within_limits, handle))
            except web.HTTPError as error:
                status = error.status
                if status == 503:
                    error.headers["Retry-After"] = "1"
                    await self._back_off()
                raise
            finally:
                if method == "POST":
                    self._count_reply(status)

        return web.route(method, path, counted)

    async def body(self, request: web.Request, field: str | None = None) -> bytes:
        """Or, where it is a form, that `field`. It holds a place in the queue until the reply."""
        _check_size(request.content_length or 0)
        self._uploads[id(request)] = request, time.monotonic()
        try:
            self._hold(request, 0)
            read = request.content.readany
            data = bytearray()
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
        self, data: bytes | memoryview, proposer: Proposer, rotate: int = 0, full_size: bool = False
    ) -> list[Result]:
        """For the places that are proposed in one encoded picture."""
        done = Future[FrameResult]()
        now = time.monotonic()
        framed = partial(Frame, source=SOURCE, number=next(self._numbers), time=time.time(), clock=now)

        def prepare() -> None:
            self._queue.wait_for_room()
            with suppress(InvalidStateError):
                try:
                    if not done.cancelled():
                        started = time.thread_time()
                        frame = framed(decoded(data, full_size), still=True, captured=now, due=now)
                        self._queue.put(
                            cut(SOURCE, frame, proposer, rotate), done, time.thread_time() - started
                        )
                except Exception as error:
                    done.set_exception(error)

        preparing = self._decoders.submit(prepare)
        try:
            return (await asyncio.wrap_future(done)).results
        finally:
            preparing.cancel()

    async def _within_limits(self, handle: Handler, request: web.Request) -> web.StreamResponse:
        try:
            return await asyncio.wait_for(handle(request), PATIENCE_S)
        except Interrupted:
            raise web.HTTPServiceUnavailable(text="The service is stopping or reloading.") from None
        except asyncio.TimeoutError:
            raise web.HTTPServiceUnavailable(text=f"The request was not done in {PATIENCE_S} s.") from None
        finally:
            self._held.pop(id(request), None)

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
        waiting = whole + (id(request) in self._uploads)
        if waiting > MAX_WAITING or sum(self._held.values()) > MAX_WAITING_BYTES:
            raise web.HTTPServiceUnavailable(text="Too many requests are waiting. Try again shortly.")


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        text = f"A request is at most {MAX_BODY >> 20} MB. Send smaller or fewer pictures."
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, size, text=text)


async def _part(request: web.Request, field: str) -> BodyPartReader:
    with suppress(ValueError):
        form = await request.multipart()
        while part := await form.next():
            if isinstance(part, BodyPartReader) and part.name == field:
                return part
    raise GearshiftError(f"The form has no field '{field}'. Send the picture as that, or as the whole body.")


def _give_way() -> None:
    """Decoding yields to the cameras. Only Linux gives each thread a priority of its own."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
