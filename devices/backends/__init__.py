"""Backends by name. Each is imported on first use, and a named one never falls back to another."""

import importlib
from collections.abc import Callable

from ...core.cache import Cache
from ...core.errors import GearshiftError, first_line, needs_extra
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
        raise NotInstalled(
            "TensorRT is not installed. On a Jetson, install python3-libnvinfer with apt and make the "
            "environment with --system-site-packages; elsewhere, pip install tensorrt."
        ) from error
    except ImportError as error:
        raise GearshiftError(f"TensorRT cannot load: {first_line(error)}. Install it again.") from error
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
        raise NotInstalled(
            "This ONNX Runtime has no CUDA provider. To use a GPU, uninstall onnxruntime, which hides the "
            "GPU wheel, and onnxruntime-gpu too; then install gearshift[gpu]."
        )
    return CudaBackend()


def _cpu(_: Cache) -> Backend:
    with needs_extra("cpu"):
        from .ort import OrtBackend
    return OrtBackend()


BACKENDS: dict[str, Callable[[Cache], Backend]] = {"tensorrt": _tensorrt, "cuda": _cuda, "cpu": _cpu}
