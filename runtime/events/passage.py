"""Where one track has been: which lines it has crossed, and which zones it is in.

A box is judged by the middle of its lower edge. That point shakes, so it must get clear of a line or a zone's
edge by a share of the box. Someone who stands on a line then crosses it once at most.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from ...core import Box
from ...devices.shapes import Point, Points, Shapes
from .event import Sighting

CLEAR_ACROSS, CLEAR_DOWN = 0.25, 0.1  # of a box's width, and of its height

Direction = Literal["in", "out"]


@dataclass
class _Side:
    is_inner: bool | None = None  # the side that it was last clear on
    went_through: bool = False  # between the line's ends, when it last changed sides


@dataclass
class _Visit:
    first: Sighting
    inside: float  # the clock when it last was
    is_stay: bool = False


class Passage:
    def __init__(self) -> None:
        self._sides: dict[tuple[str, Points], _Side] = {}  # a line that is moved begins anew
        self._visits: dict[str, _Visit] = {}
        self._point: Point | None = None

    @property
    def stays(self) -> Mapping[str, Sighting]:
        """The zones that it stays in, each with where it came in."""
        return {zone: visit.first for zone, visit in self._visits.items() if visit.is_stay}

    def is_inside(self, zone: str, clock: float) -> bool:
        return zone in self._visits and self._visits[zone].inside == clock

    def crossings(self, box: Box, rows: int, shapes: Shapes) -> Iterator[tuple[str, Direction]]:
        """On the way from its last box to this one, in a frame of so many `rows`."""
        point = _foot(box)
        before = self._point or point
        self._point = point
        # A box that the frame cuts off cannot get any further down.
        reach = CLEAR_ACROSS * box.width, CLEAR_DOWN * box.height * (box.y + box.height < rows - 1)
        for name, line in shapes.lines.items():
            side = self._sides.setdefault((name, line), _Side())
            (x, y), (far_x, far_y) = line
            offset = _offset(line, point)
            if (offset > 0) != (_offset(line, before) > 0):
                side.went_through = _offset((before, point), line[0]) * _offset((before, point), line[1]) <= 0
            if abs(offset) > math.hypot(reach[0] * (far_y - y), reach[1] * (far_x - x)):
                if side.is_inner == (offset < 0) and side.went_through:
                    yield name, "in" if offset > 0 else "out"
                side.is_inner = offset > 0

    def visit(self, box: Box, sighting: Sighting, shapes: Shapes, debounce_s: float) -> None:
        """A stay starts, and ends, once that has lasted `debounce_s`."""
        x, y = _foot(box)
        across, down = CLEAR_ACROSS * box.width, CLEAR_DOWN * box.height
        nearby = (x - across, y), (x + across, y), (x, y - down), (x, y + down)
        visits = {}
        for zone, corners in shapes.zones.items():
            visit = self._visits.get(zone)
            is_staying = bool(visit and visit.is_stay)
            if _encloses(corners, (x, y)) or (
                is_staying and any(_encloses(corners, each) for each in nearby)
            ):
                visit = visit or _Visit(sighting, sighting.clock)
                visit.inside = sighting.clock
                visit.is_stay |= sighting.clock - visit.first.clock >= debounce_s
            if visit and sighting.clock - visit.inside <= debounce_s * is_staying:
                visits[zone] = visit
        self._visits = visits


def _foot(box: Box) -> Point:
    """Half a pixel up, so that it lies inside the frame."""
    return box.x + box.width / 2, box.y + box.height - 0.5


def _offset(line: Points, point: Point) -> float:
    """The distance times the line's length. It is above zero below a line that runs from left to right."""
    (x, y), (far_x, far_y) = line
    return (far_x - x) * (point[1] - y) - (far_y - y) * (point[0] - x)


def _encloses(corners: Points, point: Point) -> bool:
    """A ray to the right crosses the outline an odd number of times."""
    edges = pairwise((*corners, corners[0]))
    level = (edge for edge in edges if (edge[0][1] > point[1]) != (edge[1][1] > point[1]))
    return sum((_offset(edge, point) > 0) == (edge[1][1] > edge[0][1]) for edge in level) % 2 == 1
