"""On Arm, ONNX Runtime aborts the process that loads it if some cores are off. A child finds that out."""

import functools
import importlib.util
import platform
import sys
from pathlib import Path

from ...core import Crashed, GearshiftError, call_in_child

OFFLINE_CORES = Path("/sys/devices/system/cpu/offline")
PATIENCE_S = 120


def check_onnxruntime() -> None:
    """Call this before anything that imports ONNX Runtime."""
    if platform.machine() != "aarch64" or "onnxruntime" in sys.modules:
        return
    if importlib.util.find_spec("onnxruntime") and (crash := _crash_on_load()):
        offline = OFFLINE_CORES.read_text().strip() if OFFLINE_CORES.exists() else ""
        cause = f"It does so when cores are switched off{f', as {offline} are here' * bool(offline)}."
        raise GearshiftError(
            f"ONNX Runtime {crash} as it loaded. {cause} Choose a power mode with all cores on, with "
            "sudo nvpmodel -m MODE, or use --backend tensorrt, which runs without it."
        )


@functools.cache
def _crash_on_load() -> str | None:
    try:
        return call_in_child(load, patience_s=PATIENCE_S)
    except Crashed as crash:
        return str(crash)


def load() -> None:
    """In the child. An ordinary error is left for the parent to meet, and explain."""
    try:
        from .ort import open_session
    except ImportError:
        return
    from .selftest import GRAPH

    open_session(GRAPH)
