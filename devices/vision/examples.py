"""A crop as an example's file, under a name that says when, where and why it was taken."""

import hashlib
import re
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path
from typing import Literal

from PIL import Image

from ...core import write_atomically
from .images import Picture, shrunk

SHORT_SIDE = 448  # at most; an inspector needs that for a scratch
LONG_SIDE = 4096

Reason = Literal["typical", "doubtful", "unknown", "wrong", "uploaded", "spot", "differs"]


def as_kept(picture: Picture) -> Picture:
    return shrunk(picture, min(SHORT_SIDE * max(picture.shape[:2]) // min(picture.shape[:2]), LONG_SIDE))


def encoded(picture: Picture, comment: bytes = b"") -> bytes:
    """A JPEG without chroma subsampling, which would blur the colours of a small crop."""
    image = Image.fromarray(as_kept(picture)[..., ::-1])
    image.save(file := BytesIO(), "JPEG", quality=95, subsampling=0, comment=comment)
    return file.getvalue()


def comment_in(path: Path) -> bytes:
    with Image.open(path) as image:
        return image.info.get("comment", b"")


def ending_of(jpeg: bytes) -> str:
    """Of its file's name, which is the same for the same picture."""
    return f"_{hashlib.sha256(jpeg).hexdigest()[:8]}.jpg"


def save_example(folder: Path, jpeg: bytes, time: float, place: str, reason: Reason) -> Path:
    stamp = datetime.fromtimestamp(time, timezone.utc).strftime("%Y%m%dT%H%M%S")
    where = "-".join(re.findall(r"[a-zA-Z0-9]+", place))[-50:]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stamp}_{where}_{reason}{ending_of(jpeg)}"
    write_atomically(path, jpeg)
    return path
