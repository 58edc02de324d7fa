"""Refusing a JPEG that has lost a piece. Left to itself, the decoder fills the gap with grey."""

import re
from io import BytesIO
from itertools import product

from PIL import Image

from ...core import needs_extra

END_OF_JPEG = b"\xff\xd9"
FIRST_RESTART = b"\xff\xd0"
SEGMENT = re.compile(rb"\xff([^\0\xd0-\xd8\xff])")  # a marker other than a restart
SCAN = b"\xda"
END = b"\xd9"
DAMAGED = "it is damaged, or has lost a piece"
READ_AHEAD = 16  # bytes that the decoder takes before it needs them


def open_strictly(data: bytes) -> Image.Image:
    """If a piece is missing, this or the decoding raises OSError."""
    with Image.open(file := BytesIO(data), formats=["JPEG"]) as image:
        start = file.tell()
        is_progressive = image.info.get("progressive")
    end = data.find(END_OF_JPEG, start)
    if is_progressive and not _has_every_scan(data):
        raise OSError(DAMAGED)
    # The decoder finds its place again at the next scan or restart marker.
    if is_progressive or data.find(FIRST_RESTART, start, end) >= 0:
        _check_with_ffmpeg(data)
    elif end >= 0:  # without its end marker, a picture that is short of data fails
        data = data[:end]
    return Image.open(BytesIO(data + bytes(READ_AHEAD)), formats=["JPEG"])


def _has_every_scan(data: bytes) -> bool:
    """Each scan adds bits to some coefficients. It goes on where the last stopped, until none lacks any."""
    lacking: dict[tuple[int, int], int] = {}  # bits, by channel and coefficient
    at = 0
    while (found := SEGMENT.search(data, at)) and found[1] != END:
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2], "big")
        if found[1] == SCAN and len(header := data[found.end() + 3 : at]) >= 5:
            first, last, bits = header[-3:]
            for key in product(header[:-3:2], range(first, min(last, 63) + 1)):
                if lacking.get(key, 0) != bits >> 4:
                    return False
                lacking[key] = bits & 15
    return len(lacking) % 64 == 0 and not any(lacking.values())


def _check_with_ffmpeg(data: bytes) -> None:
    with needs_extra("cpu"):
        import av

    codec = av.CodecContext.create("mjpeg", "r")
    codec.options = {"err_detect": "explode", "lowres": "3"}
    packet = av.Packet(len(data))
    packet.update(data)
    try:
        codec.decode(packet)
    except av.InvalidDataError as error:
        raise OSError(DAMAGED) from error
    except av.FFmpegError:  # a rare kind of JPEG, which only Pillow reads
        pass
