"""What the page may name. Everything else needs an editor and access to the machine."""

import re
import unicodedata
from pathlib import Path

from ..core import GearshiftError
from ..devices.sources.discovery import VIDEO_SUFFIXES

LONGEST_NAME = 80
LONGEST_SOURCE = 2000
CAMERA = re.compile(
    r"(?i:rtsps?|https?)://[^\r\n]+|csi://\d\d?|\d{1,3}|/dev/video\d+|/dev/v4l/by-(id|path)/[\w.:+-]+"
)


def checked_name(text: str) -> str:
    name = unicodedata.normalize("NFC", text).strip()
    if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
        raise GearshiftError(f"A name is one line of 1 to {LONGEST_NAME} characters.")
    if "${" in name:
        raise GearshiftError("A name cannot hold ${, which site.toml uses for the environment.")
    return name


def checked_source(text: str, site: Path) -> str:
    """A camera's address or device, or a video inside the site."""
    source = text.strip()
    if "${" in source:
        raise GearshiftError(
            "The page takes no ${NAME}. Write that in site.toml, or %24 for a $ in a password."
        )
    if len(source) <= LONGEST_SOURCE and source.isprintable():
        if CAMERA.fullmatch(source):
            return source
        if (video := inside(site, source)) and video.suffix.lower() in VIDEO_SUFFIXES:
            return video.relative_to(site.resolve()).as_posix()
    raise GearshiftError(
        "Give an rtsp:// or http:// address, a device such as /dev/video0 or csi://0, or the name of a video "
        "in the site's folder. Pipelines and other files go in site.toml."
    )


def inside(folder: Path, relative: str) -> Path | None:
    """The file, if there is one and no link or dots lead out of the folder."""
    try:
        path = (folder / relative).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None
