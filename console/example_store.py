"""One model's examples on disk. A label is the folder that a picture lies in, so a kill can lose none."""

import os
import shutil
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from itertools import chain, count
from pathlib import Path

from ..calibration.dataset import class_folders
from ..core import (
    UNLABELLED,
    WHOLE_LABEL,
    GearshiftError,
    folder_name,
    label_of_folder,
    plain,
    printable,
    write_atomically,
)
from ..devices.vision import Picture, decoded
from ..devices.vision.examples import Reason, encoded, ending_of, save_example
from ..devices.vision.images import IMAGE_SUFFIXES, is_hidden
from ..devices.vision.timestamps import time_taken
from ..runtime.types import UNKNOWN
from ..teaching.examples import DISCARDED, note_renamed
from .names import checked_name, inside

KEPT_DAYS = 30  # for which a discarded picture can be had back

Label = str | bool | None  # None is unlabelled, and False is discarded

_moving = threading.Lock()


class InAnotherClass(Exception):
    """An upload is among the examples already. It has that picture's file and label."""


class ExampleStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def listing(self) -> list[dict[str, object]]:
        """The unlabelled pictures and then each class's, the newest first."""
        groups = {None: [self.folder / UNLABELLED]} | {
            label_of_folder(folders[0]): folders for folders in self._classes().values()
        }
        return [
            {"label": label, "files": [file for folder in folders for file in _files_in(folder)]}
            for label, folders in groups.items()
            if folders[0].is_dir()
        ]

    def discarded(self) -> list[str]:
        return _files_in(self.folder / DISCARDED)

    def unlabelled(self) -> list[Path]:
        return [self.folder / UNLABELLED / name for name in _images_in(self.folder / UNLABELLED)]

    def path(self, file: str) -> Path:
        path = inside(self.folder, file)
        if not path or path.suffix.lower() not in IMAGE_SUFFIXES:
            raise GearshiftError("That picture has been moved or deleted meanwhile.")
        return path

    def wherever(self, file: str) -> Path:
        """Finds the picture under any label, for display: it may have moved since a version named it."""
        folders = self.folder.iterdir() if self.folder.is_dir() else ()
        places = chain([file], (f"{folder.name}/{Path(file).name}" for folder in folders))
        return self.path(next((each for each in places if inside(self.folder, each)), file))

    def name_of(self, path: Path) -> str:
        return printable(path.relative_to(self.folder).as_posix())

    def add(self, picture: Picture, when: float, place: str, reason: Reason, label: str | None = None) -> str:
        folder = self._made(self._folder_for(label), label)
        self._made(self.folder / DISCARDED)  # now, since a full disk may not allow it later
        return self.name_of(save_example(folder, encoded(picture), when, place, reason))

    def upload(self, data: bytes, name: str, label: str | None) -> str:
        """Of the file's name, only a time is kept."""
        picture = decoded(data, name=name)
        if twin := self._twin_of(data, encoded(picture)):
            return self._instead_of_a_copy(twin, label)
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, folder_name(name))).write_bytes(data)
            return self.add(picture, time_taken(path) or time.time(), "", "uploaded", label)

    def take_in(self, paths: Iterable[Path]) -> None:
        """Pictures from elsewhere in the site, to be labelled."""
        for path in paths:
            with suppress(FileNotFoundError):  # a lower lot has just replaced it
                _moved(path, self._made(self.folder / UNLABELLED))

    def relabel(self, labels: Mapping[str, Label]) -> dict[str, str]:
        """Each file's new name. Nothing is written over, and a class goes with its last picture."""
        with _moving, ExitStack() as undo:
            folders = {label: self._folder_for(label) for label in {*labels.values()}}
            paths = {file: self.path(file) for file in labels}
            if len({*paths.values()}) < len(paths):
                raise GearshiftError("Two of those names are of one picture.")
            emptied = {path.parent for path in paths.values()} - {self.folder.resolve()}
            label = next(iter(folders), None)
            if len(folders) == 1 and isinstance(label, str):
                paths, folders[label] = self._rename_class(paths, label)
                emptied |= {path.parent for path in paths.values()}
            moved = {}
            for file, path in paths.items():
                new = _moved(path, self._made(folders[labels[file]], labels[file]))
                undo.callback(new.rename, path)
                moved[file] = self.name_of(new)
                if labels[file] is False:
                    new.touch()  # its time in the bin starts now
            undo.pop_all()
            for folder in emptied - {self.folder.resolve() / DISCARDED}:
                _remove_if_empty(folder)
        self.delete_old_discards()
        return moved

    def delete(self, files: Collection[str]) -> None:
        """Deletes discarded pictures permanently."""
        if not all(file.startswith(f"{DISCARDED}/") and ".." not in file.split("/") for file in files):
            raise GearshiftError("Only discarded pictures can be deleted.")
        with _moving:
            for path in [*map(self.path, files)]:
                path.unlink(missing_ok=True)

    def delete_old_discards(self) -> None:
        for file in self.discarded():
            with suppress(OSError):
                status = (self.folder / file).stat()
                # Earlier releases did not touch what they discarded, but the move set its ctime.
                if time.time() - max(status.st_mtime, status.st_ctime) > KEPT_DAYS * 24 * 3600:
                    (self.folder / file).unlink()

    def _twin_of(self, data: bytes, jpeg: bytes) -> Path | None:
        """As an earlier upload would have been saved, or as it is, if it was copied in by hand."""
        ending = ending_of(jpeg)
        for path in (self.folder / name for name in _images_in(self.folder)):
            with suppress(OSError):
                is_likely = path.name.endswith(ending) or path.stat().st_size == len(data)
                if is_likely and path.read_bytes() in (jpeg, data):
                    return path
        return None

    def _instead_of_a_copy(self, twin: Path, label: str | None) -> str:
        file = self.name_of(twin)
        folder = self.folder / twin.relative_to(self.folder).parts[0]
        if folder.name in (UNLABELLED, DISCARDED):
            return self.relabel({file: label})[file]
        if label is not None and plain(label) != plain(label_of_folder(folder)):
            raise InAnotherClass(file, label_of_folder(folder))
        return file

    def _classes(self) -> dict[str, list[Path]]:
        """`Open` and `open` are one. The folder with the most pictures comes first, as it names the class."""
        found = defaultdict(list)
        for folder in class_folders(self.folder) if self.folder.is_dir() else ():
            found[plain(label_of_folder(folder))].append(folder)
        for folders in (each for each in found.values() if each[1:]):
            folders.sort(key=lambda folder: -len(_images_in(folder)))
        return found

    def _rename_class(self, paths: dict[str, Path], label: str) -> tuple[dict[str, Path], Path]:
        """Where `paths` are all of a class, its folder moves in one step, so that a kill cannot split it.

        It goes inside a class that exists, where its pictures count at once. Returns the paths and the
        label's folder as they are then.
        """
        target = self._folder_for(label)
        given = {*paths.values()}
        source = self.folder / next(iter(given)).relative_to(self.folder.resolve()).parts[0]
        if source.name in (UNLABELLED, DISCARDED) or not source.is_dir():
            return paths, target
        if given != {source.resolve() / name for name in _images_in(source)}:
            return paths, target
        if target == source:  # it may be spelt anew
            target = self.folder / folder_name(checked_name(label))
        if target == source:
            return paths, target
        is_merged = target.exists() and not target.samefile(source)
        old = source.resolve()
        with suppress(OSError):  # a full disk
            note_renamed(self.folder, label_of_folder(source), label)
        new = source.rename(target / uuid.uuid4().hex if is_merged else target)
        self._made(target, label)
        return {file: new.resolve() / path.relative_to(old) for file, path in paths.items()}, target

    def _made(self, folder: Path, label: Label = None) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(label, str) and plain(label_of_folder(folder)) != plain(label):
            write_atomically(folder / WHOLE_LABEL, checked_name(label).encode())
        return folder

    def _folder_for(self, label: Label) -> Path:
        if label is True:
            raise GearshiftError("A label is text, null for none, or false to discard the picture.")
        if not isinstance(label, str):
            return self.folder / (UNLABELLED if label is None else DISCARDED)
        if folders := self._classes().get(plain(label)):
            return folders[0]
        name = folder_name(checked_name(label))
        if name == UNLABELLED or plain(name) == UNKNOWN or is_hidden(name):
            raise GearshiftError(f"gearshift uses the name '{name}' itself. Choose another, such as 'other'.")
        if (self.folder / name / WHOLE_LABEL).exists():
            raise GearshiftError("Another class's long name starts the same. Choose a shorter one.")
        return self.folder / name


def _files_in(folder: Path) -> list[str]:
    return [printable(f"{folder.name}/{name}") for name in reversed(_images_in(folder))]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        if all(path.name == WHOLE_LABEL for path in folder.iterdir()):
            shutil.rmtree(folder)


def _images_in(folder: Path) -> list[str]:
    """Fast enough for a page to wait for thousands. Unlike `find_images`, it follows no link."""
    found = []
    for entry in os.scandir(folder) if folder.is_dir() else ():
        if is_hidden(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            found += [f"{entry.name}/{name}" for name in _images_in(Path(entry))]
        elif entry.name.lower().endswith(tuple(IMAGE_SUFFIXES)):
            found.append(entry.name)
    return sorted(found)


def _moved(path: Path, folder: Path) -> Path:
    if path.parent == folder.resolve():
        return folder / path.name
    names = (f"{path.stem}{f'-{number}' * (number > 1)}{path.suffix}" for number in count(1))
    return path.rename(next(folder / name for name in names if not os.path.lexists(folder / name)))
