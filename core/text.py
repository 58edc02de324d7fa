"""Text from users' files and file systems."""

import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from .errors import GearshiftError

UNSAFE_IN_PATHS = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^[.@ ]|[. ]$')


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise GearshiftError(f"{path} is over {max_bytes >> 20} MB. Check that it is the right file.")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GearshiftError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise GearshiftError(f"Cannot read {path}: {error.strerror}.") from error


def printable(name: str) -> str:
    """File names need not be Unicode."""
    return name.encode(errors="replace").decode()


def folder_name(label: str) -> str:
    """The label itself, but for what a path cannot hold, which is percent-encoded."""
    escaped = UNSAFE_IN_PATHS.sub(lambda found: f"%{ord(found[0]):02X}", label)
    return escaped.encode()[:200].decode(errors="ignore") or "%00"


def label_of_folder(folder: str) -> str:
    """Undoes `folder_name`, and leaves a % that someone typed."""
    folder = unicodedata.normalize("NFC", printable(folder))
    return unquote(folder) if folder_name(unquote(folder)) == folder else folder
