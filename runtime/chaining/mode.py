"""How frames go through a chain: with which adapter, and how many at once."""

from dataclasses import dataclass

from ...core.errors import GearshiftError

ADAPTERS = ("auto", "stream", "lame", "tact", "off")
AUGMENTATIONS = ("light", "colour", "pose")
LAME_BATCH = 16
TACT_VIEWS = 4
MAX_BATCH = 256


@dataclass(frozen=True)
class Mode:
    adapt: str
    batch: int  # the rows that the gear takes: frames or, for TACT, one frame and its views
    augment: str

    @classmethod
    def of(
        cls,
        adapt: str = "auto",
        batch: int | None = None,
        views: int | None = None,
        augment: str | None = None,
    ) -> "Mode":
        """From the flags of the same names."""
        for kind, value, known in (("adapter", adapt, ADAPTERS), ("augmentation", augment, AUGMENTATIONS)):
            if value is not None and value not in known:
                raise GearshiftError(f"There is no {kind} '{value}'. Choose {', '.join(known)}.")
        for flag, count, most in (("--batch", batch, MAX_BATCH), ("--views", views, MAX_BATCH - 1)):
            if count is not None and not (isinstance(count, int) and 1 <= count <= most):
                raise GearshiftError(f"{flag} must be a whole number from 1 to {most}, not {count!r}.")
        if adapt in ("stream", "tact") and batch not in (None, 1):
            raise GearshiftError(
                f"--adapt {adapt} answers each frame at once. Drop --batch, or use --adapt lame."
            )
        if adapt != "tact" and (views or augment):
            raise GearshiftError("--views and --augment belong to TACT. Add --adapt tact.")
        rows = (
            1 + (views or TACT_VIEWS) if adapt == "tact" else batch or (LAME_BATCH if adapt == "lame" else 1)
        )
        return cls(adapt, rows, augment or AUGMENTATIONS[0])

    def adapter(self, still: bool = False) -> str | None:
        """The graph that adapts a frame. Unless one is asked for, still images must not sway each other."""
        if self.adapt == "auto":
            return None if still else "stream"
        return None if self.adapt == "off" else self.adapt

    def frames(self, still: bool = False) -> int:
        """How many go through together."""
        return 1 if self.adapter(still) in ("stream", "tact") else self.batch

    @property
    def passes(self) -> int:
        """How often each frame goes through the gear."""
        return self.batch if self.adapt == "tact" else 1
