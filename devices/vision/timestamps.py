"""When a photo was taken."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo
from pathlib import Path

from PIL import ExifTags, Image

# As in 2013-02-22_06_05_00, IMG_20240131_120000 and 2024-01-31T12.00.00Z. Some cameras leave the seconds out.
DATE_AND_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)[\W_]{0,3}(?:[Tt]|at[\W_])?"
    r"(\d\d|\d(?=[.:]))\D?(\d\d)(?:\D?(\d\d))?(?:[\s_]?(?P<half>[AaPp])[Mm](?![A-Za-z]))?"
    r"(?:(?:\.\d+)?(?P<zone>Z(?![A-Za-z])|[+-][01]\d:\d\d|\+[01]\d[034][05](?!\d)))?"
)
UNIX_TIME = re.compile(r"(?<!\d)(1\d{9})(?:\.?((?<=\.)\d+|\d{3}))?(?!\d)")  # from 2001 to 2033


def time_taken(path: Path) -> float | None:
    """Unix time, from its EXIF data or else its name. A time that names no zone is local."""
    for text in (_exif_time(path), path.stem):
        for match in DATE_AND_TIME.finditer(text):
            with suppress(ValueError):  # digits that are no date
                year, month, day, hour, minute, second = map(int, match.groups("0")[:6])
                if match["half"]:
                    hour = hour % 12 + 12 * (match["half"] in "Pp")
                return datetime(year, month, day, hour, minute, second, 0, _zone(match["zone"])).timestamp()
    match = UNIX_TIME.search(path.stem)
    return float(".".join(match.groups("0"))) if match else None


def _zone(offset: str | None) -> tzinfo | None:
    return datetime.strptime(offset, "%z").tzinfo if offset else None


def _exif_time(path: Path) -> str:
    unreadable = OSError, ValueError, SyntaxError, Warning, Image.DecompressionBombError
    with suppress(*unreadable), Image.open(path) as image:
        exif = Image.Image.getexif(image)  # a PNG's own method would decode the picture
        details = exif.get_ifd(ExifTags.IFD.Exif)
        if original := details.get(ExifTags.Base.DateTimeOriginal):
            return f"{original}{details.get(ExifTags.Base.OffsetTimeOriginal, '')}"
        return str(exif.get(ExifTags.Base.DateTime, ""))
    return ""
