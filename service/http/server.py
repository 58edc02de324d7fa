"""An HTTP server on a thread of its own, with a page and a login."""

import asyncio
import ipaddress
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from ...core import HOST, GearshiftError, start_thread
from .connections import BoundedServer
from .errors import complain, with_http_errors
from .login import Login

PAGE = Path(__file__).with_name("page")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'"
BACKLOG = 192  # connections that wait to be accepted
GOODBYE_S = 0.2
SILENT = logging.Logger("gearshift.http", logging.CRITICAL)  # aiohttp logs every malformed request


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: int | str) -> "Address":
        found = re.fullmatch(HOST, f"127.0.0.1:{text}" if str(text).isdecimal() else str(text))
        if not found or int(found["port"] or 65536) > 65535:
            raise GearshiftError(f"--http takes a port such as 8080, or HOST:PORT, not '{text}'.")
        return cls(found["host"], int(found["port"]))

    @property
    def is_local(self) -> bool:
        return _is_loopback(self.host)


class Server:
    def __init__(
        self, address: Address, routes: Iterable[web.RouteDef], login: Login | None, page: Path = PAGE
    ) -> None:
        """The files of another `page` join the live view's, and no other site may frame that page."""
        self.address = address
        self._login = login
        self._policy = POLICY + "; frame-ancestors 'none'" * (page != PAGE)
        self._files = {f"/{file.name}": file for each in (PAGE, page) for file in each.iterdir()}
        self._files["/"] = self._files.pop("/index.html")
        app = web.Application(middlewares=[with_http_errors, self._guard])
        app.on_response_prepare.append(self._add_headers)
        app.add_routes([*routes, *(web.get(path, self._file) for path in self._files)])
        app.add_routes(
            [web.post("/login", login.handle), web.post("/logout", login.log_out)] if login else []
        )
        self._loop = asyncio.new_event_loop()
        self._listener = None
        self._loop.set_exception_handler(lambda _, context: complain(context["message"]))
        self._runner = web.AppRunner(app)
        self._thread = start_thread("web", self._loop.run_forever)
        self._wait_for(self._set_up())
        try:
            self.listen()
        except GearshiftError:
            self.close()
            raise

    @property
    def url(self) -> str:
        return f"http://{self.address.host}:{self.address.port}/"

    def listen(self) -> None:
        host, port = self.address
        try:
            self._listener = self._wait_for(
                self._loop.create_server(self._connections, host.strip("[]"), port, backlog=BACKLOG)
            )
        except OSError as error:
            raise GearshiftError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Name another --http."
            ) from error
        self.address = Address(host, self._listener.sockets[0].getsockname()[1])

    def stop_listening(self) -> None:
        """Its connections go on."""
        self._wait_for(self._close_listener())

    def close(self) -> None:
        self.stop_listening()
        self._wait_for(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _set_up(self) -> None:
        await self._runner.setup()
        assert self._runner.server
        self._connections = BoundedServer(self._runner.server, access_log=None, logger=SILENT)

    async def _close_listener(self) -> None:
        if self._listener:
            self._listener.close()

    async def _shut_down(self) -> None:
        self._connections.pre_shutdown()
        await self._connections.shutdown(GOODBYE_S)
        await self._runner.cleanup()

    def _wait_for(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Any) -> web.StreamResponse:
        found = re.fullmatch(HOST, request.host)
        # Without this, a web page could point its own domain at 127.0.0.1 and watch the cameras.
        if self.address.is_local and not (found and _is_loopback(found["host"])):
            raise web.HTTPForbidden(
                text="Ask for this page as localhost, or name an address in --http HOST:PORT."
            )
        if request.method not in ("GET", "HEAD") and _is_from_another_site(request):
            raise web.HTTPForbidden(text="Another site's page cannot post here.")
        with self._connections.busy(request.protocol):
            if self._login and request.path not in (*self._files, "/login", "/logout"):
                await self._login.check(request)
            return await handler(request)

    async def _add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["Content-Security-Policy"] = self._policy
        response.headers["X-Content-Type-Options"] = "nosniff"

    async def _file(self, request: web.Request) -> web.Response:
        file = self._files[request.path]
        return web.Response(body=file.read_bytes(), content_type=TYPES[file.suffix], charset="utf-8")


def json_reply(data: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), status=status, content_type="application/json")


def jpeg_reply(data: bytes) -> web.Response:
    return web.Response(body=data, content_type="image/jpeg")


def _is_from_another_site(request: web.Request) -> bool:
    """Browsers say so, and programs say nothing."""
    origin = request.headers.get("Origin")
    if origin is None:
        return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    return origin.partition("://")[2].lower() != request.host.lower()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
