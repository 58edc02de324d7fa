"""Whatever a route raises, as an HTTP error."""

import json
import math
import time
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ...core import GearshiftError, cause_of, log

FOR_PROGRAMS = "/classify", "/v2"  # whose clients read an error as JSON
COMPLAIN_EVERY_S = 60

_complained = -math.inf


@web.middleware
async def with_http_errors(request: web.Request, handler: Any) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as cause:
        error = _as_http_error(cause)
        if request.path.startswith(FOR_PROGRAMS) and error.content_type != "application/json":
            error.text = json.dumps({"error": error.text})
            error.content_type = "application/json"
        raise error from None


def complain(problem: str) -> None:
    """Seldom, since a client can cause the same fault thousands of times a second."""
    global _complained
    if time.monotonic() - _complained > COMPLAIN_EVERY_S:
        _complained = time.monotonic()
        log.warning("The web server met a fault, and goes on: %s", problem)


def _as_http_error(error: Exception) -> web.HTTPException:
    if isinstance(error, web.HTTPException):
        return error
    if isinstance(error, GearshiftError | msgspec.DecodeError | UnicodeError | RecursionError):
        return web.HTTPBadRequest(text=str(GearshiftError(str(error))))  # which masks any password
    if isinstance(error, ConnectionError | web.RequestPayloadError | HttpProcessingError):
        return web.HTTPBadRequest(text="The request's body is cut short or damaged.")
    if isinstance(error, OSError):
        return web.HTTPInternalServerError(text=f"The site's folder cannot be used: {error.strerror}.")
    complain(cause_of(error))
    return web.HTTPInternalServerError()
