"""The loop between sources and answers: aim each frame, skip what stood still, and classify the rest."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from ..core.errors import GearshiftError
from ..core.progress import log
from ..devices.pixels import Box, Motion, boxes, cropped, turned
from ..devices.sources import Frame, Status, Stream, read_streams
from .driver import Driver
from .result import Result

BATCH_WAIT_S = 1.0  # a live batch goes unfilled after this long


class Presence(NamedTuple):
    camera: str
    status: Status


class Scene(NamedTuple):
    """A whole frame as it was aimed at."""

    camera: str
    frame: Frame
    regions: dict[str, Box]
    skipped: list[str | None]  # the regions, or None for the frame, in which nothing moved


class Sighting(NamedTuple):
    camera: str
    frame: Frame  # cut to its region
    result: Result


def watch(driver: Driver, streams: Sequence[Stream]) -> Generator[Presence | Scene | Sighting, None, None]:
    lookouts = {stream: Lookout(driver, stream, alone=len(streams) == 1) for stream in streams}
    try:
        with closing(read_streams(streams, lambda fps: driver.gearbox.interval_s(fps))) as arrivals:
            for stream, item in arrivals:
                yield from (
                    lookouts[stream].see(item) if isinstance(item, Frame) else lookouts[stream].hear(item)
                )
    finally:
        for lookout in lookouts.values():
            lookout.forget()


class Lookout:
    """What is kept of a stream between frames. Each region has its own batch, motion and adapter state."""

    def __init__(self, driver: Driver, stream: Stream, alone: bool) -> None:
        self._driver, self._stream, self._alone = driver, stream, alone
        self._batches: dict[str | None, list[Frame]] = {name: [] for name in stream.aim.regions or [None]}
        self._motion = defaultdict[str | None, Motion](Motion)
        self._first_shape: tuple[int, ...] | None = None
        self._offline = self._misaimed = False

    def see(self, frame: Frame) -> Iterator[Presence | Scene | Sighting]:
        name, aim = self._stream.name, self._stream.aim
        if aim.rotate:
            frame = replace(frame, picture=turned(frame.picture, aim))
        # A camera that comes back at another size keeps its regions.
        drawn_on = frame.picture.shape if frame.still else self._first_shape or frame.picture.shape
        try:
            regions = boxes(aim, frame.source, drawn_on, frame.picture.shape)
        except GearshiftError as error:
            if self._alone or not self._stream.live:
                raise
            if not self._misaimed:
                log.warning("%s The other cameras go on.", error)
                yield Presence(name, "offline")
            self._misaimed = True
            return
        self._first_shape, skipped = drawn_on, []
        parts = [
            replace(frame, picture=cropped(frame.picture, box), region=key) for key, box in regions.items()
        ]
        for part in parts or [frame]:
            batch, moved = self._batches[part.region], not aim.motion or self._moved(part)
            if moved:
                batch.append(part)
            else:
                skipped.append(part.region)
            overdue = self._stream.live and batch and part.clock - batch[0].clock >= BATCH_WAIT_S
            if not moved or overdue or len(batch) == self._driver.mode.frames(part.still):
                yield from self._answer(part.region)
        yield Scene(name, frame, regions, skipped)

    def hear(self, status: Status) -> Iterator[Presence | Sighting]:
        name = self._stream.name
        for region in self._batches:
            yield from self._answer(region)
        self._motion.clear()
        self._misaimed = False
        if status == "offline":
            log.warning(
                "%s is offline. Check its address, login and cable; trying again until it answers.", name
            )
        elif status == "ended":
            self.forget()
        elif self._offline:
            log.info("%s is online.", name)
        self._offline = status == "offline"
        yield Presence(name, status)

    def forget(self) -> None:
        for region in self._batches:
            self._driver.forget((self, region))

    def _moved(self, part: Frame) -> bool:
        return self._motion[part.region].worth_a_look(part.picture, part.clock)

    def _answer(self, region: str | None) -> Iterator[Sighting]:
        frames, self._batches[region] = self._batches[region], []
        results = self._driver.answer(frames, (self, region)) if frames else []
        for frame, result in zip(frames, results, strict=True):
            yield Sighting(self._stream.name, frame, result)
