"""Keeping in touch with Frigate: whether it answers, and which cameras it has."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from ...core import back_off, log
from ..request_queue import RequestQueue
from ..state import TrackedCameras
from .api import CameraSettings, FrigateApi, Refused, Settings, Unreachable
from .choice import Choice, is_live

MAX_CAMERAS = 256
RETRY_S = 0.5, 4.0  # the first wait, and the longest
PERSIST_S = 150.0
CHECK_S = 30.0

T = TypeVar("T")


class FrigateClient:
    def __init__(self, api: FrigateApi, choice: Choice, queue: RequestQueue) -> None:
        self.api = api
        self.choice = choice
        self.queue = queue
        self.down: str | None = "it is still connecting"
        self.refusal: str | None = None  # the last
        self._tasks: set[asyncio.Task[None]] = set()
        self.loop = asyncio.new_event_loop()
        self._settings: Settings | None = None
        self._heard_of: set[str] = set()  # cameras
        self._doubt = asyncio.Event()
        self.stopped = asyncio.Event()

    def call_soon(self, work: Callable[[T], None], argument: T) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # the loop has just closed
            self.loop.call_soon_threadsafe(lambda: self.stopped.is_set() or work(argument))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    async def run(self, on_prefix: Callable[[str], None]) -> None:
        """Until it is `stopped`. `on_prefix` is given the start of Frigate's topics."""
        async with self.api:
            self.spawn(self._keep_up(on_prefix))
            await self.stopped.wait()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep_up(self, on_prefix: Callable[[str], None]) -> None:
        waits_s = back_off(*RETRY_S)
        while True:
            self._doubt.clear()
            try:
                on_prefix((await self._read_settings()).mqtt.topic_prefix)
                await is_set_within(self._doubt, CHECK_S)
                waits_s = back_off(*RETRY_S)
            except Unreachable as error:
                self._set_down(str(error))
            await asyncio.sleep(next(waits_s))

    async def camera(self, name: str) -> CameraSettings | None:
        """One that a message has named, which may be newer than the settings that were read."""
        settings = self._settings
        if not settings or (name not in self._heard_of and name not in settings.cameras):
            settings = await self._read_settings()
        if name not in self._heard_of and len(self._heard_of) < MAX_CAMERAS:
            self._heard_of.add(name)
            self._list_cameras()
        return settings.cameras.get(name, CameraSettings()) if name in self._heard_of else None

    async def persist(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """Tries again for as long as Frigate may take to restart."""
        give_up = time.monotonic() + PERSIST_S
        waits_s = back_off(*RETRY_S)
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
            await asyncio.sleep(next(waits_s))
        return None

    async def _read_settings(self) -> Settings:
        earlier = self._settings
        self._settings = await self.api.settings()
        if self._settings != earlier and not self.down:
            self._list_cameras()
        self._set_down(None)
        return self._settings

    def _set_down(self, reason: str | None) -> None:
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
        names = [*map(self.choice.name_of, sorted(tracking | self._heard_of))] if self._settings else None
        self.queue.post(TrackedCameras(names, self.down and f"Frigate cannot be used: {self.down}."))


async def is_set_within(flag: asyncio.Event, seconds: float) -> bool:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(flag.wait(), seconds)
    return flag.is_set()
