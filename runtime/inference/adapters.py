"""What each choice of `--adapt` asks of the runtime. The arithmetic is in the bundle's graphs."""

import math
from dataclasses import dataclass
from typing import ClassVar

from ...bundle import Bundle, Gear, Manifest, Size
from ...core import GearshiftError

AUGMENTATIONS = ("light", "colour", "pose")
LAME_BATCH = 16
TACT_VIEWS = 4
MAX_BATCH = 256


@dataclass(frozen=True)
class Adapter:
    """By itself, no adaptation. The fields are the flags of the same names."""

    batch: int | None = None
    views: int | None = None
    augment: str | None = None

    graph: ClassVar[str | None] = None
    has_state: ClassVar[bool] = False
    joins_crops: ClassVar[bool] = False  # those of a batch affect each other
    memory_s: ClassVar[float] = math.inf  # older state is forgotten

    def __post_init__(self) -> None:
        if self.views or self.augment:
            raise GearshiftError("--views and --augment belong to TACT. Add --adapt tact.")

    @property
    def rows(self) -> int | None:
        """Of a batch, unless that is left to the scheduler."""
        return self.batch

    @property
    def frames(self) -> int:
        """How many of one region's frames wait to run together."""
        return self.rows or 1

    @property
    def passes(self) -> int:
        """How often a crop goes through the gear."""
        return 1

    def graph_for(self, gear: Gear) -> str | None:
        return self.graph

    def for_photos(self) -> "Adapter":
        return self

    def for_frames(self, are_still: bool) -> "Adapter":
        return self.for_photos() if are_still else self

    def suited_to(self, bundle: Bundle) -> "Adapter":
        """Every method takes it that a crop has one class, so a multi-label model goes without."""
        if not bundle.manifest.is_classifier:
            return Adapter(batch=1)
        return Adapter(self.batch) if bundle.manifest.multi_label else self

    def add_rows(self, images: memoryview, size: Size, manifest: Manifest) -> None:
        """After the crops are in the gear's input."""


class Lame(Adapter):
    graph = "lame"
    joins_crops = True

    @property
    def rows(self) -> int:
        return self.batch or LAME_BATCH


class Auto(Adapter):
    """Streaming LAME, but photos must not sway each other."""

    graph = "stream"
    has_state = True
    memory_s = 60

    @property
    def frames(self) -> int:
        return 1

    def for_photos(self) -> Adapter:
        return Adapter(self.batch)


class StreamingLame(Auto):
    def __post_init__(self) -> None:
        _answers_at_once(self)
        super().__post_init__()

    def for_photos(self) -> Adapter:
        return self


class Tact(StreamingLame):
    """A batch is one crop and its views."""

    graph = "tact"
    memory_s = math.inf

    def __post_init__(self) -> None:
        _answers_at_once(self)

    @property
    def passes(self) -> int:
        return 1 + (self.views or TACT_VIEWS)

    @property
    def rows(self) -> int:
        return self.passes

    def graph_for(self, gear: Gear) -> str:
        return gear.tact

    def suited_to(self, bundle: Bundle) -> Adapter:
        if bundle.manifest.is_classifier and not (bundle.has_graph("tact") or bundle.manifest.multi_label):
            raise GearshiftError(
                f"TACT trims a classifier's weights, and the model in {bundle.name} does not end in a "
                "linear head. Use --adapt stream."
            )
        return super().suited_to(bundle)

    def add_rows(self, images: memoryview, size: Size, manifest: Manifest) -> None:
        from ...devices.vision import add_views

        add_views(images, size, self.augment or AUGMENTATIONS[0], manifest.even_views)


ADAPTERS = {"auto": Auto, "stream": StreamingLame, "lame": Lame, "tact": Tact, "off": Adapter}


def adapter_of(
    adapt: str = "auto", batch: int | None = None, views: int | None = None, augment: str | None = None
) -> Adapter:
    for kind, value, known in (("adapter", adapt, [*ADAPTERS]), ("augmentation", augment, AUGMENTATIONS)):
        if value is not None and value not in known:
            raise GearshiftError(f"There is no {kind} '{value}'. Choose {', '.join(known)}.")
    for flag, count, most in (("--batch", batch, MAX_BATCH), ("--views", views, MAX_BATCH - 1)):
        if count is not None and not (isinstance(count, int) and 1 <= count <= most):
            raise GearshiftError(f"{flag} must be a whole number from 1 to {most}, not {count!r}.")
    return ADAPTERS[adapt](batch, views, augment)


def _answers_at_once(adapter: Adapter) -> None:
    if adapter.batch not in (None, 1):
        raise GearshiftError(
            f"--adapt {adapter.graph} answers each frame at once. Drop --batch, or use --adapt lame."
        )
