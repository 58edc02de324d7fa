"""Examples as files: in a folder for each label, beside a sample that has none."""

import hashlib
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from ..calibration.cross_validation import HARD, Example, examples_in
from ..calibration.dataset import Dataset
from ..core import UNLABELLED, GearshiftError, StrPath, file_sha256, plain, write_atomically
from ..devices.vision import find_images

MOST_EXAMPLES = 50_000
SAMPLE = ".sample"  # everyday crops without labels, on which `teach` compares gears
SAMPLE_SIZE = 300
RENAMED = ".renamed.json"  # the console's note of classes' earlier names
DISCARDED = ".discarded"  # by the console, which keeps them for a while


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


def renamed_classes(folder: Path) -> dict[str, str]:
    """From each earlier name to today's, both plain."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / RENAMED).read_bytes(), type=dict[str, str])
    return {}


def note_renamed(folder: Path, old: str, new: str) -> None:
    earlier = renamed_classes(folder) | {plain(old): plain(old)}
    names = {name: plain(new) if now == plain(old) else now for name, now in earlier.items()}
    write_atomically(folder / RENAMED, msgspec.json.encode(names))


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
