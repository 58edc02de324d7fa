"""The loop between cameras and the scheduler: take the frames that are due, and have their crops answered."""

import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..core.errors import GearshiftError
from ..core.progress import log
from ..devices.sources import Frame, Offline, Reader, Status, Stream
from ..devices.view import Demand
from .chaining.adapters import Adapter
from .chaining.state import MAX_STATES
from .crop import Group
from .cropping import Cropper, Shape
from .gearbox import Load
from .governing.overload import Pace
from .messages import CameraStatus, CropResult, Message
from .scheduler import Scheduler
from .views import Views

UPKEEP_STEPS = 9  # that the time around the answers is judged from


class Gap(NamedTuple):
    """Room for other work, between two steps."""

    ms: float  # that it may take without costing a camera a frame
    is_free: bool  # no live frame is waiting
    since: float  # when the cameras' step began


def greatest_load(streams: Sequence[Stream], adapter: Adapter) -> Load:
    """Cameras run together, and files in turn."""
    crops = sum((stream.view.crops_by_model() for stream in streams if stream.live), Counter())
    if adapter.has_state and crops.total() > MAX_STATES:
        raise GearshiftError(
            f"The cameras have {crops.total():,} regions in all, and one process follows at most "
            f"{MAX_STATES:,}. Share them out between processes, or use --adapt off."
        )
    for stream in streams:
        crops |= stream.view.crops_by_model()
    return Load(crops)


class Watcher:
    def __init__(
        self,
        scheduler: Scheduler,
        streams: Sequence[Stream],
        patient: bool = False,
        views: Views | None = None,
        interlude: Callable[[], None] | None = None,
    ) -> None:
        """Unless it is `patient`, a misplaced region of its only camera is an error.

        `interlude` is called now and then during a long step, between its batches.
        """
        greatest_load(streams, scheduler.adapter)
        self._scheduler, self._views, self._interlude = scheduler, views or Views(), interlude
        self._reader = Reader(streams, lambda fps: self._scheduler.gearbox.interval_s(fps), self._demand)
        self._croppers = {stream.name: self._cropper(stream) for stream in streams}
        self._statuses: dict[str, CameraStatus] = {}
        self._online: dict[str, float] = {}  # with the milliseconds between each one's frames, if it is live
        self._shapes: dict[str, Shape] = {}  # of each live camera's last frame
        self._alone = len(streams) == 1 and not patient
        self._upkeep_ms: deque[float] = deque([0], UPKEEP_STEPS)  # for each crop
        self._pace, self._stepped = Pace(), 0.0

    def steps(self) -> Iterator[list[Message]]:
        """The messages of each step, which takes frames that are due until they fill a batch."""
        for arrivals in self._reader.rounds():
            started, groups, after, crops = time.monotonic(), [], [], 0
            self._stepped = started
            for name, item in arrivals:
                ready, messages = self._see(name, item) if isinstance(item, Frame) else self._hear(name, item)
                groups, after, crops = groups + ready, after + messages, crops + sum(map(len, ready))
                if crops >= self._scheduler.capacity():
                    break
            cut = time.monotonic()
            messages = sorted(self._answer(groups, started) + after, key=_online_first)
            answered = time.monotonic()
            yield messages
            # To keep a frame rate, there must be time for what is done with the answers too.
            keeps_rate = self._scheduler.gearbox.budget.fps and any(self._online.values())
            if crops:
                delivering_s = time.monotonic() - answered if keeps_rate else 0
                self._upkeep_ms.append(1000 * (cut - started + delivering_s) / crops)

    def check(self, streams: Sequence[Stream]) -> None:
        """Whether `switch` could take these."""
        running = [cropper.stream for cropper in self._croppers.values()]
        if [s.name for s in streams if not s.live] != [s.name for s in running if not s.live]:
            raise GearshiftError("A reload cannot add or remove files. Start a new run for them.")
        for stream in streams:
            old, shape = self._croppers.get(stream.name), self._shapes.get(stream.name)
            if old and shape and old.stream.origin == stream.origin and old.stream.view != stream.view:
                upright = shape[1::-1] if stream.view.rotate % 180 else shape
                stream.view.boxes(stream.name, upright, upright)

    def switch(
        self, scheduler: Scheduler, streams: Sequence[Stream]
    ) -> tuple[list[Message], set[tuple[str, str | None]]]:
        """Between steps. What did not change keeps its connection and its state; the rest is returned."""
        new, outdated, kept, waiting = {stream.name: stream for stream in streams}, set(), {}, []
        for name, cropper in self._croppers.items():
            old, stream = cropper.stream, new.get(name)
            if old == stream and cropper.adapter == scheduler.adapter:
                kept[name] = cropper
                continue
            waiting += cropper.flush()
            outdated |= {(name, part) for part in old.view.parts if not (stream and _same(old, stream, part))}
            if not stream or (old.live and stream.origin != old.origin):
                for known in (self._statuses, self._online, self._shapes):
                    known.pop(name, None)
        messages = self._answer(waiting, time.monotonic())
        self._scheduler.forget(lambda key: (key.camera, key.part) in outdated)
        self._scheduler, self._alone = scheduler, False
        self._croppers = {s.name: kept.get(s.name) or self._cropper(s) for s in streams}
        self._views.keep_only(streams)
        self._reader.change(streams)
        return messages, outdated

    def outlast_streams(self, wanted: bool) -> None:
        """Whether empty steps go on where there is no stream, or none left."""
        self._reader.is_endless = wanted

    def gap(self) -> Gap:
        budget = self._scheduler.gearbox.budget
        interval_ms = min(filter(None, self._online.values()), default=math.inf)
        if budget.fps:
            interval_ms = max(interval_ms, 1000 / budget.fps)
        elif budget.deadline_ms and interval_ms < math.inf:
            interval_ms = min(interval_ms, budget.deadline_ms)
        return Gap(interval_ms / 2, not self._reader.has_frames_waiting(), self._stepped)

    def statuses(self) -> list[CameraStatus]:
        return [self._statuses.get(name) or CameraStatus.connecting(name) for name in self._croppers]

    def wake(self) -> None:
        """From any thread: take a step, even an empty one."""
        self._reader.wake()

    def close(self) -> None:
        self._reader.close()
        self._scheduler.leave(self)

    def _cropper(self, stream: Stream) -> Cropper:
        return Cropper(stream, self._scheduler.adapter, self, self._views.detector(stream))

    def _demand(self, name: str) -> Demand:
        scheduler, cropper = self._scheduler, self._croppers.get(name)
        side = max(model.bundle.manifest.widest_look for model in scheduler.models.values())
        return Demand(cropper.stream.view, side, scheduler.gearbox.budget.fps) if cropper else Demand()

    def _see(self, name: str, frame: Frame) -> tuple[list[Group], list[Message]]:
        cropper = self._croppers[name]
        if cropper.stream.live:
            self._shapes[name] = frame.full_shape(0)
        try:
            ready, seen = cropper.cut(frame)
        except GearshiftError as error:
            if self._alone or not cropper.stream.live:
                raise
            self._online.pop(name, None)
            return [], self._tell(CameraStatus(name, "offline", str(error)))
        self._online[name] = 1000 / frame.fps if cropper.stream.live else 0
        status = CameraStatus.of_view(name, seen.frame.view_change, cropper.stream.live)
        return ready, [*self._tell(status), seen]

    def _hear(self, name: str, word: Status | Offline) -> tuple[list[Group], list[Message]]:
        cropper = self._croppers[name]
        self._online.pop(name, None)
        if isinstance(word, Offline):
            return cropper.flush(), self._tell(CameraStatus(name, "offline", word.reason))
        if word == "ended":
            self._scheduler.forget(lambda key: key.watcher is self and key.camera == name)
        else:
            self._online[name] = 0
        return cropper.flush(), self._tell(CameraStatus(name, word))

    def _tell(self, now: CameraStatus) -> list[Message]:
        """A message, and a line in the log, if it is news."""
        before, self._statuses[now.camera] = self._statuses.get(now.camera), now
        if now == before:
            return []
        if now.view_change:
            log.warning("%s has lost its view. %s", now.camera, now.reason)
        elif now.reason:
            log.warning("%s is offline. %s It goes on as soon as that is mended.", now.camera, now.reason)
        elif before and before.reason and now.status == "online":
            log.info("%s is online.", now.camera)
        return [now]

    def _answer(self, groups: list[Group], started: float) -> list[Message]:
        if not groups:
            return []
        results = self._scheduler.answer(groups, self._load(groups), started, self, self._interlude)
        crops = (crop for group in groups for crop in group)
        messages: list[Message] = [
            CropResult(crop.camera or "", crop.frame, crop.picture, result)
            for crop, result in zip(crops, results, strict=True)
        ]
        if (pace := self._scheduler.gearbox.overload.pace) != self._pace:
            self._pace = pace
            messages.append(pace)
        return messages

    def _load(self, groups: list[Group]) -> Load:
        """A camera that is still connecting counts. Where none is left or awake, `groups` stands in."""
        first = self._croppers[groups[0][0].camera or ""]
        croppers = [
            cropper
            for name, cropper in self._croppers.items()
            if name in self._online or (first.stream.live and name not in self._statuses)
        ] or [first]
        crops: dict[str | None, int] = {}
        for cropper in croppers:
            for model, count in cropper.awake.items():
                crops[model] = crops.get(model, 0) + count
        budget, crops = self._scheduler.gearbox.budget, crops or {groups[0][0].model: len(groups)}
        if not budget.frame_ms:
            return Load(crops)
        other_ms = statistics.median_low(self._upkeep_ms) * sum(crops.values())
        interval_ms = 0 if budget.fps else min(filter(None, self._online.values()), default=0)
        return Load(crops, croppers[0].frames, other_ms, interval_ms)


def _online_first(message: Message) -> bool:
    """A camera is online before its first answer, and gone only after its last."""
    return not (isinstance(message, CameraStatus) and message.status == "online")


def _same(old: Stream, new: Stream, part: str | None) -> bool:
    """Whether a region still shows the same thing to the same model."""

    def meaning(stream: Stream) -> object:
        view = stream.view
        return (
            stream.live and stream.origin,
            view.rotate,
            view.model_of(part),
            part and view.regions[part].box,
        )

    return part in new.view.parts and meaning(old) == meaning(new)
