"""The machine's sensors, from sysfs and NVML."""

from .board import describe_board
from .sensors import Monitor, Reading, Sensors
