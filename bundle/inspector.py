"""What an inspector knows of its parts, beside its graphs. The pixel code, which needs OpenCV, is apart."""

from typing import Annotated

from msgspec import Meta, Struct

from .framing import Byte

ANOMALY = "anomaly"  # an inspector's second label
RINGS, ANGLES = 12, 180  # of a signature

Length = Annotated[float, Meta(ge=-1000, le=1000)]
Positive = Annotated[float, Meta(gt=0)]
Signature = Annotated[bytes, Meta(min_length=RINGS * ANGLES, max_length=RINGS * ANGLES)]


class Pose(Struct, frozen=True):
    """Of a part on a plain background. Lengths are in radii: that of a disc with the part's area."""

    background: tuple[Byte, Byte, Byte]  # BGR
    outline: Annotated[list[tuple[Length, Length]], Meta(min_length=3)]  # about its middle, once it is turned
    radius: Positive  # as a share of the picture's diagonal
    angle: Length = 0  # in degrees, by which every part is turned
    signature: Signature | None = None  # its contrast on rings, where parts lie at any angle


class Inspector(Struct, frozen=True):
    pose: Pose | None  # without one, the whole picture is the part
    aspect: Positive | None  # its pictures' width over their height; None if they were cut out by boxes
    short_side: Annotated[int, Meta(ge=1)]  # of those. A sharper picture would look strange
    detail: float  # of the plainest of them
