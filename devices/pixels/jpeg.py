"""Refusing a JPEG that has lost a piece. Left to itself, the decoder fills the gap with grey."""

from io import BytesIO

from PIL import Image

from ...core.errors import needs_extra

END_OF_JPEG, FIRST_RESTART = b"\xff\xd9", b"\xff\xd0"
READ_AHEAD = 16  # bytes that the decoder takes before it needs them


def open_strictly(data: bytes) -> Image.Image:
    """If a piece is missing, this or the decoding raises OSError."""
    with Image.open(file := BytesIO(data), formats=["JPEG"]) as image:
        start, is_progressive = file.tell(), image.info.get("progressive")
    end = data.find(END_OF_JPEG, start)
    if (
        is_progressive or data.find(FIRST_RESTART, start, end) >= 0
    ):  # the decoder finds its place again in these
        _check_with_ffmpeg(data)
    elif end >= 0:  # without its end marker, a picture that is short of data fails
        data = data[:end]
    return Image.open(BytesIO(data + bytes(READ_AHEAD)), formats=["JPEG"])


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
        raise OSError("it is damaged, or has lost a piece") from error
    except av.FFmpegError:  # a rare kind of JPEG, which only Pillow reads
        pass
