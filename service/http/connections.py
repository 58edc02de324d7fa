"""A bound on a server's connections.

Idle or stalled ones must neither keep others out, nor use up the handles that cameras and files need.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

MOST = 384  # with those that are being accepted, well within the usual limit of 1,024 handles


class BoundedServer(web.Server):
    """The connection that has been idle longest makes room or, failing that, the oldest request."""

    def __init__(self, plain: web.Server, **options: Any) -> None:
        super().__init__(plain.request_handler, request_factory=plain.request_factory, **options)
        self._idle: dict[web.RequestHandler, asyncio.Transport] = {}  # both with the oldest first
        self._busy: dict[web.RequestHandler, asyncio.Transport] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._idle) + len(self._busy) >= MOST:
            others = self._idle or self._busy
            others.pop(next(iter(others))).abort()
        self._idle[handler] = transport

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._idle.pop(handler, None)
        self._busy.pop(handler, None)

    @contextmanager
    def busy(self, handler: web.RequestHandler) -> Iterator[None]:
        _move(handler, self._idle, self._busy)
        try:
            yield
        finally:
            _move(handler, self._busy, self._idle)


def _move(handler: web.RequestHandler, source: dict[Any, Any], target: dict[Any, Any]) -> None:
    if handler in source:
        target[handler] = source.pop(handler)
