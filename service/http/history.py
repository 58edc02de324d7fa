"""The history's routes. The file is read on other threads, so that the live view goes on meanwhile."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import islice

import msgspec
from aiohttp import web

from ...core import GearshiftError
from ..history.formats import as_csv, as_json
from ..history.query import Query
from ..history.reader import History, open_history
from ..history.timeline import cameras_of, timeline_of
from .server import json_reply

TYPES = {"json": "application/json", "csv": "text/csv"}
STALLED_S = 30


class HistoryRoutes:
    def __init__(self, file: Callable[[], str | None]) -> None:
        self._file = file

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/history", self._entries),
            web.get("/history/cameras", self._cameras),
            web.get("/history/timeline", self._timeline),
        ]

    def opened(self) -> AbstractContextManager[History]:
        if not (file := self._file()):
            raise web.HTTPNotFound(text="This service keeps no history. Start it with --history FILE.")
        return open_history(file)

    def picture(self, event: str) -> bytes | None:
        with suppress(web.HTTPNotFound, GearshiftError), self.opened() as history:
            return history.picture(event)
        return None

    async def _entries(self, request: web.Request) -> web.StreamResponse:
        given = dict(request.query)
        form = given.pop("format", "json")
        if form not in TYPES:
            raise web.HTTPBadRequest(text="`format` is json or csv.")
        query = msgspec.convert(given, Query, strict=False)
        with ExitStack() as stack:
            history = await asyncio.to_thread(lambda: stack.enter_context(self.opened()))
            entries = await asyncio.to_thread(query.entries, history)
            pieces = (
                as_csv(entries, query.columns(history), history.zone) if form == "csv" else as_json(entries)
            )
            response = web.StreamResponse(headers={"Content-Type": f"{TYPES[form]}; charset=utf-8"})
            if form == "csv":
                response.headers["Content-Disposition"] = 'attachment; filename="history.csv"'
            piece = await asyncio.to_thread(
                lambda: b"".join(islice(pieces, 2))
            )  # a failure can still be told
            await response.prepare(request)
            try:
                while piece:
                    # A reader that stalls would keep the file's log from being reused.
                    await asyncio.wait_for(response.write(piece), STALLED_S)
                    piece = await asyncio.to_thread(next, pieces, b"")
            except (sqlite3.Error, OSError, asyncio.TimeoutError):
                if request.transport:
                    request.transport.abort()  # so that a part is not taken for the whole
        return response

    async def _cameras(self, _: web.Request) -> web.Response:
        return await self._reply(lambda history: {"cameras": cameras_of(history)})

    async def _timeline(self, request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), Query, strict=False)
        return await self._reply(lambda history: timeline_of(history, query))

    async def _reply(self, work: Callable[[History], object]) -> web.Response:
        def read() -> object:
            with self.opened() as history:
                return work(history)

        return json_reply(await asyncio.to_thread(read))
