"""Who may use a server: whoever knows its secret, and no other site's page."""

import hashlib
import hmac
import os
import secrets
import time
from contextlib import suppress
from typing import Any

from aiohttp import web

from ...core.cache import Cache
from ...core.files import write_atomically

PASSWORD = "GEARSHIFT_PASSWORD"
OWN_PAGE = "X-Gearshift"  # a header that browsers let no other site's page send
GUESSES, GUESSING_S = 20, 60
REMEMBER_S = 30 * 24 * 3600


def digest_of_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


class Login:
    def __init__(self, digest: str) -> None:
        self._digest, self._key = digest, _machines_key()
        self._cookie, self._pass = f"gearshift-{self._derived('name')[:8]}", self._derived("pass")
        self._wrong: dict[str, float] = {}  # recent guesses, and when each was made

    @classmethod
    def from_environment(cls) -> "Login | None":
        return cls(digest_of_secret(password)) if (password := os.environ.get(PASSWORD)) else None

    def check(self, request: web.Request) -> None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        is_change = request.method not in ("GET", "HEAD")
        if is_change:
            _check_origin(request)
        if scheme.lower() == "bearer":
            return self._check_secret(secret)
        if not hmac.compare_digest(ascii(request.cookies.get(self._cookie)), ascii(self._pass)):
            raise _unauthorised("Log in first. A program sends `Authorization: Bearer` and the secret.")
        if is_change and OWN_PAGE not in request.headers:
            raise web.HTTPForbidden(
                text=f"A change that is made with the cookie needs the header {OWN_PAGE}."
            )

    async def handle(self, request: web.Request) -> web.Response:
        """The body is the secret, and the answer sets a cookie."""
        _check_origin(request)
        self._check_secret((await request.read()).decode(errors="replace"))
        response: Any = web.json_response({})
        response.set_cookie(self._cookie, self._pass, max_age=REMEMBER_S, httponly=True, samesite="Strict")
        return response

    def _check_secret(self, secret: str) -> None:
        now, digest = time.monotonic(), digest_of_secret(secret)
        self._wrong = {guess: made for guess, made in self._wrong.items() if now - made < GUESSING_S}
        if len(self._wrong) >= GUESSES:
            raise web.HTTPTooManyRequests(text="There were too many wrong guesses. Try again in a minute.")
        if not hmac.compare_digest(digest, self._digest):
            self._wrong[digest] = now
            raise _unauthorised("That is not the token or password.")

    def _derived(self, purpose: str) -> str:
        return hmac.new(self._key, f"{purpose} {self._digest}".encode(), "sha256").hexdigest()


def _machines_key() -> bytes:
    """Or passwords could be tried as cookies, at any rate. It is kept, so that a login outlasts a restart."""
    path, key = Cache().folder / "login.key", secrets.token_bytes(32)
    with suppress(OSError):
        if path.exists():
            return path.read_bytes() or key
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, key, 0o600)
    return key


def _check_origin(request: web.Request) -> None:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
        raise web.HTTPForbidden(text="Another site's page cannot make changes here.")


def _unauthorised(text: str) -> web.HTTPException:
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
