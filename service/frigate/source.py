"""Frigate as a source: each new best picture of an object that it tracks is a frame of that track."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ...core import Box, GearshiftError, log, start_thread
from ...devices.sources import Frame
from ...devices.vision import cropped
from ...runtime.proposers import Proposer, cut
from ...runtime.types import FrameResult, Place, TrackEnd
from ..mqtt.connection import Connection
from ..options import RunOptions
from ..request_queue import Interrupted, RequestQueue
from .api import Corners, FrigateApi, Mqtt
from .choice import Choice, is_live
from .client import FrigateClient, is_set_within
from .sub_labels import SubLabels

MAX_TRACKS = 256
SAVING_S = 1.0  # Frigate saves an event just after it tells of its end
FORGOTTEN_S = 150  # Frigate speaks of each object at least once a minute, so its end was lost

Name = Annotated[str, Meta(pattern=r"^[\w-][\w.-]*\Z", max_length=200)]  # an id goes into a path


class _Best(Struct):
    frame_time: float
    box: Corners


class _Object(Struct):
    id: Name
    camera: Name
    label: str
    snapshot: _Best | None = None
    sub_label: list[str | float | None] | None = None
    false_positive: bool = False


class _Message(Struct):
    type: Literal["new", "update", "end"]
    after: _Object


@dataclass
class _Track:
    last: _Message
    camera: str  # our name for it
    model: str | None
    news: asyncio.Event = field(default_factory=asyncio.Event)
    looked_at: float | None = None  # the time of its last picture
    pictures: int = 0


@dataclass
class _ObjectProposer(Proposer):
    """The picture shows one object and nothing else."""

    track: str
    model: str | None

    def propose(self, frame: Frame) -> list[Place]:
        return [Place(track=self.track, model=self.model)]


class FrigateSource:
    """It works on an event loop of its own."""

    def __init__(self, options: RunOptions, choice: Choice, queue: RequestQueue) -> None:
        if options.mqtt is None:
            raise GearshiftError(
                "--frigate hears of objects through Frigate's broker. Name that with --mqtt."
            )
        api = FrigateApi(options.frigate or "", options.frigate_ca)
        self._broker = Connection(options.mqtt, options.mqtt_ca, "frigate events")
        self._client = FrigateClient(api, choice, queue)
        self.sub_labels = SubLabels(self._client, self._broker)
        self._queue = queue
        self._thread: threading.Thread | None = None
        self._tracks: dict[str, _Track] = {}
        self._has_warned = False

    def start(self) -> None:
        if not self._thread:
            client = self._client
            self._listen(Mqtt().topic_prefix)
            self._broker.start()
            self._thread = start_thread(
                "frigate", lambda: client.loop.run_until_complete(client.run(self._listen))
            )

    def close(self) -> None:
        if self._thread:
            self._client.loop.call_soon_threadsafe(self._client.stopped.set)
            self._thread.join()
        self._broker.close()
        self._client.loop.close()

    def _listen(self, prefix: str) -> None:
        topic = f"{prefix}/events"
        self._broker.listen(
            {topic: lambda heard: self._client.call_soon(self._on_message, bytes(heard.payload))}
        )

    def _on_message(self, payload: bytes) -> None:
        try:
            message = msgspec.json.decode(payload, type=_Message)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not self._has_warned:
                log.warning("Skipping messages that are not as Frigate's are: %.200s.", error)
            self._has_warned = True
            return
        seen = message.after
        choice = self._client.choice
        if track := self._tracks.get(seen.id):
            track.last = message
            self.sub_labels.remember(seen.id, None)  # however long it stays
            track.news.set()
        elif choice.follows(seen.label) and is_live(seen.camera) and not seen.false_positive:
            if len(self._tracks) >= MAX_TRACKS:  # most likely its end was lost
                oldest = self._tracks.pop(next(iter(self._tracks)))
                oldest.last.type = "end"
                oldest.news.set()
            self._tracks[seen.id] = track = _Track(
                message, choice.name_of(seen.camera), choice.model_of(seen.label)
            )
            self.sub_labels.remember(seen.id, next(iter(seen.sub_label or ()), None))
            self._client.spawn(self._follow(seen.id, track))

    async def _follow(self, event: str, track: _Track) -> None:
        try:
            while True:
                track.news.clear()
                message = track.last
                if (best := message.after.snapshot) and best.frame_time != track.looked_at:
                    await self._classify(event, track)
                if message.type == "end" or not await is_set_within(track.news, FORGOTTEN_S):
                    return
        finally:
            if self._tracks.get(event) is track:
                del self._tracks[event]
            self._queue.post(TrackEnd(track.camera, event))

    async def _classify(self, event: str, track: _Track) -> None:
        found = await self._client.persist(lambda: self._fetch(event, track))
        if not found and not track.pictures and not self._client.down:
            await asyncio.sleep(SAVING_S)
            found = await self._client.persist(lambda: self._fetch(event, track))
        if not found:
            return
        track.looked_at = found.time
        track.pictures += 1
        done = Future[FrameResult]()
        proposer = _ObjectProposer(event, track.model)
        self._queue.put(cut(track.camera, found, proposer, states=(None, track.camera)), done)
        with suppress(Interrupted):
            self._queue.post(await asyncio.wrap_future(done))

    async def _fetch(self, event: str, track: _Track) -> Frame | None:
        """By the newest message, since the wait for Frigate may have been long."""
        camera = await self._client.camera(track.last.after.camera)
        best = track.last.after.snapshot
        if not (camera and best):
            return None
        found = await self._client.api.picture(event, best.box, camera.detect, track.last.type == "end")
        if not found:
            return None
        left, top, right, bottom = map(round, best.box)
        box = Box(left, top, right - left, bottom - top)
        picture = cropped(found.picture, found.box).copy()
        taken = best.frame_time
        now = time.monotonic()
        return Frame(picture, track.camera, track.pictures, taken, taken, captured=now, due=now, box=box)
