"""Text from users' files and file systems."""

from pathlib import Path

from .errors import GearshiftError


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
