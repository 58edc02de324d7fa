"""The kinds of camera, and the routes to each, best first."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2

from ...core import Crashed, GearshiftError, Url, call_in_child
from ..camera_config import Demand
from ..vision.images import Size
from .gstreamer import explain, has_element, has_gstreamer
from .probe import PORTS, is_reachable, probe
from .routes import OPEN_TIMEOUT_S, FfmpegRoute, PipelineRoute, Route, UsbRoute

OPENCV_VERSION = cv2.__version__
SINK = "appsink drop=true max-buffers=1"
DECODER = "nvv4l2decoder"
CSI_SIZE = 1280, 720
# Argus picks the sensor's mode, and with it the field of view, by size and rate. So the rate follows --fps
# only upwards. Some sensors have no mode as fast as the usual rate.
CSI_RATE = 30
FAST_CSI_RATES = (60, 120)
SLOW_CSI_RATES = (20, 10)


@dataclass(frozen=True)
class Camera(ABC):
    name: str
    size: Size | None  # that the user asks for

    @property
    def identity(self) -> object:
        """Equal for two that show the same view. It may hold a secret."""
        return self.name, self.size

    @abstractmethod
    def routes(self, demand: Demand, full: Size | None) -> Sequence[Route]:
        """`full` is the size that regions are drawn on, once it is known."""

    @abstractmethod
    def why_not(self) -> str:
        """Says why the camera gave no frame."""

    def is_away(self) -> bool:
        """Whether no route could work now."""
        return False


@dataclass(frozen=True)
class UsbCamera(Camera):
    target: str | int

    @property
    def device(self) -> str:
        return self.target if isinstance(self.target, str) else f"/dev/video{self.target}"

    def routes(self, demand: Demand, full: Size | None) -> list[Route]:
        """Without a size, it gives small frames that need no decoding."""
        if not (self.size and has_element(DECODER) and os.access(self.device, os.R_OK)):
            return [UsbRoute(self.target, self.size)]
        device = re.sub(r'["\\]', r"\\\g<0>", self.device)
        jpegs = f'v4l2src device="{device}" io-mode=2 ! image/jpeg,{_caps(self.size)}'
        return [
            _in_hardware(f"{jpegs} ! {DECODER} mjpeg=1", demand, self.size),
            UsbRoute(self.target, self.size, warning=_no_decoder("the CPU does")),
        ]

    def why_not(self) -> str:
        if not Path(self.device).exists():
            return f"There is no {self.device}. Check its cable."
        if not os.access(self.device, os.R_OK | os.W_OK):
            return f"This user may not open {self.device}. Join the group `video`."
        return f"{self.device} gives no pictures. Another program may be using it."


@dataclass(frozen=True)
class CsiCamera(Camera):
    sensor: int

    def routes(self, demand: Demand, full: Size | None) -> list[PipelineRoute]:
        faster = [rate for rate in reversed(FAST_CSI_RATES) if (demand.fps or 0) > rate / 2]
        rates = [*faster, CSI_RATE, *SLOW_CSI_RATES]
        size = self.size or CSI_SIZE
        source = f"nvarguscamerasrc sensor-id={self.sensor} ! video/x-raw(memory:NVMM),{_caps(size)}"
        return [
            _in_hardware(
                f"{source},format=NV12,framerate={rate}/1",
                demand,
                size,
                f"It does not film {rates[0]} frames a second at this size, so it films {rate}." * bool(at),
            )
            for at, rate in enumerate(rates)
        ]

    def why_not(self) -> str:
        advice = " Check the ribbon cable, the size, and that nvargus-daemon runs."
        return _why_no_pictures(self.routes(Demand(), None)[-1].target, advice)


@dataclass(frozen=True)
class NetworkCamera(Camera):
    url: Url

    @property
    def identity(self) -> object:
        return self.url.origin, self.url.path

    def routes(self, demand: Demand, full: Size | None) -> list[Route]:
        address = self.url.with_secrets()
        if not (self.url.scheme.startswith("rtsp") and has_element(DECODER)):
            return [FfmpegRoute(address)]
        # Quoting is safe: with_secrets leaves no quote, space or backslash.
        source = f'rtspsrc location="{address}" latency=100 protocols=tcp'
        video = f"application/x-rtp,media=video ! parsebin ! {DECODER}"
        # UDP loses parts of frames, and only FFmpeg tells which. So the hardware decoder gets TCP alone.
        return [
            _in_hardware(f"{source} ! {video}", demand, full),
            FfmpegRoute(address, warning=_no_decoder("FFmpeg does, on the CPU")),
        ]

    def is_away(self) -> bool:
        return not is_reachable(self.url)

    def why_not(self) -> str:
        return probe(self.url)


@dataclass(frozen=True)
class OwnPipeline(Camera):
    pipeline: str = field(repr=False)  # may hold a password

    @property
    def identity(self) -> object:
        return self.pipeline

    def routes(self, demand: Demand, full: Size | None) -> list[Route]:
        return [PipelineRoute(self.pipeline)]

    def why_not(self) -> str:
        return _why_no_pictures(self.pipeline)


def find_camera(address: str, size: Size | None) -> Camera | None:
    """The camera at an address, or None where that is meant as a file."""
    if address.startswith(("/dev/video", "/dev/v4l/")):
        return UsbCamera(address, size, address)
    if os.path.lexists(address):
        return None
    if re.fullmatch(r"[0-9]{1,3}", address):
        return UsbCamera(address, size, int(address))
    if sensor := re.fullmatch(r"csi://([0-9]{1,2})", address):
        return _through_gstreamer(CsiCamera(address, size or CSI_SIZE, int(sensor[1])))
    if scheme := re.match(r"\s*(\w+)://", address):
        if scheme[1].lower() not in PORTS:
            raise GearshiftError(
                f"Cannot open that {scheme[1]}:// source. Write csi://0, rtsp://, http:// or a pipeline."
            )
        url = Url.parse(address)
        return NetworkCamera(str(url), size, url)
    if first := re.match(r"\s*(\w+)(\s.*)?!", address, re.S):
        ending = f" ! videoconvert ! video/x-raw,format=BGR ! {SINK}" * ("appsink" not in address)
        return _through_gstreamer(OwnPipeline(f"{first[1]} pipeline", None, address + ending))
    return None


def _in_hardware(source: str, demand: Demand, full: Size | None, warning: str = "") -> PipelineRoute:
    """Frames are shrunk before they leave NVIDIA's memory, which gives only 4-byte pixels.

    The sink drops those that are not wanted. `videorate` would abort on a stream that carries no timing.
    """
    size = f",{_caps(demand.least_size(full))}" if full else ""
    pipeline = f"{source} ! nvvidconv ! video/x-raw,format=BGRx{size} ! {SINK} sync=false"
    return PipelineRoute(pipeline, in_hardware=True, warning=warning)


def _caps(size: Size) -> str:
    return f"width={size[0]},height={size[1]}"


def _no_decoder(instead: str) -> str:
    return f"The hardware decoder cannot take its stream, so {instead}."


def _why_no_pictures(pipeline: str, advice: str = "") -> str:
    try:
        unbuildable, problem = call_in_child(explain, pipeline, patience_s=OPEN_TIMEOUT_S)
    except Crashed as crash:
        unbuildable = None
        problem = f"it {crash}"
    if unbuildable:
        where = " NVIDIA's come with the package nvidia-l4t-gstreamer." * ('no element "nv' in unbuildable)
        return str(GearshiftError(f"Its pipeline cannot be built: {unbuildable}.{where}"))
    return str(GearshiftError(f"Its pipeline gives no pictures{f': {problem}' * bool(problem)}.{advice}"))


def _through_gstreamer(camera: Camera) -> Camera:
    if not has_gstreamer():
        raise GearshiftError(
            f"{camera.name} needs GStreamer, and OpenCV {OPENCV_VERSION} was built without it. Uninstall "
            "pip's opencv-python and opencv-python-headless, and use the system's python3-opencv."
        )
    return camera
