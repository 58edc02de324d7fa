"""Saying that a bundle's files are in use, so that a command which rewrites the bundle leaves them.

A reader holds a shared lock on the manifest that it runs. A writer keeps that manifest under another name,
with its files, and a later writer removes them once the lock is gone.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from ..core import hold, is_held
from .manifest import MANIFEST

RETIRED = ".in-use-{}.json"


class _Files(msgspec.Struct):
    files: dict[str, msgspec.Raw]


def begin_use(folder: Path) -> BinaryIO:
    """Until the file is closed."""
    hold((file := (folder / MANIFEST).open("rb")).fileno())
    return file


def files_in_use(folder: Path) -> set[str]:
    """For a writer, just before it replaces the manifest."""
    names = set()
    current = folder / MANIFEST
    for path in [*folder.glob(RETIRED.format("*")), current]:
        with suppress(OSError, msgspec.DecodeError):
            if is_held(path):
                names |= msgspec.json.decode(path.read_text("utf-8-sig"), type=_Files).files.keys()
                if path == current:
                    os.link(current, folder / RETIRED.format(uuid.uuid4().hex[:8]))
            elif path != current:
                path.unlink()
    return names
