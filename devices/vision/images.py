"""The one image reader: files, PIL images and arrays become BGR uint8, as a viewer would show them."""

import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from io import BytesIO
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...core import GearshiftError, first_line
from .depth import Scale, in_8_bits, is_deep
from .jpeg import open_strictly

with suppress(ImportError):
    import pi_heif

    pi_heif.register_heif_opener()

Picture = np.ndarray  # uint8 [height, width, 3], BGR
Size = tuple[int, int]  # width, height

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
    | {".webp", *HEIC_SUFFIXES}
)
MAX_PIXELS = 120_000_000
LARGE_PIXELS = 16_000_000
STRIP_PIXELS = 1_000_000
MAX_SENT_PIXELS = 52_000_000  # a phone's photo
GLANCE = 32  # cells along a side
NO_COLOUR, MOST_TINT = 1, 4  # in levels
OVERLAID = 0.04  # the share of the cells that a coloured clock may cover
ORIENTATION = 0x0112  # in EXIF


def as_picture(image: object, full_size: bool = False) -> Picture:
    """A path, a PIL image, or a uint8 array as OpenCV gives it (BGR, BGRA or grey)."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), full_size)
    if isinstance(image, Image.Image):
        try:
            return _from_pil(image)
        except (OSError, MemoryError) as error:  # Pillow decodes only now
            raise GearshiftError(f"Cannot read the image: {first_line(error)}.") from error
    if not isinstance(image, np.ndarray):
        raise GearshiftError(f"Expected a BGR array, a PIL image or a path, but got {type(image).__name__}.")
    channels = 1 if image.ndim == 2 else image.shape[2] if image.ndim == 3 else 0
    if image.dtype != np.uint8 or channels not in (1, 3, 4) or not image.size:
        raise GearshiftError(
            f"Expected a uint8 array of shape (height, width, 3), but got {image.dtype} {image.shape}."
        )
    if channels == 3:
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)


def read_image(path: Path, full_size: bool = False, scale: Scale | None = None) -> Picture:
    """A very large photo comes smaller, unless its `full_size` is needed for regions or boxes."""
    return _read(path, path, full_size, MAX_PIXELS, scale=scale)


def decoded(data: bytes | memoryview, full_size: bool = False, name: str = "the picture") -> Picture:
    """Decodes a picture that was sent. Only usual formats are tried: Pillow runs programs for some."""
    Image.init()
    formats = [name for suffix, name in Image.EXTENSION.items() if suffix in IMAGE_SUFFIXES]
    return _read(BytesIO(data), Path(name), full_size, MAX_SENT_PIXELS, formats)


def _read(
    file: Path | BytesIO,
    path: Path,
    full_size: bool,
    most: int,
    formats: list[str] | None = None,
    scale: Scale | None = None,
) -> Picture:
    too_large = GearshiftError(
        f"Cannot read {path}: it has over {most // 10**6} megapixels. Scale it down first."
    )
    try:
        with Image.open(file, "r", formats) as image:
            if image.width * image.height > most:
                raise too_large
            data = file.read_bytes if isinstance(file, Path) else file.getvalue
            if image.format in ("JPEG", "MPO"):
                image = open_strictly(data())
            elif is_deep(image) and (picture := in_8_bits(data(), scale)) is not None:
                return picture
            if not full_size and (factor := _reduction(image)) > 1:  # a JPEG can be decoded that small
                image.draft(None, (image.width // factor, image.height // factor))
            return _from_pil(image, 1 if full_size else _reduction(image))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except MemoryError as error:
        raise GearshiftError(f"There is too little memory to read {path}. Scale it down first.") from error
    except UnidentifiedImageError as error:
        if path.suffix.lower() in HEIC_SUFFIXES and "HEIF" not in Image.OPEN:
            raise GearshiftError(f"Cannot read {path}: HEIC photos need pip install pi-heif.") from error
        raise GearshiftError(f"Cannot read {path}: it is not an image in a known format.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Warning) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise GearshiftError(f"Cannot read {path}: {reason}.") from error


def whole_jpeg(data: bytes, least_size: Callable[[Size], Size]) -> tuple[Picture, Size] | None:
    """A camera's frame, decoded as small as `least_size` allows, and its full width and height.

    None where it is cut short or has lost a piece.
    """
    try:
        with Image.open(BytesIO(data), formats=["JPEG"]) as image:
            if math.prod(full := image.size) > MAX_PIXELS:
                return None
        with open_strictly(data) as image:
            image.draft(None, least_size(full))
            return _as_bgr(_as_rgb(image)), full
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def shrunk(picture: Picture, longest_side: int) -> Picture:
    if (scale := longest_side / max(picture.shape[:2])) >= 1:
        return picture
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def in_cells(picture: Picture, side: int, samples: int = 4) -> Picture:
    """A small square copy. Along each side of a cell, only so many `samples` of a large picture are read."""
    step = max(1, min(picture.shape[:2]) // (samples * side))
    return cv2.resize(picture[::step, ::step], (side, side), interpolation=cv2.INTER_AREA)


def from_bytes(pixels: bytes, size: tuple[int, int]) -> Picture:
    return np.frombuffer(pixels, np.uint8).reshape(*size, 3)


def as_jpeg(picture: Picture, longest_side: int, quality: int = 90) -> bytes:
    _, data = cv2.imencode(".jpg", shrunk(picture, longest_side), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return data.tobytes()


def is_blank(picture: Picture) -> bool:
    """One flat colour, as from a camera that is starting or has failed. A sparse look settles most frames."""
    first = picture[0, 0].tobytes()
    return all(part.tobytes() == first * (part.size // 3) for part in (picture[::97, ::97], picture))


def lacks_colour(picture: Picture) -> bool:
    """As from a camera that has turned to infrared, which may keep a faint tint and a coloured clock."""
    cells = in_cells(picture, GLANCE).reshape(-1, 3)
    colours = cells[:, ::2].astype(int) - cells[:, 1:2]
    tint = np.median(colours, 0)
    return bool(abs(tint).max() <= MOST_TINT and (abs(colours - tint).max(1) > NO_COLOUR).mean() <= OVERLAID)


def find_images(folder: Path) -> list[Path]:
    return find_files(folder, IMAGE_SUFFIXES)


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Those below `folder`, in name order, without hidden files and folders."""
    found: list[Path] = []
    visited: set[str] = set()

    def refuse(error: OSError) -> None:
        raise GearshiftError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link that leads back up
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        paths = (Path(parent, name) for name in names if not is_hidden(name))
        found += (path for path in paths if path.suffix.lower() in suffixes)
    return sorted(found)


def sub_folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")


def _reduction(image: Image.Image) -> int:
    return next(2**n for n in count() if image.width * image.height <= LARGE_PIXELS * 4**n)


def _from_pil(image: Image.Image, reduction: int = 1) -> Picture:
    if reduction > 1:
        image = _reduced(image, reduction)
    if image.getexif().get(ORIENTATION, 1) != 1:  # asked first, since turning copies even an upright image
        image = ImageOps.exif_transpose(image)
    return _as_bgr(_as_rgb(image))


def _reduced(image: Image.Image, factor: int) -> Image.Image:
    """Strip by strip, so that no conversion copies the whole."""
    small = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    white = _white(image)
    rows = factor * math.ceil(STRIP_PIXELS / image.width / factor)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(_as_rgb(strip, white).reduce(factor), (0, top // factor))
    small.getexif()[ORIENTATION] = image.getexif().get(ORIENTATION, 1)
    return small


def _white(image: Image.Image) -> float | None:
    """The value of white in deep grey: all 16 bits, or else the smallest usual value that fits."""
    if image.mode.startswith("I;16"):
        return 65535
    if image.mode not in ("I", "F"):
        return None
    brightest = float(np.nan_to_num(np.asarray(image)).max())
    return next((white for white in (1, 255, 65535) if brightest <= white), brightest)


def _as_rgb(image: Image.Image, white: float | None = None) -> Image.Image:
    if white := white or _white(image):  # Pillow would clip deep grey, and not scale it
        grey = np.nan_to_num(np.asarray(image, np.float32))
        image = Image.fromarray((grey * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_bgr(image: Image.Image) -> Picture:
    return np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)
