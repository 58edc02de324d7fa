"""The board, its sensors, and whether OpenCV and each backend really work."""

import platform
import tempfile
from contextlib import closing
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any, TypedDict

from ..core import Cache, Crashed, GearshiftError, call_in_child
from .backends import BACKENDS
from .backends.selftest import self_test
from .telemetry import Sensors, describe_board

PACKAGES = (
    *("gearshift", "numpy", "onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt", "cuda-bindings"),
    *("opencv-python", "opencv-python-headless"),
)
CRASHED = "On a small computation, it"
PATIENCE_S = 300  # a first engine is slow to build on a small board


class Check(TypedDict):
    ok: bool
    detail: str


class OpenCvCheck(Check):
    gstreamer: bool


class MachineReport(TypedDict):
    model: str | None
    l4t: str | None
    power_mode: str | None
    temperatures_c: dict[str, float]
    throttle_c: dict[str, float]
    rails_w: dict[str, float]
    gpu_max_mhz: float | None
    cpu_max_mhz: float | None
    watts: float | None
    python: str
    packages: dict[str, str]
    backends: dict[str, Check]
    opencv: OpenCvCheck
    unpinned: list[str]  # "GPU" and "CPU", where their clocks move with the load


def describe_machine(root: Path, backends: dict[str, Check]) -> MachineReport:
    sensors = Sensors(root, gpu=True)
    board = describe_board(sensors.files)
    reading = sensors.read()
    return MachineReport(
        **dict[str, Any](board | asdict(reading)),
        watts=reading.watts,
        python=platform.python_version(),
        packages=_packages(),
        backends=backends,
        opencv=_try_opencv(on_jetson=board["l4t"] is not None),
        unpinned=sensors.unpinned(),
    )


def try_backends() -> dict[str, Check]:
    return {name: _try_in_child(name) for name in BACKENDS}


def _packages() -> dict[str, str]:
    return {name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}


def safe_backend(backend: str, backends: dict[str, Check]) -> str:
    """A backend to try a bundle on in this process. `auto` would also open those that have just failed."""
    working = [name for name, check in backends.items() if check["ok"]]
    if backend in backends and backend not in working:
        raise GearshiftError(backends[backend]["detail"])
    has_crashed = any(check["detail"].startswith(CRASHED) for check in backends.values())
    if backend != "auto" or not has_crashed:
        return backend
    return working[0] if working else safe_backend("cpu", backends)


def _try_in_child(name: str) -> Check:
    try:
        return call_in_child(try_backend, name, patience_s=PATIENCE_S)
    except Crashed as crash:
        return {"ok": False, "detail": f"{CRASHED} {crash}. Install it again, or name another --backend."}


def try_backend(name: str) -> Check:
    try:
        with tempfile.TemporaryDirectory() as folder, closing(BACKENDS[name](Cache(folder))) as backend:
            self_test(backend)
    except GearshiftError as error:
        clash = name == "cuda" and {"onnxruntime", "onnxruntime-gpu"} <= _packages().keys()
        cause = "onnxruntime and onnxruntime-gpu are both installed. " if clash else ""
        return {"ok": False, "detail": f"{cause}{error}"}
    return {"ok": True, "detail": backend.fingerprint}


def _try_opencv(on_jetson: bool) -> OpenCvCheck:
    try:
        from .sources import OPENCV_VERSION, has_gstreamer
    except GearshiftError as error:
        return {"ok": False, "gstreamer": False, "detail": str(error)}
    gstreamer = has_gstreamer()
    detail = f"OpenCV {OPENCV_VERSION} with GStreamer"
    if not gstreamer:
        detail = f"OpenCV {OPENCV_VERSION} without GStreamer, which CSI cameras and hardware decoding need."
        if on_jetson:
            detail += " pip's copy hides JetPack's: uninstall opencv-python and opencv-python-headless."
        else:
            detail += " Files work. pip's builds never have it; the system's python3-opencv does."
    return {"ok": gstreamer or not on_jetson, "gstreamer": gstreamer, "detail": detail}
