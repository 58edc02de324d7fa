"""ONNX Runtime's CUDA provider: the CPU backend, with buffers on the GPU."""

import ctypes
import io
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnxruntime as ort

from ...bundle import Form, GraphFile
from ...core import EngineError, GearshiftError, first_line
from .contract import Buffer, Spec
from .ort import OrtBackend, open_session
from .selftest import self_test

PROVIDER = "CUDAExecutionProvider"
# y = x, over bytes. tests/devices/test_backends.py has its source.
COPY = Path(__file__).with_name("copy.onnx")
BLOCKING_SYNC = 4  # CU_CTX_SCHED_BLOCKING_SYNC
FATAL, WARNING = 4, 2  # ONNX Runtime's log levels


@dataclass(frozen=True, eq=False)
class _DeviceBuffer(Buffer):
    array: np.ndarray  # over `host`
    value: Any  # the OrtValue at `address`


class CudaBackend(OrtBackend):
    name = device = "cuda"
    form: Form = "gpu"
    takes_any_batch = False
    batch_pixels = 8 * 256 * 256
    precisions: tuple[str, ...] = ("fp32", "fp16")  # this provider only simulates INT8, more slowly than FP32
    provider: tuple[str, dict[str, str]] = (PROVIDER, {"arena_extend_strategy": "kSameAsRequested"})

    def __init__(self) -> None:
        self.fingerprint = f"onnxruntime {ort.__version__}, {_gpu_model()}"
        self.engine_key = self.fingerprint
        _sleep_while_waiting()
        ort.set_default_logger_severity(FATAL)  # or it prints the failure that we are about to explain
        try:
            if hasattr(ort, "preload_dlls"):  # finds CUDA libraries that pip installed
                with redirect_stdout(io.StringIO()):
                    ort.preload_dlls()
            self_test(self)  # the provider is listed even on a machine with no GPU
        except GearshiftError as error:
            raise GearshiftError(
                f"onnxruntime-gpu {ort.__version__} is installed but cannot use a GPU "
                f"({first_line(error.__cause__ or error)}). Check that there is an NVIDIA GPU with a driver, "
                "and the CUDA and cuDNN versions that this wheel was built for."
            ) from error
        finally:
            ort.set_default_logger_severity(WARNING)
        self._copier = open_session(COPY, small=True, provider=self.provider)

    def allocate(self, spec: Spec) -> Buffer:
        array = np.zeros(spec.shape, spec.dtype)
        try:
            value = ort.OrtValue.ortvalue_from_numpy(array.copy(), self.device, 0)
        except Exception as error:
            raise self._failure("allocate a buffer", error) from error
        return _DeviceBuffer(spec, value.data_ptr(), array.data.cast("B"), array, value)

    def copy(self, target: int, source: int, size: int) -> None:
        """Through a graph, since ONNX Runtime has no call that copies part of a tensor."""
        binding = self._copier.io_binding()
        binding.bind_input("x", self.device, 0, np.uint8, (size,), source)
        binding.bind_output("y", self.device, 0, np.uint8, (size,), target)
        self._copier.run_with_iobinding(binding)

    def _open(self, graph: GraphFile) -> ort.InferenceSession:
        session = open_session(graph.path, small=True, provider=self.provider)
        if session.get_providers()[0] != self.provider[0]:
            raise EngineError("its CUDA provider did not start, and it would have run on the CPU")
        return session

    def _upload(self, buffers: Sequence[Buffer]) -> None:
        for buffer in cast(Sequence[_DeviceBuffer], buffers):
            buffer.value.update_inplace(buffer.array)

    def _download(self, buffers: Sequence[Buffer]) -> None:
        for buffer in cast(Sequence[_DeviceBuffer], buffers):
            buffer.array[...] = buffer.value.numpy()


def has_cuda_provider() -> bool:
    return PROVIDER in ort.get_available_providers()


def _sleep_while_waiting() -> None:
    """CUDA spins a core by default, and ONNX Runtime has no option for it."""
    with suppress(OSError, AttributeError):  # without a driver, the self-test says so
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxSetFlags_v2(0, BLOCKING_SYNC)


def _gpu_model() -> str:
    """ONNX Runtime does not say, so ask the driver: a Jetson's module, or a card's name."""
    with suppress(OSError):
        return Path("/proc/device-tree/model").read_text().strip("\0")
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return cards[0].read_text().partition("\n")[0] if cards else "an unnamed GPU"
