"""`explain`: what an answer rests on. Each part of the picture is covered in turn, so any model will do.

This is the occlusion map of Zeiler and Fergus (ECCV 2014), on the answer's odds, which move even at 100%.
"""

import math
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import TypedDict

import cv2
import numpy as np

from ..bundle import Bundle
from ..core import Box, Cache, GearshiftError, StrPath, write_atomically
from ..devices.backends import open_backend
from ..devices.vision import Picture, cropped, painted, read_image, seen_part, shrunk
from ..runtime import Classifier, Result
from ..runtime.model import usual_gears
from .parts import judge_of

CELLS = 8  # along each side; the cover is two cells wide
PART_CELLS = 32
GREY = 124
ALL = Box(0, 0, 1, 1)
LEAST_SIDE = 256  # of the map's longer side
MOST_SIDE = 1600
FAINT = 0.2  # a fall in log odds that is too small to paint at full strength


class Explanation(TypedDict):
    label: str
    score: float
    gear: str
    heat: list[list[float]]  # from 0 to 1, for each cell of the picture
    seen: Box | None  # the part of the picture that the model gets, in fractions, unless that is all
    spot: Box | None  # an inspector's strangest place, in pixels


def explain(
    bundle: StrPath,
    image: StrPath,
    out: StrPath,
    *,
    gear: str | None = None,
    as_region: bool = False,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> Explanation:
    """Write the image as a PNG file, coloured where the answer rests on it and dark where it is not seen.

    With `as_region`, the image is the crop of a region or a box, and is framed as one.
    """
    picture = shrunk(read_image(Path(image)), MOST_SIDE)
    out = Path(out)
    if out.suffix.lower() != ".png" or (out.exists() and out.samefile(image)):
        raise GearshiftError(f"Cannot write {out}. Name a .png file other than the image.")
    opened = Bundle(bundle)
    opened.check_is_no_detector("explain")
    if opened.manifest.inspector:
        found, heat = _of_a_part(opened, read_image(Path(image)), gear, backend, Cache(cache))
    else:
        with Classifier(bundle, gear=gear, backend=backend, adapt="off", cache=cache) as classifier:
            result = _answer(classifier, picture, True) if as_region else classifier(image)
            heat = heat_of(classifier, picture, result.label, as_region=as_region)
        framing = opened.manifest.region_framing if as_region else opened.manifest.framing
        seen = seen_part(picture.shape[:2], opened.gear(result.gear).size, framing)
        cells = heat.round(3).tolist()
        found = Explanation(
            label=result.label, score=result.score, gear=result.gear, heat=cells, seen=seen, spot=None
        )
    drawn = _darkened_around(found["seen"], painted_large(picture, heat))
    write_atomically(out, cv2.imencode(".png", drawn)[1].tobytes())
    return found


def heat_of(
    classifier: Classifier, picture: Picture, label: str, cells: int = CELLS, as_region: bool = False
) -> np.ndarray:
    def log_odds(seen: Picture) -> float:
        result = _answer(classifier, seen, as_region)
        top = result.top
        own = next((score for name, score in top if name == label), top[-1][1])  # at most, if it fell out
        rivals = [] if result.labels is not None else [score for name, score in top if name != label]
        others = max(1 - own, sum(rivals))
        return math.log(own + 1e-30) - math.log(others + 1e-30)

    rows, columns = (np.linspace(0, side, cells + 1).round().astype(int) for side in picture.shape[:2])
    whole = log_odds(picture)
    falls = np.zeros((cells, cells))
    for row, column in product(range(cells + 1), repeat=2):
        (top, bottom), (left, right) = ((max(at - 1, 0), min(at + 1, cells)) for at in (row, column))
        covered = picture.copy()
        covered[rows[top] : rows[bottom], columns[left] : columns[right]] = GREY
        falls[top:bottom, left:right] += (whole - log_odds(covered)) / 4
    falls = np.nan_to_num(falls).clip(min=0)
    return falls / max(falls.max(), FAINT)


def painted_large(picture: Picture, heat: np.ndarray) -> Picture:
    scale = LEAST_SIDE / max(picture.shape[:2])
    if scale > 1:
        picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return painted(picture, heat)


def _of_a_part(
    bundle: Bundle, picture: Picture, gear: str | None, backend: str, cache: Cache
) -> tuple[Explanation, np.ndarray]:
    """An inspector has a map of its own."""
    with closing(open_backend(backend, cache, bundle, gear)) as device:
        chosen = bundle.gear(gear) if gear else usual_gears(bundle, device, cache)[0]
        [answer] = judge_of(bundle, chosen, device)(picture).answers
    assert answer.heat
    (index, _), (score, _) = answer.raw
    heat = answer.heat.over(picture.shape)
    cells = (
        cv2.resize(heat, (PART_CELLS, PART_CELLS), interpolation=cv2.INTER_AREA)
        .astype(float)
        .round(3)
        .tolist()
    )
    label = bundle.manifest.labels[int(index)]
    return Explanation(
        label=label, score=score, gear=chosen.name, heat=cells, seen=None, spot=answer.spot
    ), heat


def _answer(classifier: Classifier, picture: Picture, as_region: bool) -> Result:
    return classifier.classify(picture, [ALL] if as_region else None)[0]


def _darkened_around(seen: Box | None, picture: Picture) -> Picture:
    if seen is None:
        return picture
    box = seen.in_pixels(picture.shape, picture.shape)
    darkened = picture // 4
    cropped(darkened, box)[...] = cropped(picture, box)
    return cv2.rectangle(darkened, tuple(map(int, box)), (255, 255, 255))
