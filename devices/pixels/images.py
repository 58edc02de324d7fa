"""The one image reader: files, PIL images and arrays become BGR uint8, as a viewer would show them."""

import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...core.errors import GearshiftError, first_line

Picture = np.ndarray  # uint8 [height, width, 3], BGR

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 120_000_000


def as_picture(image: object) -> Picture:
    """A path, a PIL image, or a uint8 array as OpenCV gives it (BGR, BGRA or grey)."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        try:
            return _from_pil(image)
        except OSError as error:  # Pillow decodes only now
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


def read_image(path: Path) -> Picture:
    too_large = GearshiftError(f"{path} has over {MAX_PIXELS // 10**6} megapixels. Scale it down first.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's own size limit, and damaged metadata
            with Image.open(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                return _from_pil(image)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise GearshiftError(f"Cannot read {path}: it is not an image in a known format.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise GearshiftError(f"Cannot read {path}: {reason}.") from error


def shrunk(picture: Picture, longest_side: int) -> Picture:
    if (scale := longest_side / max(picture.shape[:2])) >= 1:
        return picture
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def as_jpeg(picture: Picture, longest_side: int, quality: int = 90) -> bytes:
    return cv2.imencode(".jpg", shrunk(picture, longest_side), [cv2.IMWRITE_JPEG_QUALITY, quality])[
        1
    ].tobytes()


def is_blank(picture: Picture) -> bool:
    """One flat colour, as from a camera that is starting or has failed. A sparse look settles most frames."""
    first = picture[0, 0].tobytes()
    return all(part.tobytes() == first * (part.size // 3) for part in (picture[::97, ::97], picture))


def find_images(folder: Path) -> list[Path]:
    """Every image below `folder`, in name order, without hidden files and folders."""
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
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        paths = (Path(parent, name) for name in names if not _is_hidden(name))
        found += (path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(found)


def sub_folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_hidden(path.name))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")


def _from_pil(image: Image.Image) -> Picture:
    if image.getexif().get(0x0112, 1) != 1:  # asked first, since turning copies even an upright image
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # deep grey, which Pillow would clip and not scale
        grey = np.nan_to_num(np.asarray(image, np.float32))
        # Only 16-bit files say where white is. Otherwise take the usual value that fits.
        whites = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        white = next((white for white in whites if grey.max() <= white), grey.max())
        image = Image.fromarray((grey * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)
