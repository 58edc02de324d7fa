"""How a model expects a picture to be framed. Kept apart from the pixel code, which needs OpenCV."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Fit = Literal["crop", "squash", "pad"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Letterbox = Literal["corner", "centre", "squash"]  # where a detector wants a frame in its input
Size = tuple[int, int]  # height, width
Byte = Annotated[int, Meta(ge=0, le=255)]


class Framing(Struct, frozen=True):
    """Scale the picture to size / crop as `fit` says, then keep the middle."""

    fit: Fit = "crop"
    crop: Annotated[float, Meta(ge=0.1, le=2)] = 1.0
    interpolation: Interpolation = "bilinear"
    fill: tuple[Byte, Byte, Byte] = (0, 0, 0)  # BGR, around a padded picture

    @classmethod
    def cropping(cls, side: int, scaled: int, interpolation: Interpolation, fit: Fit = "crop") -> "Framing":
        """Scale to `scaled` and keep `side`. The nudge keeps `side / crop` from rounding down."""
        return cls(fit, side / (scaled + 1e-6), interpolation)

    def uncropped(self) -> "Framing":
        """The nearest framing that cuts nothing off."""
        return Framing("pad" if self.fit == "pad" else "squash", 1.0, self.interpolation, self.fill)


def size_name(size: Size) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"
