"""Examples as files: in a folder for each label, under names that say when and why they were taken."""

import hashlib
import random
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path
from typing import Literal

from PIL import Image

from ..calibration.cross_validation import HARD, Example, examples_in
from ..calibration.dataset import UNLABELLED, Dataset
from ..core import GearshiftError, StrPath, file_sha256, write_atomically
from ..devices.vision import Picture, find_images, shrunk

MOST_EXAMPLES = 50_000
SHORT_SIDE = 448  # at most; an inspector needs that for a scratch
LONG_SIDE = 4096
SAMPLE = ".sample"  # everyday crops without labels, on which `teach` compares gears
SAMPLE_SIZE = 300
DISCARDED = ".discarded"  # by the console, which keeps them for a while

Reason = Literal["typical", "doubtful", "unknown", "wrong", "uploaded"]


def classes_in(folder: StrPath) -> list[str]:
    listed = Dataset.listed(folder, for_training=True, of_classes=True).without_flagged_snapshots()
    return [*dict.fromkeys(listed.class_names().values())]


def read_examples(folder: StrPath) -> tuple[Dataset, list[Example]]:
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
    examples = examples_in(listed, listed.class_names())
    return replace(listed, paths=[each.path for each in examples]), examples


def example_digest(path: Path) -> str:
    return file_sha256(path)[:16]


def as_kept(picture: Picture) -> Picture:
    return shrunk(picture, min(SHORT_SIDE * max(picture.shape[:2]) // min(picture.shape[:2]), LONG_SIDE))


def encoded(picture: Picture) -> bytes:
    """A JPEG without chroma subsampling, which would blur the colours of a small crop."""
    Image.fromarray(as_kept(picture)[..., ::-1]).save(file := BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def save_example(folder: Path, jpeg: bytes, time: float, place: str, reason: Reason) -> Path:
    stamp = datetime.fromtimestamp(time, timezone.utc).strftime("%Y%m%dT%H%M%S")
    where = "-".join(re.findall(r"[a-zA-Z0-9]+", place))[-50:]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stamp}_{where}_{reason}_{hashlib.sha256(jpeg).hexdigest()[:8]}.jpg"
    write_atomically(path, jpeg)
    return path


def keep_sample(folder: Path, jpegs: Sequence[bytes]) -> None:
    """At most half of a full sample is replaced, so that it spans several rounds."""
    (folder / SAMPLE).mkdir(parents=True, exist_ok=True)
    room = max(SAMPLE_SIZE - len(_sample_in(folder)), SAMPLE_SIZE // 2)
    for jpeg in random.Random(0).sample(jpegs, min(room, len(jpegs))):
        (folder / SAMPLE / f"{hashlib.sha256(jpeg).hexdigest()[:16]}.jpg").write_bytes(jpeg)
    for path in _sample_in(folder)[:-SAMPLE_SIZE]:
        path.unlink()


def unlabelled_sample(folder: Path, images: Dataset) -> list[Path]:
    """The readable crops that `collect` kept or that wait for a label, less those picked for being hard."""
    waiting = find_images(folder / UNLABELLED) if (folder / UNLABELLED).is_dir() else []
    paths = _sample_in(folder) + [path for path in waiting if not HARD.search(path.stem)]
    readable = []
    for path in replace(images, paths=paths).sample(SAMPLE_SIZE).paths:
        with suppress(GearshiftError):
            images.read(path)
            readable.append(path)
    return readable


def _sample_in(folder: Path) -> list[Path]:
    """The oldest first."""
    return sorted((folder / SAMPLE).glob("?" * 16 + ".jpg"), key=lambda path: path.stat().st_mtime_ns)
