"""A crop that waits for a label. What the model said of it is the JPEG's comment, and so moves with it."""

from pathlib import Path

import msgspec

from ..core import check_format
from ..devices.vision.examples import comment_in

FORMAT = 1


class Said(msgspec.Struct, frozen=True):
    version: str
    label: str
    is_unknown: bool


class SpotCheck(msgspec.Struct, frozen=True):
    format: int
    time: float
    camera: str
    region: str | None
    said: Said
    shadow: Said | None = None  # by a version that ran in the shadow of the one in use
    lot: float = 0  # a random number. A day's lowest are kept

    @property
    def versions(self) -> tuple[str, str | None]:
        return self.said.version, self.shadow.version if self.shadow else None


class _Format(msgspec.Struct):
    format: int


def read_spot_check(path: Path) -> SpotCheck | None:
    """None for any other picture, or one that has just moved."""
    try:
        comment = comment_in(path)
        check_format(path, "spot check", msgspec.json.decode(comment, type=_Format).format, FORMAT)
        return msgspec.json.decode(comment, type=SpotCheck)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def spot_checks_in(folder: Path) -> list[Path]:
    """At any depth, the oldest first."""
    return sorted(folder.rglob("*_spot_*.jpg"), key=lambda path: path.name)
