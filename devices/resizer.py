"""Crops into a batch's images. While a GPU runs one batch, the processor can resize the next."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from ..bundle import Framing
from .backends import Buffer

if TYPE_CHECKING:
    from .vision import Picture

Images = list[tuple[Buffer, Framing]]


class _Ahead(NamedTuple):
    images: Images
    pictures: "Sequence[Picture]"
    rows: Future[list[memoryview]]


class Resizer:
    def __init__(self) -> None:
        self._helper = ThreadPoolExecutor(1, "gearshift resizer")
        self._ahead: _Ahead | None = None

    def fill(self, images: Images, pictures: "Sequence[Picture]") -> None:
        """What was begun for another gear is thrown away."""
        ahead = self._ahead
        self._ahead = None
        if ahead and ahead.images == images and [*map(id, ahead.pictures)] == [*map(id, pictures)]:
            for (image, _), rows in zip(images, ahead.rows.result(), strict=True):
                image.host[: len(rows)] = rows
        else:
            _resized(images, pictures, [image.host for image, _ in images])

    def begin(self, images: Images, pictures: "Sequence[Picture]") -> None:
        """For the next `fill`. The images themselves are in use until then."""
        spares = [memoryview(bytearray(len(pictures) * image.spec.bytes_for(1))) for image, _ in images]
        self._ahead = _Ahead(images, pictures, self._helper.submit(_resized, images, pictures, spares))


def _resized(images: Images, pictures: "Sequence[Picture]", targets: list[memoryview]) -> list[memoryview]:
    from .vision import resize_into

    for (image, framing), target in zip(images, targets, strict=True):
        _, height, width, _ = image.spec.shape
        resize_into(target, pictures, (height, width), framing)
    return targets
