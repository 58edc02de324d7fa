"""Proposers say which places of a frame to classify, and `cut` makes crops of them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

from ..core import Box, GearshiftError
from ..devices.camera_config import CameraConfig
from .inference.state import MAX_STATES
from .types import Crop, FrameResult, Place, PlaceKey, Proposal, Result, StateKey, Verdict

if TYPE_CHECKING:
    from ..devices.sources import Frame
    from ..devices.vision import TamperDetector
    from .scheduler import Scheduler


class Proposer(Protocol):
    def propose(self, frame: "Frame") -> Sequence[Place]:
        """The frame is turned already."""
        ...

    def restart(self) -> None:
        """The stream was interrupted, so the next frame does not follow from the last."""

    def load(self, proposal: Proposal) -> Counter[str | None]:
        """The crops that the governor is to plan for, by model."""
        return Counter([crop.place.model for crop in proposal.crops])

    def complete(self, proposal: Proposal, results: list[Result], started: float) -> FrameResult:
        """With a result for each crop. The frame's work `started` at that monotonic time."""
        return proposal.answered(results)

    def take_ended(self) -> Sequence[Hashable]:
        """The tracks of its own that have ended since the last call."""
        return ()

    def take_verdicts(self) -> Sequence[Verdict]:
        """Likewise. Call it after `take_ended`."""
        return ()

    def reconfigure(self, config: CameraConfig, scheduler: "Scheduler") -> None:
        """After a reload that left its camera as it was."""


def cut(
    camera: str,
    frame: "Frame",
    proposer: Proposer,
    rotate: int = 0,
    states: tuple[object, str | None] | None = None,
    tampering: "TamperDetector | None" = None,
) -> Proposal:
    """`states` is the owner and the camera of the crops' adapter state. Without it, they have none."""
    from ..devices.vision import cropped, turned

    if rotate:
        frame = replace(frame, picture=turned(frame.picture, rotate))
    places = proposer.propose(frame)
    if tampering and not frame.is_in_doubt:
        regions = [place.box for place in places if place.region and place.box]
        change = tampering.see(frame.picture, frame.scene_time, regions)
        if tampering.is_in_doubt:
            frame = replace(frame, view_change=change, is_in_doubt=True)
    proposal = Proposal(camera, frame, [], [])
    for place in places:
        key = place.key
        is_nameless_box = place.box and key == (None, None, None)
        state = StateKey(*states, key) if states and not is_nameless_box else None
        picture = cropped(frame.picture, place.box) if place.picture is None else place.picture
        crop = Crop(frame, place, picture, state)
        (proposal.skipped if place.is_still else proposal.crops).append(crop)
    return proposal


class RegionProposer(Proposer):
    """A camera's regions or, where it has none, its whole frame."""

    def __init__(self, config: CameraConfig, is_one_stream: bool = False) -> None:
        """One stream's regions scale with it, if it comes back at another size."""
        self._config = config
        self._is_one_stream = is_one_stream
        self._shape: tuple[int, ...] = ()  # that the places fit
        self._drawn_on: tuple[int, ...] = ()
        self._places: list[Place] = []

    def propose(self, frame: "Frame") -> list[Place]:
        config = self._config
        shape = frame.picture.shape
        if shape != self._shape:
            scales = self._is_one_stream and not frame.still
            drawn_on = (scales and self._drawn_on) or frame.full_shape(config.rotate)
            boxes = config.boxes(frame.source, shape, drawn_on)
            self._places = [
                Place(part, box=boxes.get(part or ""), model=config.model_of(part)) for part in config.parts
            ]
            self._shape = shape
            self._drawn_on = drawn_on
        return self._places


class MotionFilter(Proposer):
    """Marks those of another proposer's places in which nothing moved."""

    def __init__(self, proposer: Proposer) -> None:
        from ..devices.vision import MotionDetector

        self._proposer = proposer
        self._motion = defaultdict[PlaceKey, MotionDetector](MotionDetector)

    def propose(self, frame: "Frame") -> list[Place]:
        from ..devices.vision import cropped

        def marked(place: Place) -> Place:
            is_moving = self._motion[place.key].is_moving(cropped(frame.picture, place.box), frame.clock)
            return place if is_moving else place._replace(is_still=True)

        return list(map(marked, self._proposer.propose(frame)))

    def restart(self) -> None:
        self._motion.clear()


class BoxProposer(Proposer):
    """A caller's boxes, perhaps with a track for each. They often overhang the frame, and are cut to it."""

    def __init__(self, boxes: Any, tracks: Any = None, model: str | None = None) -> None:
        self._boxes = _listed("boxes", boxes)
        self._tracks = None if tracks is None else _track_names(tracks, len(self._boxes))
        self._model = model

    def propose(self, frame: "Frame") -> list[Place]:
        boxes = [_inside(frame.picture.shape, at, numbers) for at, numbers in enumerate(self._boxes)]
        if self._tracks is None:
            return [Place(position=at, box=box, model=self._model) for at, box in enumerate(boxes)]
        tracked = zip(self._tracks, boxes, strict=True)
        return [Place(track=track, box=box, model=self._model) for track, box in tracked]


def _inside(shape: tuple[int, ...], at: int, numbers: Any) -> Box:
    given = Box.of(numbers)
    if not given:
        raise GearshiftError(
            f"Box {at} is {numbers!r}. Each box is (x, y, width, height), with a size above zero."
        )
    box = given.in_pixels(shape, shape)
    if not (box.width and box.height):
        raise GearshiftError(
            f"Box {at}, {numbers!r}, lies outside the frame, which is {shape[1]}x{shape[0]}."
        )
    return box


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
