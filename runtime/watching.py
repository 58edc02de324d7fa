"""The loop between sources and answers: aim each frame, skip what stood still, and classify the rest."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from ..devices.pixels import Box, Motion, boxes, cropped, turned
from ..devices.progress import log
from ..devices.sources import Frame, Status, Stream, read_streams
from .driver import Driver
from .result import Result


class Presence(NamedTuple):
    camera: str
    status: Status


class Scene(NamedTuple):
    """A whole frame as it was aimed at."""

    camera: str
    frame: Frame
    regions: dict[str, Box]
    skipped: int  # regions, or the frame, in which nothing moved


class Sighting(NamedTuple):
    camera: str
    frame: Frame  # cut to its region
    result: Result


def watch(driver: Driver, streams: Sequence[Stream]) -> Generator[Presence | Scene | Sighting, None, None]:
    lookouts = {stream: Lookout(driver, stream) for stream in streams}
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

    def __init__(self, driver: Driver, stream: Stream) -> None:
        self._driver, self._stream = driver, stream
        self._batches: dict[str | None, list[Frame]] = {name: [] for name in stream.aim.regions or [None]}
        self._motion: dict[str | None, Motion] = {}
        self._first_shape: tuple[int, ...] | None = None
        self._offline = False

    def see(self, frame: Frame) -> Iterator[Scene | Sighting]:
        name, aim = self._stream.name, self._stream.aim
        if aim.rotate:
            frame = replace(frame, picture=turned(frame.picture, aim))
        if frame.still or not self._first_shape:  # a camera that comes back at another size keeps its regions
            self._first_shape = frame.picture.shape
        regions = boxes(aim, frame.source, self._first_shape, frame.picture.shape)
        parts = [
            replace(frame, picture=cropped(frame.picture, box), region=key) for key, box in regions.items()
        ]
        moving = [part for part in parts or [frame] if not aim.motion or self._moved(part)]
        for part in moving:
            self._batches[part.region].append(part)
            if len(self._batches[part.region]) == self._driver.mode.frames(part.still):
                yield from self._answer(part.region)
        yield Scene(name, frame, regions, len(self._batches) - len(moving))

    def hear(self, status: Status) -> Iterator[Presence | Sighting]:
        name = self._stream.name
        for region in self._batches:
            yield from self._answer(region)
        self._motion.clear()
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
        return self._motion.setdefault(part.region, Motion()).worth_a_look(part.picture, part.clock)

    def _answer(self, region: str | None) -> Iterator[Sighting]:
        frames, self._batches[region] = self._batches[region], []
        results = self._driver.answer(frames, (self, region)) if frames else []
        for frame, result in zip(frames, results, strict=True):
            yield Sighting(self._stream.name, frame, result)
