"""How OpenCV opens each kind of camera."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from typing import Any, cast

import cv2

from ...core.errors import GearshiftError
from ...core.urls import Url

OPEN_TIMEOUT_MS, READ_TIMEOUT_MS = 10_000, 5_000
DECODER_THREADS = 4  # at most: each holds a frame back
SCHEMES = ("rtsp", "rtsps", "http", "https")
TO_BGR = "videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1"

# OpenCV's and FFmpeg's own complaints would stand beside ours, and can quote a camera's password.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
if "OPENCV_LOG_LEVEL" not in os.environ:
    cast(Any, getattr(cv2.utils, "logging", cv2)).setLogLevel(0)
# Or OpenCV opens one stream at a time, and a silent camera keeps the others from connecting.
os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")


@dataclass(frozen=True)
class Camera:
    name: str
    target: str | int = field(repr=False)  # may hold a password
    api: int
    size: tuple[int, int] | None = None

    def open(self) -> cv2.VideoCapture:
        if self.api == cv2.CAP_V4L2:
            capture = cv2.VideoCapture(self.target, self.api)
            if self.size:  # few USB cameras manage large frames at full rate uncompressed
                capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
                capture.set(cv2.CAP_PROP_FRAME_WIDTH, self.size[0])
                capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self.size[1])
            return capture
        options = []
        is_ffmpeg, is_recent = self.api == cv2.CAP_FFMPEG, _version() >= (4, 7)
        if is_ffmpeg or is_recent:  # OpenCV refuses options that it does not know
            options += [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, OPEN_TIMEOUT_MS]
            options += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, READ_TIMEOUT_MS]
        if is_ffmpeg and is_recent:
            options += [cv2.CAP_PROP_N_THREADS, min(cv2.getNumberOfCPUs(), DECODER_THREADS)]
        return cv2.VideoCapture(self.target, self.api, options)  # pyright: ignore


def find_camera(address: str, size: tuple[int, int] | None) -> Camera | None:
    """The camera at an address, or None where that is meant as a file."""
    if address.startswith(("/dev/video", "/dev/v4l/")):
        return Camera(address, address, cv2.CAP_V4L2, size)
    if os.path.lexists(address):
        return None
    if re.fullmatch(r"[0-9]{1,3}", address):
        return Camera(address, int(address), cv2.CAP_V4L2, size)
    if sensor := re.fullmatch(r"csi://([0-9]{1,2})", address):
        width, height = size or (1280, 720)
        caps = f"video/x-raw(memory:NVMM),width={width},height={height},format=NV12"
        return _pipeline(address, f"nvarguscamerasrc sensor-id={sensor[1]} ! {caps} ! {_from_nvidia(None)}")
    if scheme := re.match(r"\s*(\w+)://", address):
        if scheme[1].lower() not in SCHEMES:
            raise GearshiftError(
                f"Cannot open that {scheme[1]}:// source. Write csi://0, rtsp://, http:// or a pipeline."
            )
        url = Url.parse(address)
        if url.scheme.startswith("rtsp") and has_gstreamer() and _has_hardware_decoder():
            # Quoting is safe: with_secrets leaves no quote, space or backslash.
            source = f'rtspsrc location="{url.with_secrets()}" protocols=tcp latency=100'
            video = "application/x-rtp,media=video ! parsebin ! nvv4l2decoder"
            return _pipeline(str(url), f"{source} ! {video} ! {_from_nvidia(size)}")
        return Camera(str(url), url.with_secrets(), cv2.CAP_FFMPEG)
    if first := re.match(r"\s*(\w+)(\s.*)?!", address, re.S):
        return _pipeline(f"{first[1]} pipeline", address if "appsink" in address else f"{address} ! {TO_BGR}")
    return None


def opencv_version() -> str:
    return cv2.__version__


def has_gstreamer() -> bool:
    return bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))


def _version() -> tuple[int, int]:
    return cv2.getVersionMajor(), cv2.getVersionMinor()


def _has_hardware_decoder() -> bool:
    inspector = shutil.which("gst-inspect-1.0")
    return (
        bool(inspector)
        and not subprocess.run([inspector, "--exists", "nvv4l2decoder"], capture_output=True).returncode
    )


def _from_nvidia(size: tuple[int, int] | None) -> str:
    scaled = f",width={size[0]},height={size[1]}" if size else ""
    return f"nvvidconv ! video/x-raw,format=BGRx{scaled} ! {TO_BGR} sync=false"


def _pipeline(name: str, pipeline: str) -> Camera:
    if not has_gstreamer():
        raise GearshiftError(
            f"{name} needs GStreamer, and OpenCV {opencv_version()} was built without it. Uninstall pip's "
            "opencv-python and opencv-python-headless, and use the system's python3-opencv."
        )
    return Camera(name, pipeline, cv2.CAP_GSTREAMER)
