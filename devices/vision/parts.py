"""What an inspector sees of a picture or of a box on a belt, and where its findings lie in that."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...bundle import Framing, Inspector, Size
from ...core import Box
from .geometry import cropped
from .images import Picture, shrunk
from .pose import posed
from .resize import resize

SAME_ASPECT = 0.02
SPOT = 2  # patches along each side
COLD, HOT = 0.6, 1.5  # of the threshold, between which a map's colour rises
ROOM = 0.15  # of a box, around it
OTHER_COLOUR = 20  # levels
SAME_BACKGROUND = 40


class HeatMap(NamedTuple):
    """Each patch's strangeness, as a share of the threshold."""

    cells: np.ndarray
    to_picture: np.ndarray  # the affine map from the cells to the picture, in fractions of it

    @classmethod
    def of(cls, floats: memoryview, grid: Sequence[int], to_picture: np.ndarray) -> "HeatMap":
        """`to_picture` is from fractions of the view."""
        rows, columns = grid
        cells = np.nan_to_num(np.frombuffer(floats, np.float32).reshape(rows, columns), nan=HOT)
        return cls(cells, to_picture / (columns, rows, 1))

    @property
    def is_strange_all_over(self) -> bool:
        """So it shows another thing altogether, and not a part with a fault."""
        return bool(np.median(self.cells) > 1)

    def spot(self, index: int, shape: tuple[int, ...]) -> Box:
        """The square of patches that starts at that cell, in a picture of `shape`."""
        row, column = divmod(index, self.cells.shape[1] - SPOT + 1)
        corners = np.array([(column + x, row + y, 1) for x in (0, SPOT) for y in (0, SPOT)])
        pixels = corners @ self.to_picture.T * shape[1::-1]
        left, top = np.floor(pixels.min(0)).clip(0, np.subtract(shape[1::-1], 1)).astype(int).tolist()
        right, bottom = np.ceil(pixels.max(0)).clip((left + 1, top + 1), shape[1::-1]).astype(int).tolist()
        return Box(left, top, right - left, bottom - top)

    def over(self, shape: tuple[int, ...]) -> np.ndarray:
        """From 0 to 1, for each pixel of a picture of `shape`."""
        to_pixels = self.to_picture * np.array(shape[1::-1])[:, None]
        to_pixels[:, 2] += to_pixels[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the middles of cells
        heat = cv2.warpAffine(self.cells, to_pixels, shape[1::-1], flags=cv2.INTER_CUBIC)
        return ((heat - COLD) / (HOT - COLD)).clip(0, 1)

    def painted_on(self, picture: Picture) -> Picture:
        return painted(picture, self.over(picture.shape))


def painted(picture: Picture, heat: np.ndarray) -> Picture:
    """`heat` is from 0 to 1, and is stretched over the picture."""
    heat = cv2.resize(heat.astype(np.float32), picture.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((120 + 135 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.blendLinear(np.ascontiguousarray(picture), colours, 1 - 0.65 * heat, 0.65 * heat)


def view_of(picture: Picture, inspector: Inspector, size: Size, is_box: bool) -> tuple[Picture, np.ndarray]:
    """What a gear reads, and the affine map from that to the picture, both in fractions.

    A box is as large as what is in it, so it says nothing of a part's size.
    """
    rows, columns = picture.shape[:2]
    picture = shrunk(picture, inspector.short_side * max(rows, columns) // min(rows, columns))
    if not inspector.pose:
        is_turned = size[1] > size[0] and rows > columns
        upright = cv2.transpose(picture) if is_turned else picture
        return resize(upright, size, Framing("squash")), np.eye(3)[[1, 0] if is_turned else [0, 1]]
    is_alike = abs(columns / rows / (inspector.aspect or np.inf) - 1) < SAME_ASPECT
    view, to_view = posed(picture, inspector.pose, size, is_alike and not is_box)
    to_picture = cv2.invertAffineTransform(to_view) * (*size[::-1], 1)
    return view, to_picture / np.array(picture.shape[1::-1])[:, None]


def like_the_photos(picture: Picture, box: Box, inspector: Inspector) -> Box:
    """Motion's box is only near a part's edges. An inspector that was taught from such boxes expects that.

    One that learnt from photos gets room around the part if the belt is their background, and else no belt.
    """
    if not inspector.aspect:
        return box
    room = ROOM * max(box.width, box.height)
    wider = Box(box.x - room, box.y - room, box.width + 2 * room, box.height + 2 * room)
    wider = wider.in_pixels(picture.shape, picture.shape)
    around = cropped(picture, wider)
    belt = np.median(np.concatenate([around[0], around[-1], around[:, 0], around[:, -1]]), 0)
    if inspector.pose and np.abs(belt - inspector.pose.background).max() < SAME_BACKGROUND:
        return wider
    inside = cropped(picture, box)
    differs = cv2.absdiff(inside, np.full_like(inside, belt)).max(2) > OTHER_COLOUR
    columns, rows = (np.flatnonzero(differs.mean(axis) > 0.05).tolist() for axis in (0, 1))
    if not (len(rows) > 4 and len(columns) > 4):
        return box
    # The outermost pixels mix the two.
    return Box(
        box.x + columns[0] + 1, box.y + rows[0] + 1, columns[-1] - columns[0] - 1, rows[-1] - rows[0] - 1
    )
