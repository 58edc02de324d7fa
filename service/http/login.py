"""Who may use a server: whoever knows its secret."""

import asyncio
import hashlib
import hmac
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from ...core import Cache, GearshiftError, log, write_atomically
from ..console_file import read_console_file

PASSWORD = "GEARSHIFT_PASSWORD"
OWN_PAGE = "X-Gearshift"  # a header that browsers let no other site's page send
GUESSES, GUESSING_S = 20, 60  # after which a machine that has guessed wrongly must take turns
TURN_S = 1.0
LONGEST_WAIT_S = 10.0
REMEMBER_S = 30 * 24 * 3600


def digest_of_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


def new_token() -> str:
    return secrets.token_urlsafe(16)


class Login:
    def __init__(self, digest: str, is_guessable: bool = False) -> None:
        self._digest = digest
        self._key = _machines_key()
        self._is_guessable = is_guessable
        self._cookie = f"gearshift-{self._derived('name')[:8]}"
        self._pass = self._derived("pass")
        self._wrong: dict[tuple[str | None, str], float] = {}  # recent guesses by their senders, and when
        self._turns: dict[tuple[str | None, str], float] = {}  # when each is to be answered

    @classmethod
    def from_environment(cls) -> "Login | None":
        if (password := os.environ.get(PASSWORD)) is None:
            return None
        if not password.strip():
            raise GearshiftError(f"{PASSWORD} is empty. Give it a password, or unset it.")
        return cls(digest_of_secret(password), is_guessable=True)

    @classmethod
    def of_service(cls, is_local: bool, anonymous: bool, config: Path | None, cache: Cache) -> "Login | None":
        """The password or else, unless it is `anonymous`, its console's token, or one of this machine's."""
        if (login := cls.from_environment()) or anonymous:
            return login
        console = (
            read_console_file(config.parent) or read_console_file(config.resolve().parent) if config else None
        )
        if console and console.token_sha256:
            log.info("Log in with the console's token.")
            return cls(console.token_sha256)
        if is_local and not console:
            return None
        path = cache.writable_folder() / "http.token"
        try:
            token = _kept(path, new_token().encode() + b"\n").decode(errors="replace").strip()
        except OSError as error:
            raise GearshiftError(
                f"--http needs a login here, and no token can be kept in {path}: {error.strerror}. Set "
                f"{PASSWORD} or, to let anyone in, add --anonymous."
            ) from error
        log.info(
            "Log in with the token in %s. %s sets a password, and --anonymous lets anyone in.", path, PASSWORD
        )
        return cls(digest_of_secret(token))

    async def check(self, request: web.Request) -> None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self._check_secret(secret, request.remote)
        if not hmac.compare_digest(ascii(request.cookies.get(self._cookie)), ascii(self._pass)):
            raise _unauthorised("Log in first. A program sends `Authorization: Bearer` and the secret.")
        if request.method not in ("GET", "HEAD") and OWN_PAGE not in request.headers:
            raise web.HTTPForbidden(
                text=f"A change that is made with the cookie needs the header {OWN_PAGE}."
            )

    async def handle(self, request: web.Request) -> web.Response:
        """The body is the secret, and the answer sets a cookie."""
        await self._check_secret((await request.read()).decode(errors="replace"), request.remote)
        response: Any = web.json_response({})
        response.set_cookie(self._cookie, self._pass, max_age=REMEMBER_S, httponly=True, samesite="Strict")
        return response

    async def log_out(self, _: web.Request) -> web.Response:
        response = web.json_response({})
        response.del_cookie(self._cookie)
        return response

    async def _check_secret(self, secret: str, sender: str | None) -> None:
        """Guessing is slowed, not barred. A right password waits too, or its speed would give it away."""
        is_right = hmac.compare_digest(digest := digest_of_secret(secret), self._digest)
        if (self._is_guessable or not is_right) and (wait_s := self._wait_s(sender, digest)):
            await asyncio.sleep(wait_s)
        if not is_right:
            self._wrong[sender, digest] = time.monotonic()
            raise _unauthorised("That is not the token or password.")

    def _wait_s(self, sender: str | None, digest: str) -> float:
        """Requests with the same secret are one guess, and share a turn."""
        now = time.monotonic()
        self._wrong = {guess: made for guess, made in self._wrong.items() if now - made < GUESSING_S}
        self._turns = {guess: turn for guess, turn in self._turns.items() if now - turn < TURN_S}
        if len(self._wrong) < GUESSES or all(sender != each for each, _ in self._wrong):
            return 0
        if (sender, digest) not in self._turns:
            taken = [turn for (each, _), turn in self._turns.items() if each == sender]
            turn = max(taken) + TURN_S if taken else now
            if turn - now > LONGEST_WAIT_S:
                raise web.HTTPTooManyRequests(
                    text="Too many guesses from this machine are waiting. Try again shortly."
                )
            self._turns[sender, digest] = turn
        return max(self._turns[sender, digest] - now, 0)

    def _derived(self, purpose: str) -> str:
        return hmac.new(self._key, f"{purpose} {self._digest}".encode(), "sha256").hexdigest()


def _machines_key() -> bytes:
    """Cookies derive from this key, so nobody can test guesses by forging them. It outlasts a restart."""
    key = secrets.token_bytes(32)
    with suppress(OSError):
        return _kept(Cache().folder / "login.key", key)
    return key


def _kept(path: Path, new: bytes) -> bytes:
    if not (path.exists() and path.read_bytes().strip()):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, new, 0o600)
    return path.read_bytes()


def _unauthorised(text: str) -> web.HTTPException:
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
