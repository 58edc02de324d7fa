"""Backends by name. Each is imported on first use, and a named one never falls back to another."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...bundle import Bundle
from ...core import FROM_JETPACK, Cache, EngineError, GearshiftError, first_line, is_jetson, log, needs_extra
from .contract import Backend, Block, Buffer, Engine, Program, Spec, Step, runs_on
from .ort_guard import check_onnxruntime
from .speed_test import speed_up

CLEAR_LEAD = 1.05


class NotInstalled(GearshiftError):
    """A backend that nobody set up here, as opposed to one that is broken."""


def open_backend(name: str, cache: Cache, bundle: Bundle | None = None, gear: str | None = None) -> Backend:
    """With no GPU, `auto` takes OpenVINO if that runs the `bundle`, or its one `gear`, faster."""
    if name in BACKENDS:
        return BACKENDS[name](cache)
    if name != "auto":
        raise GearshiftError(f"There is no backend '{name}'. Choose auto, {', '.join(BACKENDS)}.")
    reasons = []
    for preferred in ("tensorrt", "cuda"):
        try:
            backend = BACKENDS[preferred](cache)
            break
        except NotInstalled:
            reasons.append(f"{preferred} is not installed")
        except GearshiftError as error:
            log.warning("%s", error)
            reasons.append(f"{preferred} does not work")
    else:
        backend, reason = _best_on_the_cpu(cache, bundle, gear)
        reasons += filter(None, [reason])
    log.info("Backend: %s (%s)", backend.name, ", ".join(reasons) or "the first choice")
    return backend


def _best_on_the_cpu(cache: Cache, bundle: Bundle | None, gear: str | None) -> tuple[Backend, str]:
    try:
        rival = _openvino(cache)
    except GearshiftError as error:
        if not isinstance(error, NotInstalled):
            log.warning("%s", error)
        return _cpu(cache), ""
    try:
        usual = _cpu(cache)
    except NotInstalled:
        return rival, "ONNX Runtime is not installed"
    try:
        lead = speed_up(bundle, gear, usual, rival, cache) if bundle else 1
    except EngineError as error:
        return usual, str(error).partition(". ")[0]
    return rival if lead > CLEAR_LEAD else usual, f"openvino is {lead:.2f}x as fast as cpu on this bundle"


def _tensorrt(cache: Cache) -> Backend:
    from .tensorrt import TensorRTBackend

    try:
        trt = importlib.import_module("tensorrt")
    except ModuleNotFoundError as error:
        remedy = FROM_JETPACK if is_jetson() else "Run pip install tensorrt."
        raise NotInstalled(f"TensorRT is not installed. {remedy}") from error
    except ImportError as error:
        remedy = FROM_JETPACK if is_jetson() else "Install it again."
        if "libnvdla_compiler" in str(error):  # JetPack 6's TensorRT needs it even on boards with no DLA
            remedy = "Run sudo apt install nvidia-l4t-dla-compiler on the board."
        raise GearshiftError(f"TensorRT cannot load: {first_line(error)}. {remedy}") from error
    with needs_extra("tensorrt"):
        cudart = importlib.import_module("cuda.bindings.runtime")
    return TensorRTBackend(trt, cudart, cache)


def _cuda(_: Cache) -> Backend:
    check_onnxruntime()
    with _optional("gpu"):
        from .ort_cuda import CudaBackend, has_cuda_provider
    if not has_cuda_provider():
        remedy = (
            "On a Jetson, use --backend tensorrt."
            if is_jetson()
            else "To use a GPU, uninstall onnxruntime, which hides the GPU wheel, and onnxruntime-gpu too; "
            "then install gearshift[gpu]."
        )
        raise NotInstalled(f"This ONNX Runtime has no CUDA provider. {remedy}")
    return CudaBackend()


def _cpu(cache: Cache) -> Backend:
    check_onnxruntime()
    with _optional("cpu"):
        from .ort import OrtBackend
    return OrtBackend(cache)


def _openvino(_: Cache) -> Backend:
    # Importing OpenVINO reports to Google Analytics. Without this module it falls back to a silent stub.
    sys.modules.setdefault("openvino_telemetry", None)  # pyright: ignore
    with _optional("openvino"):
        ov = importlib.import_module("openvino")
        from .openvino import OpenVinoBackend
    return OpenVinoBackend(ov)


@contextmanager
def _optional(extra: str) -> Iterator[None]:
    try:
        with needs_extra(extra):
            yield
    except GearshiftError as error:
        if isinstance(error.__cause__, ModuleNotFoundError):
            raise NotInstalled(str(error)) from error
        raise


BACKENDS: dict[str, Callable[[Cache], Backend]] = {
    "tensorrt": _tensorrt,
    "cuda": _cuda,
    "openvino": _openvino,
    "cpu": _cpu,
}
