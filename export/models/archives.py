"""A model with its labels.txt, in a zip as Teachable Machine and Custom Vision give it, or unpacked."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core import GearshiftError, first_line
from ...devices.vision.images import is_hidden
from .onnx_file import MAX_BYTES

SUFFIXES = (".tflite", ".onnx")
LABELS = "labels.txt"


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, Path | None]]:
    """The model and its label file. Anything else is its own model."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with tempfile.TemporaryDirectory() as folder:
            _extract(path, Path(folder))
            try:
                yield _found_in(Path(folder), path)
            except GearshiftError as error:
                raise GearshiftError(str(error).replace(f"{folder}{os.sep}", "")) from error
    else:
        yield _found_in(path, path) if path.is_dir() and not (path / "config.json").exists() else (path, None)


def _extract(path: Path, folder: Path) -> None:
    """Files are written under their base names, so that none can land outside `folder`."""
    try:
        with zipfile.ZipFile(path) as files:
            wanted = [each for each in files.infolist() if _is_wanted(Path(each.filename))]
            if sum(each.file_size for each in wanted) > MAX_BYTES:
                raise GearshiftError(
                    f"{path} holds over {MAX_BYTES >> 30} GB of models. Unpack it, and name one."
                )
            for each in wanted:
                with files.open(each) as packed, (folder / Path(each.filename).name).open("xb") as out:
                    shutil.copyfileobj(packed, out)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, FileExistsError) as error:
        raise GearshiftError(
            f"Cannot unpack {path}: {first_line(error)}. Download it again, or unpack it and name the model."
        ) from error


def _is_wanted(file: Path) -> bool:
    return (file.suffix.lower() in SUFFIXES or file.name == LABELS) and not any(map(is_hidden, file.parts))


def _found_in(folder: Path, given: Path) -> tuple[Path, Path | None]:
    models = [
        file for file in sorted(folder.iterdir()) if file.name != LABELS and _is_wanted(Path(file.name))
    ]
    if len(models) > 1:
        raise GearshiftError(f"{given} holds {', '.join(file.name for file in models)}. Name one of them.")
    if not models:
        return given, None
    return models[0], folder / LABELS if (folder / LABELS).is_file() else None
