"""The parts put together, on an event loop of their own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .....core.threads import start_thread
from ...connection import Connection
from ...events import Event
from ...outputs.contract import Output
from ..inbox import Inbox
from .api import FrigateApi, Mqtt
from .choice import Choice
from .link import Link
from .sub_labels import SubLabels
from .tracks import Tracks


class Frigate(Output):
    """An output too, since a sub label follows from an event."""

    wants = (Event,)

    def __init__(self, api: FrigateApi, broker: Connection, choice: Choice, inbox: Inbox) -> None:
        self._link, self._broker = Link(api, choice, inbox), broker
        self._sub_labels = SubLabels(self._link)
        self._tracks = Tracks(self._link, self._sub_labels)
        self._loop, self._stop, self._thread = asyncio.new_event_loop(), asyncio.Event(), None

    def start(self) -> None:
        if not self._thread:
            self._thread = start_thread("frigate", lambda: self._loop.run_until_complete(self._work()))

    def problem(self) -> str | None:
        broker = self._broker.trouble and f"the broker is not connected: {self._broker.trouble}"
        return self._link.down or broker or self._link.refusal

    def send(self, message: Event) -> None:
        self._on_the_loop(self._sub_labels.see, message)

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()
        self._broker.close()
        self._loop.close()

    async def _work(self) -> None:
        async with self._link.api:
            self._listen(Mqtt().topic_prefix)
            self._broker.start()
            self._link.spawn(self._link.keep_up(self._listen))
            await self._stop.wait()
            for task in self._link.tasks:
                task.cancel()
            await asyncio.gather(*self._link.tasks, return_exceptions=True)

    def _listen(self, prefix: str) -> None:
        self._broker.listen(
            {f"{prefix}/events": lambda heard: self._on_the_loop(self._tracks.hear, heard.payload)}
        )

    def _on_the_loop(self, take: Callable[[Any], None], news: object) -> None:
        with suppress(RuntimeError):  # it has just closed
            self._loop.call_soon_threadsafe(lambda: self._stop.is_set() or take(news))
