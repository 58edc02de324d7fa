"""A caller's boxes as crops, and which of their tracks were seen lately, so that the others' state can go."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.box import Box
from ..core.errors import GearshiftError
from .chaining.state import MAX_STATES
from .crop import Crop, StateKey

if TYPE_CHECKING:
    from ..devices.sources import Frame

FORGOTTEN_AFTER_S = 60


class Track(NamedTuple):
    name: Hashable
    is_place: bool = False  # in the list of boxes, where the caller has no tracks


def box_crops(frame: "Frame", camera: str | None, boxes: Any, tracks: Any) -> list[Crop]:
    """A detector's boxes often overhang the frame, so each is cut to it."""
    from ..devices.pixels import cropped

    boxes, shape, crops = _listed("boxes", boxes), frame.picture.shape, []
    names = [None] * len(boxes) if tracks is None else _track_names(tracks, len(boxes))
    for at, (numbers, name) in enumerate(zip(boxes, names, strict=True)):
        if not (given := Box.of(numbers)):
            raise GearshiftError(
                f"Box {at} is {numbers!r}. Each box is (x, y, width, height), with a size above zero."
            )
        if not ((box := given.in_pixels(shape, shape)).width and box.height):
            raise GearshiftError(
                f"Box {at}, {numbers!r}, lies outside the frame, which is {shape[1]}x{shape[0]}."
            )
        track = Track(at, is_place=True) if tracks is None else Track(name)
        state = None if camera is None or track.name is None else StateKey(None, camera, track)
        crops.append(Crop(camera, frame, cropped(frame.picture, box), state, box=box, track=name))
    return crops


def _track_names(tracks: Any, boxes: int) -> list[Hashable]:
    names = _listed("tracks", tracks)
    if len(names) != boxes:
        raise GearshiftError(f"There are {boxes} boxes and {len(names)} tracks. Give one track for each box.")
    known = [name for name in names if name is not None]
    try:
        if len(set(known)) < len(known):
            raise GearshiftError("Two boxes have the same track. Give each its own, or None for one without.")
    except TypeError as error:
        raise GearshiftError(f"A track is a number, a name or a tuple: {error}.") from error
    return names


def _listed(what: str, items: Any) -> list[Any]:
    """Arrays and tensors become plain numbers: a tensor's own hash would make every track a new one."""
    try:
        listed = [
            each.tolist() if hasattr(each, "tolist") else each for each in islice(items, MAX_STATES + 1)
        ]
    except TypeError as error:
        raise GearshiftError(f"`{what}` is a list, with one item for each box, not {items!r}.") from error
    if len(listed) > MAX_STATES:
        raise GearshiftError(f"A call takes at most {MAX_STATES:,} boxes. Drop the least sure ones.")
    return listed


class Tracks:
    def __init__(self) -> None:
        # Each camera has its own clock. Both tables run from the longest unseen to the latest.
        self._seen: dict[str | None, dict[StateKey, float]] = defaultdict(dict)
        self._order: dict[StateKey, None] = {}

    def see(self, camera: str | None, keys: Sequence[StateKey], time: float) -> list[StateKey]:
        """Returns the camera's tracks that had not been seen for too long."""
        stale = []
        for key, last in self._seen.get(camera, {}).items():
            if abs(time - last) <= FORGOTTEN_AFTER_S:  # a video may start again
                break
            stale.append(key)
        self.drop([*stale, *keys])
        for key in keys:
            self._seen[camera][key], self._order[key] = time, None
        return stale

    def longest_unseen(self) -> Iterator[StateKey]:
        return iter(self._order)

    def drop(self, keys: Sequence[StateKey]) -> None:
        for key in keys:
            self._order.pop(key, None)
            self._seen[key.camera].pop(key, None)
        for camera in {key.camera for key in keys}:
            if not self._seen[camera]:
                del self._seen[camera]
