"""Keeping in touch with Frigate: whether it answers, and which cameras it has."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from .....core.progress import log
from ....messages import FrigateCameras
from ..inbox import Inbox
from .api import Camera, FrigateApi, Refused, Settings, Unreachable
from .choice import Choice, is_live

MAX_CAMERAS = 256
RETRY_S, LONGEST_RETRY_S, PERSIST_S, CHECK_S = 0.5, 4.0, 150.0, 30.0

T = TypeVar("T")


class Link:
    def __init__(self, api: FrigateApi, choice: Choice, inbox: Inbox) -> None:
        self.api, self.choice, self.inbox = api, choice, inbox
        self.down: str | None = "it is still connecting"
        self.refusal: str | None = None  # the last
        self.tasks: set[asyncio.Task[None]] = set()
        self._settings: Settings | None = None
        self._heard_of: set[str] = set()  # cameras
        self._doubt = asyncio.Event()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self.tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self.tasks.discard)

    async def keep_up(self, on_prefix: Callable[[str], None]) -> None:
        wait_s = RETRY_S
        while True:
            self._doubt.clear()
            try:
                on_prefix((await self._read_settings()).mqtt.topic_prefix)
                await is_set_within(self._doubt, CHECK_S)
                wait_s = RETRY_S
            except Unreachable as error:
                self._note(str(error))
                wait_s = min(2 * wait_s, LONGEST_RETRY_S)
            await asyncio.sleep(wait_s)

    async def camera(self, name: str) -> Camera | None:
        """One that a message has named, which may be newer than the settings that were read."""
        settings = self._settings
        if not settings or (name not in self._heard_of and name not in settings.cameras):
            settings = await self._read_settings()
        if name not in self._heard_of and len(self._heard_of) < MAX_CAMERAS:
            self._heard_of.add(name)
            self._list_cameras()
        return settings.cameras.get(name, Camera()) if name in self._heard_of else None

    async def persist(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """Through a restart."""
        give_up, wait_s = time.monotonic() + PERSIST_S, RETRY_S
        while time.monotonic() < give_up:
            try:
                return await call()
            except Refused as error:
                if self.refusal != str(error):
                    log.warning("Frigate at %s refused a request: %s.", self.api.name, error)
                self.refusal = str(error)
                break
            except Unreachable:
                self._doubt.set()
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, LONGEST_RETRY_S)
        return None

    async def _read_settings(self) -> Settings:
        earlier, self._settings = self._settings, await self.api.settings()
        if self._settings != earlier and not self.down:
            self._list_cameras()
        self._note(None)
        return self._settings

    def _note(self, reason: str | None) -> None:
        if reason != self.down:
            self.down = reason
            if reason:
                log.warning("Frigate at %s cannot be used: %s. Trying again.", self.api.name, reason)
            else:
                log.info("Connected to Frigate at %s, for %s.", self.api.name, self.choice)
            self._list_cameras()

    def _list_cameras(self) -> None:
        cameras = self._settings.cameras.items() if self._settings else ()
        tracking = {
            name
            for name, each in cameras
            if is_live(name) and any(map(self.choice.follows, each.objects.track))
        }
        names = sorted(tracking | self._heard_of) if self._settings else None
        self.inbox.tell(FrigateCameras(names, self.down and f"Frigate cannot be used: {self.down}."))


async def is_set_within(flag: asyncio.Event, seconds: float) -> bool:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(flag.wait(), seconds)
    return flag.is_set()
