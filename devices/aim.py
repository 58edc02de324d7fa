"""Which part of a source's frames to classify. Kept apart from the pixel code, which needs OpenCV."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from ..core.errors import GearshiftError

MAX_REGIONS = 64


@dataclass(frozen=True)
class Aim:
    regions: Mapping[str, Sequence[float]] = field(default_factory=dict)  # x, y, width, height, once turned
    rotate: int = 0  # clockwise
    capture_size: str | None = None
    motion: bool = False

    def __post_init__(self) -> None:
        if self.rotate not in (0, 90, 180, 270):
            raise GearshiftError(f"--rotate takes 0, 90, 180 or 270 degrees clockwise, not {self.rotate!r}.")
        if self.capture_size is not None and not self.capture:
            raise GearshiftError(
                f"--capture-size is WIDTHxHEIGHT, such as 1280x720, not {self.capture_size!r}."
            )
        if not isinstance(self.regions, Mapping) or len(self.regions) > MAX_REGIONS:
            raise GearshiftError(f"Regions are up to {MAX_REGIONS} names, each with its X, Y, W and H.")
        for name, box in self.regions.items():
            numbers = len(box) == 4 and all(isinstance(side, Real) and 0 <= side < math.inf for side in box)
            if not (name and numbers and box[2] and box[3]):
                raise GearshiftError(
                    f"The region '{name}' needs a name and X,Y,W,H: pixels, or fractions of the frame. "
                    "None may be negative, and W and H must be above zero."
                )

    @property
    def capture(self) -> tuple[int, int] | None:
        """The width and height to ask a camera for."""
        found = re.fullmatch(r"([1-9]\d{1,3}) ?[xX] ?([1-9]\d{1,3})", str(self.capture_size))
        return found and (int(found[1]), int(found[2]))
