"""A discrete GPU's sensors. Jetsons answer "not supported" to most of these, and use sysfs."""

import importlib
from contextlib import suppress
from typing import Any


class Nvml:
    """Each reading is None where there is no library, driver or such sensor."""

    def __init__(self) -> None:
        self._nvml: Any = None
        with suppress(ImportError):
            nvml = importlib.import_module("pynvml")
            with suppress(nvml.NVMLError):
                nvml.nvmlInit()
                self._gpu = nvml.nvmlDeviceGetHandleByIndex(0)
                self._nvml = nvml

    def celsius(self) -> float | None:
        return self._ask("nvmlDeviceGetTemperature", "NVML_TEMPERATURE_GPU")

    def throttle_celsius(self) -> float | None:
        return self._ask("nvmlDeviceGetTemperatureThreshold", "NVML_TEMPERATURE_THRESHOLD_SLOWDOWN")

    def max_mhz(self) -> float | None:
        return self._ask("nvmlDeviceGetMaxClockInfo", "NVML_CLOCK_SM")

    def watts(self) -> float | None:
        milliwatts = self._ask("nvmlDeviceGetPowerUsage")
        return milliwatts and milliwatts / 1000

    def _ask(self, function: str, *constants: str) -> float | None:
        if self._nvml is None:
            return None
        with suppress(self._nvml.NVMLError):
            arguments = [getattr(self._nvml, name) for name in constants]
            return getattr(self._nvml, function)(self._gpu, *arguments) or None
        return None
