"""Backends by name. Each is imported on first use, and a named one never falls back to another."""

import importlib
from collections.abc import Callable

from ...core.cache import Cache
from ...core.errors import FROM_JETPACK, GearshiftError, first_line, is_jetson, needs_extra
from ...core.progress import log
from .contract import Backend, Block, Buffer, Engine, Program, Spec, Step

__all__ = [
    "BACKENDS",
    "Backend",
    "Block",
    "Buffer",
    "Engine",
    "Program",
    "Spec",
    "Step",
    "open_backend",
]


class NotInstalled(GearshiftError):
    """A backend that nobody set up here, as opposed to one that is broken."""


def open_backend(name: str, cache: Cache) -> Backend:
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
        backend = _cpu(cache)
    log.info("Backend: %s (%s)", backend.name, ", ".join(reasons) or "the first choice")
    return backend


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
    try:
        with needs_extra("gpu"):
            from .ort_cuda import CudaBackend, has_cuda_provider
    except GearshiftError as error:
        if isinstance(error.__cause__, ModuleNotFoundError):
            raise NotInstalled(str(error)) from error
        raise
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
    with needs_extra("cpu"):
        from .ort import OrtBackend
    return OrtBackend(cache)


BACKENDS: dict[str, Callable[[Cache], Backend]] = {"tensorrt": _tensorrt, "cuda": _cuda, "cpu": _cpu}
