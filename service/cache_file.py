"""Records that the service keeps in the cache, and can do without."""

from pathlib import Path
from typing import TypeVar

import msgspec


class CacheFile(msgspec.Struct):
    format: int


Record = TypeVar("Record", bound=CacheFile)


def read_cache_file(path: Path, kind: type[Record], version: int) -> Record | None:
    """None if it is missing, damaged, or in another format."""
    try:
        record = msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None
    return record if record.format == version else None
