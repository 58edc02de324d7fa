"""A video's packets into frames, without those that are damaged or built on one that was.

A decoder hides damage under a guess, and every frame up to the next key frame inherits it. OpenCV does not
say when that happens, so video is read with PyAV.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2

from ...core import GearshiftError, needs_extra
from ..vision import Picture, turned
from .nal import FrameNumbers, Units

with needs_extra("cpu"):
    import av
    from av.container import InputContainer
    from av.video.frame import PictureType
    from av.video.reformatter import VideoReformatter

THREADS = 4  # at most: each holds a frame back
USUAL_FPS = 30
MOST_STRETCH = 4
RAISE_ON_DAMAGE = ("hevc", "mjpeg")  # the other decoders mark the frame


@dataclass
class _Group:
    """A key frame, and the frames that follow it."""

    follows_damage: bool = False  # and its key frame only begins a gradual refresh
    damaged_from: float = math.inf


class _Place(NamedTuple):
    """A packet's position in the order of decoding."""

    group: _Group
    number: int

    def mark_damaged(self) -> None:
        self.group.damaged_from = min(self.group.damaged_from, self.number)

    def is_damaged(self) -> bool:
        return self.number >= self.group.damaged_from or self.group.follows_damage


class VideoDecoder:
    """It gives None in place of each damaged frame."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = codec = stream.codec_context
        threads = 1 if codec.name == "mjpeg" else min(cv2.getNumberOfCPUs(), THREADS)
        codec.thread_type = "AUTO"
        codec.thread_count = threads
        codec.copy_opaque = True
        if codec.name in RAISE_ON_DAMAGE:
            codec.options = {"err_detect": "explode"}
        self._units = Units(codec.name, codec.extradata or b"") if codec.name in ("h264", "hevc") else None
        self._numbers = FrameNumbers(self._units) if self._units and not self._units.is_hevc else None
        self._recent = deque([_Place(_Group(), 0)], threads)  # those that the threads are working on
        self._stated_aspect = stream.sample_aspect_ratio
        self._held: list[av.VideoFrame] = []
        self._reformatter = VideoReformatter()

    def stands_alone(self, packet: av.Packet) -> bool:
        """Whether its frame needs no other."""
        units = self._units
        return packet.is_keyframe and (not units or units.stands_alone(units.of(bytes(packet))))

    def decode(self, packet: av.Packet) -> list[av.VideoFrame | None]:
        place = self._place_of(packet)
        units = self._units.of(bytes(packet)) if self._units else []
        follows_a_gap = self._numbers and self._numbers.show_a_gap(units)
        if follows_a_gap or packet.is_corrupt:
            place.mark_damaged()
        if self._units and self._units.is_hevc:
            bare = self._units.without_sei(units)
            packet = _with_data(packet, bare) if bare else packet
        packet.opaque = place
        return self._decoded(packet)

    def drain(self) -> list[av.VideoFrame | None]:
        """The frames that are still held back. A key frame may follow."""
        frames = self._decoded(None) + self._release()
        self._codec.flush_buffers()
        return frames

    def picture(self, frame: av.VideoFrame) -> Picture:
        """As a player shows it: with square pixels, and upright."""
        width = round(frame.width * self._pixel_aspect())
        picture = self._reformatter.reformat(frame, width, frame.height, "bgr24").to_ndarray()
        return turned(picture, round(-frame.rotation / 90) % 4 * 90)

    def _pixel_aspect(self) -> float:
        """The container's word counts before the stream's, which may come only with its first frame."""
        aspect = self._stated_aspect or self._codec.sample_aspect_ratio or 1
        return float(aspect) if 1 / MOST_STRETCH <= aspect <= MOST_STRETCH else 1

    def _place_of(self, packet: av.Packet) -> _Place:
        group, number = self._recent[-1]
        if packet.is_keyframe:
            group = _Group(follows_damage=group.damaged_from < math.inf and not self.stands_alone(packet))
        self._recent.append(_Place(group, number + 1))
        return self._recent[-1]

    def _decoded(self, packet: av.Packet | None) -> list[av.VideoFrame | None]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            for place in [self._recent[0]] if packet is not None else self._recent:
                place.mark_damaged()
            return [None]
        ready = []
        for frame in frames:
            if frame.is_corrupt:
                self._place_of_frame(frame).mark_damaged()
            self._held.append(frame)
            if frame.pict_type != PictureType.B:  # a B frame is built on the one that is shown after it
                ready += self._release()
        return ready

    def _release(self) -> list[av.VideoFrame | None]:
        held = self._held
        self._held = []
        return [None if self._place_of_frame(frame).is_damaged() else frame for frame in held]

    def _place_of_frame(self, frame: av.VideoFrame) -> _Place:
        """Not every decoder hands on what came with the packet."""
        return frame.opaque if isinstance(frame.opaque, _Place) else self._recent[-1]


class Coded(NamedTuple):
    """A file's frame that is not yet a picture."""

    pts: int | None
    picture: Callable[[], Picture | None]  # None if it proves damaged


class VideoFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:  # the absolute path keeps FFmpeg from taking a name with a colon for a protocol
            self._container = av.open(str(path.absolute()), metadata_errors="ignore")
        except av.FFmpegError as error:
            raise self.unreadable() from error
        stream = video_stream(self._container)
        if stream is None or stream.codec_context.name == "ansi":  # FFmpeg would draw a text file
            self.close()
            raise self.unreadable()
        self._stream = stream
        self._decoder = VideoDecoder(stream)
        self.fps = float(stream.average_rate or stream.guessed_rate or USUAL_FPS)
        duration_s = (self._container.duration or 0) / av.time_base
        self.promised_frames = stream.frames or round(duration_s * self.fps)

    def frames(self) -> Iterator[Coded | None]:
        """None for one that is known to be damaged. A JPEG needs no other, so it is decoded only if asked."""
        is_jpeg = self._stream.codec_context.name == "mjpeg"
        with suppress(av.FFmpegError):  # it is cut off, which its count of frames shows
            for packet in self._container.demux(self._stream):
                if packet.size and is_jpeg:
                    yield Coded(packet.pts, partial(self._picture_of, packet))
                elif packet.size:
                    yield from map(self._coded, self._decoder.decode(packet))
        yield from map(self._coded, self._decoder.drain())

    def seconds(self, frame: Coded, number: int) -> float:
        stream = self._stream
        # A bare stream has no times.
        if frame.pts is None or stream.start_time is None or not stream.time_base:
            return number / self.fps
        return float((frame.pts - stream.start_time) * stream.time_base)

    def unreadable(self) -> GearshiftError:
        return GearshiftError(
            f"Cannot read {self._path}: it is not a video in a known format, or it is damaged."
        )

    def close(self) -> None:
        self._container.close()

    def _coded(self, frame: av.VideoFrame | None) -> Coded | None:
        return frame and Coded(frame.pts, partial(self._decoder.picture, frame))

    def _picture_of(self, packet: av.Packet) -> Picture | None:
        frame = next(iter(self._decoder.decode(packet)), None)
        return frame and self._decoder.picture(frame)


def video_stream(container: InputContainer) -> av.VideoStream | None:
    """The first that FFmpeg has a decoder for."""
    return next((stream for stream in container.streams.video if stream.codec_context), None)


def _with_data(packet: av.Packet, data: bytes) -> av.Packet:
    twin = av.Packet(len(data))
    twin.update(data)
    twin.pts = packet.pts
    twin.dts = packet.dts
    twin.time_base = packet.time_base
    return twin
