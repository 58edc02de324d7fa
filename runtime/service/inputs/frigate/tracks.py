"""Frigate's messages about an object, and each new best picture of it as a crop of one track."""

import asyncio
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .....core.progress import log
from .....devices.pixels import Picture, cropped
from .....devices.sources import Frame
from ....crop import Crop, StateKey
from ....messages import CameraFrame, CropResult, TrackStatus
from ....result import Result
from ..inbox import Interrupted
from .api import Corners
from .choice import is_live
from .link import Link, is_set_within
from .sub_labels import SubLabels

MAX_TRACKS = 256
STANDS_S = 6.0  # without a newer picture, for which Frigate itself waits up to 5 s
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


class Tracks:
    def __init__(self, link: Link, sub_labels: SubLabels) -> None:
        self._link, self._sub_labels, self._inbox = link, sub_labels, link.inbox
        self._tracks: dict[str, _Track] = {}
        self._has_warned = False

    def hear(self, payload: bytes) -> None:
        try:
            message = msgspec.json.decode(payload, type=_Message)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not self._has_warned:
                log.warning("Skipping messages that are not as Frigate's are: %.200s.", error)
            self._has_warned = True
            return
        seen, choice = message.after, self._link.choice
        if track := self._tracks.get(seen.id):
            track.last = message
            self._sub_labels.remember(seen.id, None)  # however long it stays
            track.news.set()
        elif choice.follows(seen.label) and is_live(seen.camera) and not seen.false_positive:
            if len(self._tracks) >= MAX_TRACKS:  # most likely its end was lost
                oldest = self._tracks.pop(next(iter(self._tracks)))
                oldest.last.type = "end"
                oldest.news.set()
            self._tracks[seen.id] = track = _Track(
                message, choice.name_of(seen.camera), choice.model_of(seen.label)
            )
            self._sub_labels.remember(seen.id, next(iter(seen.sub_label or ()), None))
            self._link.spawn(self._follow(seen.id, track))

    async def _follow(self, event: str, track: _Track) -> None:
        try:
            while True:
                track.news.clear()
                message = track.last
                if (best := message.after.snapshot) and best.frame_time != track.looked_at:
                    await self._look(event, track)
                if message.type == "end":
                    return
                if not await is_set_within(track.news, STANDS_S):
                    self._inbox.tell(TrackStatus(track.camera, event, ended=False))
                    if not await is_set_within(track.news, FORGOTTEN_S):
                        return
        finally:
            if self._tracks.get(event) is track:
                del self._tracks[event]
            self._inbox.tell(TrackStatus(track.camera, event, ended=True))

    async def _look(self, event: str, track: _Track) -> None:
        found = await self._link.persist(lambda: self._fetch(event, track))
        if not found and not track.pictures and not self._link.down:
            await asyncio.sleep(SAVING_S)
            found = await self._link.persist(lambda: self._fetch(event, track))
        if not found:
            return
        (picture, taken), now, done = found, time.monotonic(), Future[list[Result]]()
        frame = Frame(picture, track.camera, track.pictures, taken, taken, captured=now, due=now)
        track.looked_at, track.pictures = taken, track.pictures + 1
        state = StateKey(None, track.camera, event)
        self._inbox.put([Crop(track.camera, frame, picture, state, track.model, track=event)], done)
        with suppress(Interrupted):
            [result] = await asyncio.wrap_future(done)
            answer = CropResult(track.camera, frame, picture, result)
            self._inbox.tell(answer, CameraFrame(track.camera, frame, {}, []))

    async def _fetch(self, event: str, track: _Track) -> tuple[Picture, float] | None:
        """By the newest message, since the wait for Frigate may have been long."""
        camera = await self._link.camera(track.last.after.camera)
        if not (camera and (best := track.last.after.snapshot)):
            return None
        found = await self._link.api.picture(event, best.box, camera.detect, track.last.type == "end")
        return found and (cropped(found.picture, found.box).copy(), best.frame_time)
