"""Turning a camera's frames into pictures, with no more decoding than the run needs.

A JPEG is decoded only when it is wanted, and no larger than its regions need. In H.264 and H.265 each frame
is built on the one before, so it is all of them or, where they come as often as answers, only the key frames.
"""

import math
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..camera_config import Demand
from ..vision import Picture
from ..vision.images import Size, whole_jpeg

if TYPE_CHECKING:
    import av

    from .video import VideoDecoder

OFTEN_ENOUGH, TOO_SELDOM = 1.05, 1.25  # the time between key frames, beside that between answers
PROOF = 2  # how many short gaps in a row show that key frames are enough

Skipped = Literal["unwanted", "damaged"]
Retrieved = tuple[Picture, Size | None]  # with the camera's own size, if that may be larger


class Grabbed(NamedTuple):
    """A frame that has arrived, and is not yet a picture."""

    retrieve: Callable[[], Retrieved | None]  # None if it proves damaged
    rate: float | None = None  # of the frames that are decoded, where those are not all


Grabs = Generator[Grabbed | Skipped, None, None]


class Decoding:
    """Decodes one camera's JPEGs, and remembers its full size from one connection to the next."""

    def __init__(self, demand: Callable[[], Demand]) -> None:
        self.demand = demand
        self._drawn_on: Size | None = None

    def jpeg(self, data: bytes) -> Grabbed:
        return Grabbed(partial(whole_jpeg, data, self._least_size))

    def _least_size(self, full: Size) -> Size:
        self._drawn_on = self._drawn_on or full
        return self.demand().least_size(self._drawn_on)


class KeyFrames:
    """Decodes one connection's video, and passes over all but its key frames while those are enough."""

    def __init__(self, decoder: "VideoDecoder", demand: Callable[[], Demand]) -> None:
        self._decoder = decoder
        self._demand = demand
        self._last_key = -math.inf
        self._in_time = 0
        self._proof = PROOF
        self._passed_over: list[av.Packet] = []  # from the last key frame on, in case they are needed

    def grabs(self, packets: "Iterable[av.Packet]") -> Grabs:
        for packet in packets:
            yield from self._take(packet)
        yield from self._grabbed(self._decoder.drain())  # such as the one picture of a PNG's address

    def _take(self, packet: "av.Packet") -> list[Grabbed | Skipped]:
        decoder = self._decoder
        gap_s = time.monotonic() - self._last_key
        answers = gap_s * (self._demand().fps or math.inf)  # that have been due since the last key frame
        if decoder.stands_alone(packet):
            self._last_key = time.monotonic()
            self._in_time = self._in_time + 1 if answers <= OFTEN_ENOUGH else 0
            is_enough = self._in_time >= self._proof or (self._passed_over and answers <= TOO_SELDOM)
            self._passed_over = [packet] if is_enough else []
            if is_enough:
                return self._grabbed((decoder.decode(packet) + decoder.drain())[-1:], 1 / max(gap_s, 1e-3))
        elif self._passed_over:
            self._passed_over.append(packet)
            return ["unwanted"] if answers <= TOO_SELDOM else self._catch_up()
        return self._grabbed(decoder.decode(packet))

    def _catch_up(self) -> list[Grabbed | Skipped]:
        packets = self._passed_over
        self._passed_over = []
        self._in_time = 0
        self._proof = 4 * self._proof
        newest = []
        for packet in packets:
            newest = self._decoder.decode(packet)[-1:] or newest
        return self._grabbed(newest)

    def _grabbed(
        self, frames: "list[av.VideoFrame | None]", rate: float | None = None
    ) -> list[Grabbed | Skipped]:
        def retrieve(frame: "av.VideoFrame") -> Retrieved:
            return self._decoder.picture(frame), None

        return [Grabbed(partial(retrieve, frame), rate) if frame else "damaged" for frame in frames]
