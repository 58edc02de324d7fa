"""One model's examples on disk. A label is the folder that a picture lies in, so a kill can lose none."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from ...calibration.dataset import UNLABELLED, class_folders
from ...core.errors import GearshiftError
from ...core.text import folder_name, label_of_folder, printable
from ...devices.pixels import Picture, decoded
from ...devices.pixels.images import IMAGE_SUFFIXES, is_hidden
from ...devices.pixels.timestamps import time_taken
from ...runtime.result import UNKNOWN
from ..examples import DISCARDED, Reason, encoded, save_example
from .names import checked_name, inside

Label = str | bool | None  # None is unlabelled, and False is discarded

_moving = threading.Lock()


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def listing(self) -> list[dict[str, object]]:
        """The unlabelled pictures and then each class's, the newest first."""
        folders = [self.folder / UNLABELLED, *(class_folders(self.folder) if self.folder.is_dir() else ())]
        return [
            {
                "label": None if folder.name == UNLABELLED else label_of_folder(folder),
                "files": [printable(f"{folder.name}/{name}") for name in reversed(_images_in(folder))],
            }
            for folder in folders
            if folder.is_dir()
        ]

    def unlabelled(self) -> list[Path]:
        return (
            [folder / name for name in _images_in(folder)]
            if (folder := self.folder / UNLABELLED).is_dir()
            else []
        )

    def path(self, file: str) -> Path:
        path = inside(self.folder, file)
        if not path or path.suffix.lower() not in IMAGE_SUFFIXES:
            raise GearshiftError("That picture has been moved or deleted meanwhile.")
        return path

    def wherever(self, file: str) -> Path:
        """To show only: an older version's mistake may be under another label by now."""
        folders = self.folder.iterdir() if self.folder.is_dir() else ()
        places = chain([file], (f"{folder.name}/{Path(file).name}" for folder in folders))
        return self.path(next((each for each in places if inside(self.folder, each)), file))

    def name_of(self, path: Path) -> str:
        return printable(path.relative_to(self.folder).as_posix())

    def add(self, picture: Picture, when: float, place: str, reason: Reason, label: str | None = None) -> str:
        return self.name_of(save_example(self._folder_for(label), encoded(picture), when, place, reason))

    def upload(self, data: bytes, name: str, label: str | None) -> str:
        """Of the file's name, only a time is kept."""
        picture = decoded(data, name=name)
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, folder_name(name))).write_bytes(data)
            return self.add(picture, time_taken(path) or time.time(), "", "uploaded", label)

    def relabel(self, labels: Mapping[str, Label]) -> dict[str, str]:
        """Each file's new name. Nothing is written over, and a class goes with its last picture."""
        with _moving:
            folders = {label: self._folder_for(label) for label in {*labels.values()}}
            paths, moved = {file: self.path(file) for file in labels}, {}
            if len({*paths.values()}) < len(paths):
                raise GearshiftError("Two of those names are of one picture.")
            for file, path in paths.items():
                (folder := folders[labels[file]]).mkdir(exist_ok=True)
                moved[file] = self.name_of(_moved(path, folder))
            for folder in {path.parent for path in paths.values()} - {self.folder.resolve()}:
                with suppress(OSError):
                    folder.rmdir()
        return moved

    def forget_discarded(self) -> None:
        shutil.rmtree(self.folder / DISCARDED, ignore_errors=True)

    def _folder_for(self, label: Label) -> Path:
        if label is True:
            raise GearshiftError("A label is text, null for none, or false to discard the picture.")
        if not isinstance(label, str):
            return self.folder / (UNLABELLED if label is None else DISCARDED)
        existing = class_folders(self.folder) if self.folder.is_dir() else ()
        if folder := next((each for each in existing if label_of_folder(each) == label), None):
            return folder
        name = folder_name(checked_name(label))
        if name in (UNLABELLED, UNKNOWN) or is_hidden(name):
            raise GearshiftError(f"gearshift uses the name '{name}' itself. Choose another, such as 'other'.")
        return self.folder / name


def _images_in(folder: Path) -> list[str]:
    """Fast enough for a page to wait for thousands. Unlike `find_images`, it follows no link."""
    found = []
    for entry in os.scandir(folder):
        if not is_hidden(entry.name) and entry.is_dir(follow_symlinks=False):
            found += [f"{entry.name}/{name}" for name in _images_in(Path(entry))]
        elif not is_hidden(entry.name) and entry.name.lower().endswith(tuple(IMAGE_SUFFIXES)):
            found.append(entry.name)
    return sorted(found)


def _moved(path: Path, folder: Path) -> Path:
    if path.parent == folder.resolve():
        return folder / path.name
    names = (f"{path.stem}{f'-{number}' * (number > 1)}{path.suffix}" for number in count(1))
    return path.rename(next(folder / name for name in names if not os.path.lexists(folder / name)))
