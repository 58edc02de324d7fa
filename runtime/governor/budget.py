"""What the whole load may cost."""

import math
from dataclasses import dataclass, fields
from numbers import Real

from ...bundle import Gear, OodScorer
from ...core import GearshiftError

SUFFIXES = {"k": "e3", "m": "e6", "g": "e9"}


@dataclass(frozen=True)
class Budget:
    deadline_ms: float | None = None
    fps: float | None = None
    macs: float | None = None
    max_temp: float | None = None
    max_watts: float | None = None
    within: float | None = None  # points of accuracy that may be given up for speed

    def __post_init__(self) -> None:
        if isinstance(self.macs, str):
            object.__setattr__(self, "macs", _count(self.macs))
        if self.within is not None and not (isinstance(self.within, Real) and 0 <= float(self.within) <= 100):
            raise GearshiftError(f"--within is in points of accuracy, from 0 to 100, not {self.within!r}.")
        for field in fields(self)[:-1]:
            value = getattr(self, field.name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                flag = field.name.replace("_", "-")
                raise GearshiftError(f"--{flag} ({field.name}=) must be a number above zero, not {value!r}.")
        if self.deadline_ms and self.fps:
            raise GearshiftError("--deadline-ms and --fps both set the deadline. Give one of them.")

    @property
    def frame_ms(self) -> float | None:
        return 1000 / self.fps if self.fps else self.deadline_ms

    @property
    def changes_with_conditions(self) -> bool:
        return bool(self.frame_ms or self.max_temp or self.max_watts)

    @property
    def choice_of_gears(self) -> object:
        """Equal for budgets that need the same gears."""
        return self.macs, self.within, self.changes_with_conditions

    def within_macs(self, gears: list[Gear], passes: int, ood_scorer: OodScorer | None) -> list[Gear]:
        """`passes` is how often a crop goes through the gear."""

        def cost(gear: Gear) -> int:
            return passes * gear.macs + (ood_scorer.macs if ood_scorer and gear.ood_scorer else 0)

        fitting = [gear for gear in gears if cost(gear) <= (self.macs or math.inf)]
        if not fitting:
            smallest = min(gears, key=cost)
            raise GearshiftError(
                f"No gear fits {self.macs:,.0f} MACs: the smallest, {smallest.name}, "
                f"needs {cost(smallest):,}. Raise --macs, or export a lower resolution."
            )
        return fitting


def _count(text: str) -> float:
    try:
        return float(text[:-1] + SUFFIXES.get(text[-1:].lower(), text[-1:]))
    except ValueError as error:
        raise GearshiftError(f"--macs takes a number such as 600M, 1.8G or 6e8, not '{text}'.") from error
