"""Text from users' files and file systems."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from .errors import GearshiftError

NAME_BYTES = 255  # the most that file systems take
SNAPSHOT_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z_.*)_([0-9a-f]{8})\.jpg")  # its stem, then its seal
ALERTS_FOLDER, HEAT_FOLDER = "_alerts", "_heat_maps"  # among the snapshots, and no classes
UNLABELLED = "_unlabelled"  # the folder, among those of classes, for what waits for a label
WHOLE_LABEL = ".label"  # a file in a class's folder, where the label is too long for the folder's name
UNSAFE_IN_PATHS = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^[.@ ]|[. ]$')


def read_text(path: Path, max_bytes: int) -> str:
    return "".join(read_lines(path, max_bytes))


def read_lines(path: Path, max_bytes: int) -> Iterator[str]:
    """Yields the lines with their endings."""
    try:
        left = max_bytes if path.stat().st_size <= max_bytes else -1
        with path.open(encoding="utf-8-sig", newline="") as file:
            while left >= 0 and (line := file.readline(left + 1)):  # a pipe's size shows only as it is read
                left -= len(line)
                yield line
        if left < 0:
            raise GearshiftError(f"{path} is over {max_bytes >> 20} MB. Check that it is the right file.")
    except UnicodeDecodeError as error:
        raise GearshiftError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise GearshiftError(f"Cannot read {path}: {error.strerror}.") from error


def printable(name: str) -> str:
    """Replaces what is not valid Unicode, which a file's name may hold."""
    return name.encode(errors="replace").decode()


def plain(name: str) -> str:
    """Without what file systems and habits change: accents' encoding, case, and underscores for spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def folder_name(label: str, most_bytes: int = NAME_BYTES) -> str:
    """The label itself, but for what a path cannot hold, which is percent-encoded or cut off."""
    escaped = UNSAFE_IN_PATHS.sub(lambda found: f"%{ord(found[0]):02X}", label)
    return escaped.encode()[:most_bytes].decode(errors="ignore") or "%00"


def label_of_folder(folder: Path) -> str:
    """Undoes `folder_name`, and leaves a % that someone typed."""
    name = unicodedata.normalize("NFC", printable(folder.name))
    if (folder / WHOLE_LABEL).is_file():
        whole = read_text(folder / WHOLE_LABEL, 1 << 20)
        if folder_name(whole) == name:  # unless the folder has been renamed since
            return whole
    return unquote(name) if folder_name(unquote(name)) == name else name
