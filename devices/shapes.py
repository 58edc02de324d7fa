"""Lines and zones, as users give them and in a frame's pixels."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..core import GearshiftError

MOST_SHAPES, MOST_CORNERS = 64, 64
OVERHANG = 1.02  # of the frame, as labelling tools round

Point = tuple[float, float]
Points = tuple[Point, ...]


class Shapes(NamedTuple):
    """In pixels of the turned frame or, where none of a shape's numbers reaches 2, in fractions of it."""

    lines: Mapping[str, Points] = {}
    zones: Mapping[str, Points] = {}

    @classmethod
    def of(cls, lines: Any, zones: Any) -> "Shapes":
        shapes = cls(_named("line", lines), _named("zone", zones))
        for name in shapes.lines.keys() & shapes.zones.keys():
            raise GearshiftError(f"A line and a zone are both called '{name}'. Give each its own name.")
        return shapes

    def in_pixels(self, source: str, shape: tuple[int, ...], drawn_on: tuple[int, ...]) -> "Shapes":
        """In a frame of `shape`. Pixels are those of the frame they were `drawn_on`."""

        def scaled(kind: str, name: str, points: Points) -> Points:
            rows, columns = (1, 1) if _in_fractions(points) else drawn_on[:2]
            if any(x > OVERHANG * columns or y > OVERHANG * rows for x, y in points):
                raise GearshiftError(
                    f"The {kind} '{name}' reaches outside {source}, which is {drawn_on[1]}x{drawn_on[0]}. "
                    "Points are X,Y from the top left, after --rotate."
                )
            return tuple((x * shape[1] / columns, y * shape[0] / rows) for x, y in points)

        lines = {name: scaled("line", name, points) for name, points in self.lines.items()}
        return Shapes(lines, {name: scaled("zone", name, points) for name, points in self.zones.items()})


NO_SHAPES = Shapes()


def _in_fractions(points: Points) -> bool:
    return max(map(max, points)) < 2


def _named(kind: str, given: Any) -> dict[str, Points]:
    if not isinstance(given, Mapping | None):
        raise GearshiftError(f"`{kind}s` is a table of names, each with its numbers.")
    if len(given or ()) > MOST_SHAPES:
        raise GearshiftError(f"A camera takes up to {MOST_SHAPES} {kind}s, not {len(given or ())}.")
    return {name: _points(kind, name, numbers) for name, numbers in (given or {}).items()}


def _points(kind: str, name: str, given: Any) -> Points:
    what = f"The {kind} '{name}'"
    numbers = _numbers(given)
    corners = len(numbers) / 2
    is_whole = corners == 2 if kind == "line" else corners in range(3, MOST_CORNERS + 1)
    if not (name and isinstance(name, str) and is_whole and all(0 <= each < math.inf for each in numbers)):
        form = "X1,Y1,X2,Y2" if kind == "line" else f"X,Y for each of 3 to {MOST_CORNERS} corners"
        raise GearshiftError(f"{what} needs a name and {form}: pixels, or fractions of the frame.")
    points = tuple(zip(numbers[::2], numbers[1::2], strict=True))
    if not _in_fractions(points) and any(0 < each < 1 for each in numbers):
        raise GearshiftError(f"{what} mixes pixels and fractions. Write all as one or the other.")
    (x, y), (far_x, far_y) = points[0], max(points, key=lambda point: math.dist(point, points[0]))
    width = max(abs((far_x - x) * (down - y) - (far_y - y) * (across - x)) for across, down in points)
    if (x, y) == (far_x, far_y) or (kind == "zone" and width < 1e-9):
        raise GearshiftError(f"{what} has no {'length' if kind == 'line' else 'area'}. Check its numbers.")
    return points


def _numbers(given: Any) -> list[float]:
    """In one list, or in pairs."""
    try:
        items = (
            each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in given
        )
        return [math.nan if isinstance(each, str) else float(each) for item in items for each in item]
    except (TypeError, ValueError, OverflowError):
        return []
