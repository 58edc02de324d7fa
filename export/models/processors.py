"""How a Hugging Face processor prepares a photo. Their options vary, so this measures their output."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from PIL import Image

from ...bundle import Framing
from ...calibration.card import Card
from ...devices.vision import Picture, resize
from ..samples import sample_photos
from .sidecars import FILTERS

MOST_SCALED = 1.5  # relative to the size that is kept
LEVELS_APART = 5  # on average, between our pixels and the processor's; a crop half a pixel off gives 3


def card_from(processor: Any, name: str) -> Card:
    black, white, red = (
        _prepared(processor, np.full((512, 512, 3), colour, np.uint8)) for colour in (0, 255, (0, 0, 255))
    )
    height, width = size = black.shape[1:]
    black, white, red = (each[:, height // 2, width // 2].astype(float) for each in (black, white, red))
    order = -1 if red[2] != black[2] else 1
    mean, std = (
        tuple(values[::order].round(6).tolist()) for values in (-black / (white - black), 1 / (white - black))
    )
    card = Card(name, size, Framing(), mean, std, bgr=order < 0)

    interpolation = FILTERS.get(int(getattr(processor, "resample", 2)), "bilinear")
    photo = sample_photos()[0]
    theirs = _prepared(processor, photo)
    framings = [
        Framing.cropping(height, scaled, interpolation, fit)
        for scaled in range(height, int(MOST_SCALED * height))
        for fit in ("crop", "squash")
    ]
    cards = (replace(card, framing=each) for each in framings)
    return min(cards, key=lambda each: _apart(each, photo, theirs))


def is_understood(card: Card, processor: Any) -> bool:
    """Whether `card` gives the processor's pixels for photos that it was not made from."""
    photos = [photo for each in sample_photos()[1:] for photo in (each, each.transpose(1, 0, 2).copy())]
    return all(_apart(card, photo, _prepared(processor, photo)) <= LEVELS_APART for photo in photos)


def _prepared(processor: Any, picture: Picture) -> np.ndarray:
    return processor(Image.fromarray(picture[..., ::-1]), return_tensors="pt")["pixel_values"][0].numpy()


def _apart(card: Card, photo: Picture, theirs: np.ndarray) -> float:
    """In levels of 255. Where the processor keeps a photo's shape, its middle is compared."""
    top, left = (max(0, (own - side) // 2) for own, side in zip(theirs.shape[1:], card.size, strict=True))
    middle = theirs[:, top : top + card.size[0], left : left + card.size[1]]
    [ours] = card.normalise(resize(photo, card.size, card.framing)[None])
    return 255 * float(np.abs(ours - middle).mean()) * card.std[0] if ours.shape == middle.shape else 255
