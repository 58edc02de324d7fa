"""An HTTP server on a thread of its own, with a page and a login."""

import asyncio
import ipaddress
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from ...core.errors import GearshiftError
from ...core.threads import start_thread
from ...core.urls import HOST
from .login import Login

PAGE = Path(__file__).with_name("page")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'"
FOR_PROGRAMS = "/classify", "/v2"  # whose clients read an error as JSON


class Server:
    def __init__(
        self, address: int | str, routes: Iterable[web.RouteDef], login: Login | None, page: Path = PAGE
    ) -> None:
        """The files of another `page` join the live view's, and no other site may frame that page."""
        found = re.fullmatch(HOST, f"127.0.0.1:{address}" if str(address).isdecimal() else str(address))
        if not found or int(found["port"] or 65536) > 65535:
            raise GearshiftError(f"--http takes a port such as 8080, or HOST:PORT, not '{address}'.")
        host = found["host"].strip("[]")
        self._login, self._is_local = login, _is_loopback(host)
        self._policy = POLICY + "; frame-ancestors 'none'" * (page != PAGE)
        self._files = {f"/{file.name}": file for each in (PAGE, page) for file in each.iterdir()}
        self._files["/"] = self._files.pop("/index.html")

        app = web.Application(middlewares=[_errors_as_json, self._guard])
        app.add_routes([*routes, *(web.get(path, self._file) for path in self._files)])
        app.add_routes([web.post("/login", login.handle)] if login else [])
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        self._thread = start_thread("web", self._loop.run_forever)
        try:
            self._wait_for(self._runner.setup())
            self._wait_for(web.TCPSite(self._runner, host, int(found["port"])).start())
        except OSError as error:
            self.close()
            raise GearshiftError(
                f"Cannot listen on {found[0]}: {error.strerror}. Name another --http."
            ) from error
        self.url = f"http://{found['host']}:{self._runner.addresses[0][1]}/"

    def close(self) -> None:
        self._wait_for(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait_for(self, work: Any) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Any) -> web.StreamResponse:
        found = re.fullmatch(HOST, request.host)
        # Or a web page could point its own domain at 127.0.0.1 and watch the cameras.
        if self._is_local and not (found and _is_loopback(found["host"].strip("[]"))):
            raise web.HTTPForbidden(
                text="Ask for this page as localhost, or name an address in --http HOST:PORT."
            )
        if self._login and request.path not in (*self._files, "/login"):
            self._login.check(request)
        response = await handler(request)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update(
            {"Content-Security-Policy": self._policy, "X-Content-Type-Options": "nosniff"}
        )
        return response

    async def _file(self, request: web.Request) -> web.Response:
        file = self._files[request.path]
        return web.Response(body=file.read_bytes(), content_type=TYPES[file.suffix], charset="utf-8")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Any) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        if request.path.startswith(FOR_PROGRAMS):
            error.content_type, error.text = "application/json", json.dumps({"error": error.text})
        raise


def json_reply(data: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), status=status, content_type="application/json")


def jpeg_reply(data: bytes) -> web.Response:
    return web.Response(body=data, content_type="image/jpeg")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
