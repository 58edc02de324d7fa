"""Examples as files: in a folder for each label, under names that say when and why they were taken."""

import hashlib
import re
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image

from ..calibration.copies import Rings, rings_of
from ..calibration.dataset import Dataset
from ..core.errors import GearshiftError
from ..core.files import StrPath, file_sha256, write_atomically
from ..devices.pixels import Picture, Scale, lacks_colour, read_image, shrunk
from ..devices.pixels.timestamps import time_taken
from .looks import Look, look_of

MOST_EXAMPLES = 50_000
SHORT_SIDE, LONG_SIDE = 256, 4096  # at most; enough for a gear of 224, with what its framing cuts off
DISCARDED = ".discarded"  # by the console, which keeps them for a while
HARD = re.compile(r"_(doubtful|unknown|wrong)_[0-9a-f]{8}")

Reason = Literal["typical", "doubtful", "unknown", "wrong", "uploaded"]


class Example(NamedTuple):
    path: Path
    label: str
    digest: str
    time: float | None
    look: Look
    rings: Rings
    lacks_colour: bool
    scale: Scale | None

    def read(self) -> Picture:
        return read_image(self.path, scale=self.scale)

    @property
    def is_hard(self) -> bool:
        """Picked because a model had trouble with it, so it says little of everyday accuracy."""
        return bool(HARD.search(self.path.stem))


def read_examples(folder: StrPath) -> list[Example]:
    listed = Dataset.listed(folder, for_training=True, of_classes=True)
    if len(listed) > MOST_EXAMPLES:
        raise GearshiftError(
            f"{listed.root} has {len(listed):,} images, and `teach` takes up to {MOST_EXAMPLES:,}. "
            "Give it fewer, or use `train`."
        )
    if "" in listed.folders():
        raise GearshiftError(
            f"{listed.root} has images outside class folders. Put each in a folder named after its label, "
            "even if there is only one."
        )
    listed = listed.without_flagged_snapshots()
    examples, labels = [], listed.class_names()

    def see(path: Path, picture: Picture) -> None:
        label = labels[listed.folder_of(path)]
        seen = look_of(picture), rings_of(picture), lacks_colour(picture)
        examples.append(Example(path, label, file_sha256(path)[:16], time_taken(path), *seen, listed.scale))

    listed.readable(see)
    return examples


def as_kept(picture: Picture) -> Picture:
    return shrunk(picture, min(SHORT_SIDE * max(picture.shape[:2]) // min(picture.shape[:2]), LONG_SIDE))


def encoded(picture: Picture) -> bytes:
    """With full colour, as a crop of thirty pixels has none to spare."""
    Image.fromarray(as_kept(picture)[..., ::-1]).save(file := BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def save_example(folder: Path, jpeg: bytes, time: float, place: str, reason: Reason) -> Path:
    stamp = datetime.fromtimestamp(time, timezone.utc).strftime("%Y%m%dT%H%M%S")
    where = "-".join(re.findall(r"[a-zA-Z0-9]+", place))[-50:]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stamp}_{where}_{reason}_{hashlib.sha256(jpeg).hexdigest()[:8]}.jpg"
    write_atomically(path, jpeg)
    return path
