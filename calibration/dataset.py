"""A folder of images, read one at a time: one sub-folder for each class, or flat."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ..bundle import Framing, Size
from ..core import (
    ALERTS_FOLDER,
    HEAT_FOLDER,
    SNAPSHOT_NAME,
    UNLABELLED,
    GearshiftError,
    StrPath,
    file_sha256,
    label_of_folder,
    log,
    plain,
    track,
)
from ..devices.vision import Picture, Scale, find_images, read_image, resize
from ..devices.vision.images import sub_folders
from ..runtime.types import UNKNOWN, Result
from .copies import originals_among, rings_of

NO_LABEL = -1
NO_CLASSES = (UNLABELLED, ALERTS_FOLDER, HEAT_FOLDER)
FINGERPRINTS = 64
TRAINING = ("train", "training")
HELD_OUT = ("val", "valid", "validation", "test", "testing")


class ClassNames:
    """Finds a model's classes by label or id, exactly if it can and otherwise loosely."""

    def __init__(self, labels: Sequence[str], class_ids: Sequence[str]) -> None:
        self.labels = list(labels)
        self.class_ids = class_ids
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        self._first: dict[str, set[int]] = defaultdict(set)  # of synonyms, as in "tabby, tabby cat"
        for index, name in (*enumerate(labels), *enumerate(class_ids)):
            self._exact[name].add(index)
            self._loose[plain(name)].add(index)
            self._first[plain(name.partition(",")[0])].add(index)

    def matching(self, name: str) -> set[int]:
        """Snapshots' folders percent-encode what a path cannot hold."""
        exact = self._exact.get(name) or self._exact.get(unquote(name))
        return exact or self._loose.get(plain(name)) or self._first.get(plain(name), set())

    def answer(self, result: Result, raw: bool = False) -> tuple[int, float]:
        """A class and its score."""
        return (result.raw_index, result.raw_score or 0) if raw else (result.index, result.score)

    def examples(self) -> str:
        return _few(self.labels)

    def members(self, index: int) -> frozenset[str]:
        """The model's labels that a class stands for."""
        return frozenset([self.labels[index]])


@dataclass(frozen=True)
class Dataset:
    root: Path
    paths: list[Path]
    classes: dict[str, int] = field(default_factory=dict)  # by sub-folder; empty where there are no labels
    scale: Scale | None = field(default=None, compare=False)

    @classmethod
    def scan(cls, folder: StrPath, for_training: bool = False) -> "Dataset":
        """The readable images of a folder, or of one of its splits. The others are named in the log."""
        return cls.listed(folder, for_training).readable()

    @classmethod
    def listed(cls, folder: StrPath, for_training: bool = False, of_classes: bool = False) -> "Dataset":
        """No image is read. In a folder `of_classes`, a split without classes of its own is a class."""
        root = Path(folder)
        if not root.is_dir():
            raise GearshiftError(f"{root} is not a folder. Name a folder of images.")
        root = _split_of(root, TRAINING + HELD_OUT if for_training else HELD_OUT + TRAINING, of_classes)
        paths = [path for path in find_images(root) if path.relative_to(root).parts[0] not in NO_CLASSES]
        return cls(root, paths, scale=Scale(paths))

    def read(self, path: Path) -> Picture:
        return read_image(path, scale=self.scale)

    def readable(self, on_image: Callable[[Path, Picture], object] = lambda *_: None) -> "Dataset":
        paths, errors = [], []
        for path in track(self.paths, f"Reading {self.root.name}"):
            try:
                on_image(path, self.read(path))
                paths.append(path)
            except GearshiftError as error:
                errors.append(str(error))
        if not paths:
            cause = errors[0] if errors else "Name a folder of .jpg or .png files."
            if not errors and (self.root / UNLABELLED).is_dir():
                cause = f"Move those in {UNLABELLED} to a folder for each label, beside it."
            raise GearshiftError(f"There are no usable images in {self.root}. {cause}")
        for error in errors:
            log.warning("%s Skipped.", error)
        return replace(self, paths=paths)

    def __len__(self) -> int:
        return len(self.paths)

    def folder_of(self, path: Path) -> str:
        """The class folder that holds an image, or '' for one that lies loose."""
        parts = path.relative_to(self.root).parts
        return parts[0] if len(parts) > 1 else ""

    def label_of(self, path: Path) -> int:
        return self.classes.get(self.folder_of(path), NO_LABEL)

    def truth(self) -> list[int]:
        return [self.label_of(path) for path in self.paths]

    @cached_property
    def originals(self) -> dict[Path, Path]:
        """For each image, the first of its class that is the same photo, however turned or mirrored."""
        rings = dict(zip(self.paths, map(rings_of, self.pictures("Looking for copies")), strict=True))
        originals = {}
        for group in self.by_class():
            firsts = originals_among(group, [rings[path] for path in group])
            originals.update(zip(group, (group[first] for first in firsts), strict=True))
        return originals

    def fingerprints(self) -> list[str]:
        return sorted(map(fingerprint, self.sample(FINGERPRINTS).paths))

    def folders(self) -> list[str]:
        return sorted({self.folder_of(path) for path in self.paths})

    def class_names(self) -> dict[str, str]:
        """By folder. `Open` and `open` are one class, spelt as the folder with the most images is."""
        counts = Counter(map(self.folder_of, self.paths))
        spellings = {}
        labels = {folder: label_of_folder(self.root / folder) for folder, _ in counts.most_common()}
        return {folder: spellings.setdefault(plain(label), label) for folder, label in labels.items()}

    def by_class(self) -> list[list[Path]]:
        groups = defaultdict(list)
        for path in self.paths:
            folder = self.folder_of(path)
            groups[self.classes.get(folder, folder)].append(path)
        return list(groups.values())

    def without_flagged_snapshots(self) -> "Dataset":
        """A folder of snapshots holds the frames that fitted no class, which must not be learnt as one."""
        kept = [
            p for p in self.paths if not (self.folder_of(p) == UNKNOWN and SNAPSHOT_NAME.fullmatch(p.name))
        ]
        if len(kept) < len(self):
            log.info("Leaving out the snapshots in %s: they fitted no class.", self.root / UNKNOWN)
        return replace(self, paths=kept)

    def draw_evenly(self, draw: random.Random, count: int) -> list[Path]:
        """Every class is drawn equally often."""
        return [draw.choice(group) for group in draw.choices(self.by_class(), k=count)]

    def labelled(self, labels: Sequence[str], class_ids: Sequence[str] = ()) -> "Dataset":
        return self.matched_to(ClassNames(labels, class_ids))

    def matched_to(self, names: ClassNames) -> "Dataset":
        """Match each sub-folder to a class by name, never by position."""
        folders = self.folders()
        if UNKNOWN in folders and folders[1:] and not names.matching(UNKNOWN):  # as snapshots have
            log.info("Leaving out %s, which is no class.", self.root / UNKNOWN)
            known = [path for path in self.paths if self.folder_of(path) != UNKNOWN]
            return replace(self, paths=known).matched_to(names)
        if "" in folders:
            raise GearshiftError(f"{self.root} has images outside class folders. Use one folder a class.")
        matches = {
            folder: names.matching(folder) or names.matching(label_of_folder(self.root / folder))
            for folder in folders
        }
        if unknown := [folder for folder, indices in matches.items() if not indices]:
            raise GearshiftError(
                f"Folders in {self.root} match no class of the model: {_few(unknown)}. "
                f"Name them after its labels ({names.examples()})."
            )
        for folder, indices in matches.items():
            if len(indices) > 1:
                ids = " or ".join(names.class_ids[at] for at in sorted(indices) if names.class_ids)
                hint = f" Name it {ids}." if ids else ""
                raise GearshiftError(f"The folder '{folder}' in {self.root} matches several classes.{hint}")
        return replace(self, classes={folder: min(indices) for folder, indices in matches.items()})

    def labelled_if_possible(self, labels: Sequence[str], class_ids: Sequence[str] = ()) -> "Dataset":
        return self.matched_if_possible(ClassNames(labels, class_ids))

    def matched_if_possible(self, names: ClassNames) -> "Dataset":
        if self.folders() == [""]:
            return self
        try:
            return self.matched_to(names)
        except GearshiftError as error:
            log.warning("%s The images are used without labels.", error)
            return self

    def split_off(self, paths: Iterable[Path]) -> tuple["Dataset", "Dataset"]:
        """The other images, and these."""
        chosen = set(paths)
        others = [path for path in self.paths if path not in chosen]
        return replace(self, paths=others), replace(self, paths=sorted(chosen))

    def sample(self, count: int) -> "Dataset":
        """Drawn at random, the same ones each time."""
        return replace(self, paths=sorted(random.Random(0).sample(self.paths, len(self))[:count]))

    def pictures(self, task: str = "") -> Iterator[Picture]:
        return map(self.read, track(self.paths, task) if task else self.paths)

    def resized(self, size: Size, framing: Framing, task: str = "") -> Iterator[tuple[Picture, int]]:
        for picture, path in zip(self.pictures(task), self.paths, strict=True):
            yield resize(picture, size, framing), self.label_of(path)


def in_runs(labels: Sequence[int], run_length: int, seed: int = 0) -> list[int]:
    """A random order of the images in which `run_length` of one class come together."""
    draw = random.Random(seed)
    groups = defaultdict(list)
    for at in draw.sample(range(len(labels)), len(labels)):
        groups[labels[at]].append(at)
    runs = [
        group[at : at + run_length] for group in groups.values() for at in range(0, len(group), run_length)
    ]
    return [at for run in draw.sample(runs, len(runs)) for at in run]


def class_folders(root: Path) -> list[Path]:
    return [path for path in sub_folders(root) if path.name not in NO_CLASSES]


def _split_of(root: Path, preferred: Sequence[str], of_classes: bool) -> Path:
    """`train/`, `val/` and `test/` are splits, but `train/` beside `bus/` is a class."""
    folders = {path.name.lower(): path for path in class_folders(root)}
    splits = [folders[name] for name in preferred if name in folders]
    in_classes = (split for split in splits if any(path.parent != split for path in find_images(split)))
    labelled = next(in_classes, None)
    if not splits or (len(splits) < len(folders) and not (labelled and splits[1:])):
        return root
    if of_classes and not labelled:
        return root
    chosen = labelled or splits[0]
    log.info("%s holds splits, so %s is used. Name another to use that.", root, chosen)
    return chosen


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")


def fingerprint(image: Path) -> str:
    """A short hash, which identifies the image and reveals nothing of what it shows."""
    return file_sha256(image)[:12]
