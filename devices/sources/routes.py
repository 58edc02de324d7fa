"""One way for OpenCV to open a camera."""

import os
import subprocess
from dataclasses import dataclass, field
from typing import Any, cast

import cv2

from ...core.children import python_command
from .gstreamer import why_unbuildable

OPEN_TIMEOUT_MS, READ_TIMEOUT_MS = 10_000, 5_000
DECODER_THREADS = 4  # at most: each holds a frame back

# OpenCV's and FFmpeg's own complaints would stand beside ours, and can quote a camera's password.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
if "OPENCV_LOG_LEVEL" not in os.environ:
    cast(Any, getattr(cv2.utils, "logging", cv2)).setLogLevel(0)
# Or OpenCV opens one stream at a time, and a silent camera keeps the others from connecting.
os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")


@dataclass(frozen=True)
class Route:
    target: str | int = field(repr=False)  # may hold a password
    api: int
    size: tuple[int, int] | None = None  # to ask a USB camera for
    in_hardware: bool = False  # its pipeline drops and shrinks frames as the run allows
    apology: str = ""  # for the log, where better routes have failed

    def open(self) -> cv2.VideoCapture:
        if self.api == cv2.CAP_V4L2:
            capture = cv2.VideoCapture(self.target, self.api)
            if self.size:  # few USB cameras manage large frames at full rate uncompressed
                capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
                capture.set(cv2.CAP_PROP_FRAME_WIDTH, self.size[0])
                capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self.size[1])
            return capture
        if self.api == cv2.CAP_GSTREAMER and why_unbuildable(str(self.target)):
            return cv2.VideoCapture()  # OpenCV would start what is left of it, and wait for ever
        options = []
        is_ffmpeg, is_recent = self.api == cv2.CAP_FFMPEG, not is_old_opencv()
        if is_ffmpeg and not is_recent and not _opens_elsewhere(str(self.target)):
            return cv2.VideoCapture()
        if is_ffmpeg or is_recent:  # OpenCV refuses options that it does not know
            options += [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, OPEN_TIMEOUT_MS]
            options += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, READ_TIMEOUT_MS]
        if is_ffmpeg and is_recent:
            options += [cv2.CAP_PROP_N_THREADS, min(cv2.getNumberOfCPUs(), DECODER_THREADS)]
        return cv2.VideoCapture(self.target, self.api, options)  # pyright: ignore

    def leave_jpegs_undecoded(self, capture: cv2.VideoCapture) -> bool:
        """OpenCV would hide that one is torn, and decode those that are dropped."""
        switch = {cv2.CAP_FFMPEG: (cv2.CAP_PROP_FORMAT, -1), cv2.CAP_V4L2: (cv2.CAP_PROP_CONVERT_RGB, 0)}
        return (
            codec_of(capture) in (b"mjpg", b"mjpe") and self.api in switch and capture.set(*switch[self.api])
        )

    def timed_out(self, waited_s: float) -> bool:
        """FFmpeg then gives up the old frames that its decoder holds, as if they were new."""
        return self.api == cv2.CAP_FFMPEG and waited_s >= READ_TIMEOUT_MS / 1000


def codec_of(capture: cv2.VideoCapture) -> bytes:
    return (int(capture.get(cv2.CAP_PROP_FOURCC)) % 2**32).to_bytes(4, "little").lower()


def is_old_opencv() -> bool:
    return (cv2.getVersionMajor(), cv2.getVersionMinor()) < (4, 7)


def _opens_elsewhere(address: str) -> bool:
    """OpenCV 4.6 opens one stream at a time in a process, so a silent camera is found out in another."""
    attempt = "import cv2; sys.exit(not cv2.VideoCapture(input(), cv2.CAP_FFMPEG).grab())"
    try:
        trial = subprocess.run(
            python_command(attempt),
            input=address.encode(),  # not an argument, which other users could read
            capture_output=True,
            timeout=OPEN_TIMEOUT_MS / 1000,
        )
    except subprocess.TimeoutExpired:
        return False
    return not trial.returncode
