"""The ways to open a camera. Each gives its frames until the connection is lost."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import cv2

from ..vision import as_picture
from .decoders import Decoding, Grabbed, Grabs, KeyFrames, Retrieved
from .pipeline_process import capture_apart

OPEN_TIMEOUT_S, READ_TIMEOUT_S = 10, 5
SLOW_S = 30  # for what may take long over a picture: a snapshot's address, or a user's pipeline
# FFmpeg would study seconds of a stream before its first frame. The decoder finds out all that it needs.
FFMPEG_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1", "fpsprobesize": "0"}


@dataclass(frozen=True, kw_only=True)
class Route(ABC):
    in_hardware: bool = False  # its pipeline shrinks frames as the run allows
    warning: str = ""  # logged where better routes have failed

    @abstractmethod
    def grabs(self, decoding: Decoding) -> Grabs: ...


@dataclass(frozen=True)
class FfmpegRoute(Route):
    target: str = field(repr=False)  # may hold a password

    def grabs(self, decoding: Decoding) -> Grabs:
        from .video import VideoDecoder, av, video_stream

        timeouts = SLOW_S if self.target.startswith("http") else OPEN_TIMEOUT_S, READ_TIMEOUT_S
        with (
            suppress(av.FFmpegError),  # its message quotes the address
            av.open(
                self.target, options=FFMPEG_OPTIONS, timeout=timeouts, metadata_errors="ignore"
            ) as opened,
        ):
            stream = video_stream(opened)
            if stream is None:
                return
            packets = (packet for packet in opened.demux(stream) if packet.size)
            if stream.codec_context.name == "mjpeg":
                yield from (decoding.jpeg(bytes(packet)) for packet in packets)
            else:
                yield from KeyFrames(VideoDecoder(stream), decoding.demand).grabs(packets)


@dataclass(frozen=True)
class UsbRoute(Route):
    target: str | int
    size: tuple[int, int] | None = None  # to ask for

    def grabs(self, decoding: Decoding) -> Grabs:
        capture = cv2.VideoCapture(self.target, cv2.CAP_V4L2)
        jpeg = cv2.VideoWriter.fourcc(*"MJPG")
        try:
            if self.size:  # few USB cameras manage large frames at full rate uncompressed
                capture.set(cv2.CAP_PROP_FOURCC, jpeg)
                capture.set(cv2.CAP_PROP_FRAME_WIDTH, self.size[0])
                capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self.size[1])
            # OpenCV would hide that a JPEG is torn, and decode those that are dropped.
            is_jpeg = capture.get(cv2.CAP_PROP_FOURCC) == jpeg
            gives_jpegs = is_jpeg and capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
            while capture.grab():
                yield Grabbed(partial(_retrieve, capture, decoding if gives_jpegs else None))
        finally:
            capture.release()


@dataclass(frozen=True)
class PipelineRoute(Route):
    target: str = field(repr=False)  # may hold a password

    def grabs(self, decoding: Decoding) -> Grabs:
        patience_s = OPEN_TIMEOUT_S if self.in_hardware else SLOW_S
        with capture_apart(self.target) as capture:

            def retrieve() -> Retrieved | None:
                picture = capture.retrieve()
                return None if picture is None else (picture, None)

            while capture.grab(patience_s):
                patience_s = READ_TIMEOUT_S if self.in_hardware else SLOW_S
                yield Grabbed(retrieve)


def _retrieve(capture: cv2.VideoCapture, jpegs: Decoding | None) -> Retrieved | None:
    if (data := capture.retrieve()[1]) is None:
        return None
    return jpegs.jpeg(data.tobytes()).retrieve() if jpegs else (as_picture(data), None)
