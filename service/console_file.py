"""console.json, which marks a folder as a console's site and holds its login. `run` keeps to that too."""

from pathlib import Path
from typing import Any

import msgspec

from ..core import GearshiftError, check_format

NAME = "console.json"
FORMAT = 1  # of a site's folders and records


class ConsoleFile(msgspec.Struct):
    format: int = FORMAT
    token_sha256: str | None = None


class _Format(msgspec.Struct):
    format: int


def read_console_file(site: Path) -> ConsoleFile | None:
    return read_versioned(site / NAME, ConsoleFile) if (site / NAME).exists() else None


def read_versioned(path: Path, kind: type) -> Any:
    """One of the console's own files."""
    data = path.read_bytes().decode("utf-8-sig", "replace")
    try:
        check_format(path, "site", msgspec.json.decode(data, type=_Format).format, FORMAT)
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise GearshiftError(f"{path} is damaged: {error}. Delete it.") from error
