"""Temperatures, clock caps and power, and a thread that keeps the latest reading off the frame's path."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...core import start_thread
from .nvml import Nvml
from .sysfs import Sysfs

POLL_S = 0.5
PLAUSIBLE_C = (-40, 150)  # a powered-down zone says -256
GPU_NAMES = re.compile(r"gpu(-gpc-0)?$|\.(gv11b|ga10b)$")
TOTAL_RAILS = ("VDD_IN", "VIN", "POM_5V_IN", "gpu")
AGX_ORIN_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")  # it has no total
PROCESSOR_CHIPS = ("coretemp", "k10temp", "zenpower")  # hwmon chips that have no thermal zone


@dataclass(frozen=True)
class Reading:
    temperatures_c: dict[str, float] = field(default_factory=dict)
    throttle_c: dict[str, float] = field(default_factory=dict)  # where each zone starts to slow its clocks
    rails_w: dict[str, float] = field(default_factory=dict)
    gpu_max_mhz: float | None = None  # the cap; the current clock also drops when the GPU is idle
    cpu_max_mhz: float | None = None

    @property
    def hottest_c(self) -> float | None:
        return max(self.temperatures_c.values(), default=None)

    @property
    def headroom_c(self) -> float | None:
        """How far the nearest zone is from throttling."""
        zones = self.throttle_c.keys() & self.temperatures_c.keys()
        return min((self.throttle_c[zone] - self.temperatures_c[zone] for zone in zones), default=None)

    @property
    def watts(self) -> float | None:
        for rail in TOTAL_RAILS:
            if rail in self.rails_w:
                return self.rails_w[rail]
        if all(rail in self.rails_w for rail in AGX_ORIN_RAILS):
            return round(sum(self.rails_w[rail] for rail in AGX_ORIN_RAILS), 3)
        return None


class Sensors:
    """Finds the sensors under `root` once. With `gpu`, a discrete GPU's count too."""

    def __init__(self, root: Path, gpu: bool) -> None:
        self.files = files = Sysfs(root.absolute())
        self._nvml = Nvml() if gpu and root == Path("/") else None
        self._zones: dict[str, Path] = {}
        self._trips: dict[str, float] = {}
        for name, temperature in self._thermometers():
            name = f"{name} ({temperature.parent.name})" if name in self._zones else name
            self._zones[name] = temperature
            if trip := self._throttle_trip(temperature.parent):
                self._trips[name] = trip
        self._rails = dict(self._power_rails())
        clocks = files.glob("sys/class/devfreq/*/max_freq", "sys/devices/gpu.0/devfreq/*/max_freq")
        self._gpu_caps = [path for path in clocks if GPU_NAMES.search(path.parent.name)]
        self._cpu_caps = files.glob(
            "sys/devices/system/cpu/cpufreq/policy*/scaling_max_freq",
            "sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_max_freq",
        )

    def read(self) -> Reading:
        number = self.files.number
        temperatures = {name: number(path, 1e-3, *PLAUSIBLE_C) for name, path in self._zones.items()}
        rails = {name: self._watts(paths) for name, paths in self._rails.items()}
        trips: dict[str, float | None] = {**self._trips}
        gpu_mhz = max(filter(None, (number(path, 1e-6, 1, 1e4) for path in self._gpu_caps)), default=None)
        cpu_mhz = max(filter(None, (number(path, 1e-3, 1, 1e4) for path in self._cpu_caps[:8])), default=None)
        if self._nvml and not self._gpu_caps:
            temperatures["gpu"] = self._nvml.celsius()
            trips["gpu"] = self._nvml.throttle_celsius()
            rails["gpu"] = self._nvml.watts()
            gpu_mhz = self._nvml.max_mhz()
        return Reading(_known(temperatures), _known(trips), _known(rails), gpu_mhz, cpu_mhz)

    def unpinned(self) -> list[str]:
        """The processors whose clock may drop below its cap."""

        def may_drop(cap: Path) -> bool:
            floor, ceiling = map(self.files.text, (cap.with_name(cap.name.replace("max", "min")), cap))
            return bool(floor and ceiling) and floor != ceiling

        caps = {"GPU": self._gpu_caps, "CPU": self._cpu_caps}
        return [name for name, paths in caps.items() if any(map(may_drop, paths))]

    def _thermometers(self) -> Iterator[tuple[str, Path]]:
        for zone in self.files.glob("sys/class/thermal/thermal_zone*"):
            name = self.files.text(zone / "type") or zone.name
            if not name.upper().startswith("PMIC"):  # stuck at 50 or 100 C
                yield name, zone / "temp"
        for chip in self.files.glob("sys/class/hwmon/hwmon*"):
            if (name := self.files.text(chip / "name")) in PROCESSOR_CHIPS:
                yield name, chip / "temp1_input"

    def _throttle_trip(self, zone: Path) -> float | None:
        """The highest passive trip: Orin has a lower one too, which only warns of a hot surface."""
        passive = [path for path in zone.glob("trip_point_*_type") if self.files.text(path) == "passive"]
        trips = (
            self.files.number(zone / path.name.replace("type", "temp"), 1e-3, 30, 150) for path in passive
        )
        return max(filter(None, trips), default=None)

    def _power_rails(self) -> Iterator[tuple[str, tuple[Path, Path]]]:
        """Each rail's millivolts and milliamps."""
        for chip in self.files.glob("sys/bus/i2c/drivers/ina*/*/hwmon/hwmon*"):
            for channel in (1, 2, 3):
                name = self.files.text(chip / f"in{channel}_label")
                if channel == 1 and not name:  # a one-channel chip, as on Thor
                    name = self.files.text(chip / "label")
                if name and name != "NC":
                    yield name, (chip / f"in{channel}_input", chip / f"curr{channel}_input")

    def _watts(self, paths: tuple[Path, Path]) -> float | None:
        volts, amps = (self.files.number(path, 1e-3, 0, 100) for path in paths)
        return None if volts is None or amps is None else round(volts * amps, 3)


def _known(values: dict[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


class Monitor:
    """`latest` is replaced by a new Reading twice a second."""

    def __init__(self, sensors: Sensors) -> None:
        self.latest = sensors.read()
        self._stop = threading.Event()
        start_thread("sensors", lambda: self._poll(sensors))

    def close(self) -> None:
        self._stop.set()

    def _poll(self, sensors: Sensors) -> None:
        while not self._stop.wait(POLL_S):
            self.latest = sensors.read()
