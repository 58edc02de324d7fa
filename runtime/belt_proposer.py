"""An inspector behind a detector or motion: one look at each track, where it shows best."""

import math
import time
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from ..core import Box
from ..devices.camera_config import CameraConfig
from .scheduler import Scheduler
from .track_proposer import TrackProposer, is_whole
from .types import Crop, FrameResult, Place, Proposal, Result, Verdict

if TYPE_CHECKING:
    from ..devices.sources import Frame
    from ..devices.vision import Picture, Track


class _Sight(NamedTuple):
    picture: "Picture"  # the whole frame
    box: Box
    off_centre: float


class BeltProposer(TrackProposer):
    """A part is judged once it has passed the middle of the frame, has stopped, or is lost."""

    def __init__(self, camera: str, config: CameraConfig, scheduler: Scheduler) -> None:
        super().__init__(config, scheduler)
        self._camera = camera
        self._sights: dict[Track, _Sight] = {}  # the best so far, also before a track has an id
        self._judged: dict[object, Box] = {}  # by track: where it was then, in the camera's pixels
        self._verdicts: list[Verdict] = []
        self._last: Frame | None = None

    def propose(self, frame: "Frame") -> list[Place]:
        places = {place.track: place._replace(is_still=True) for place in super().propose(frame)}
        self._last = frame
        self._sights = {each: self._sights[each] for each in self._tracker.tracks if each in self._sights}
        for track in self._tracker.tracks if self._searched == frame.clock else ():
            is_at_its_best = not self._shows_better(track, frame) or frame.still
            if track.id and track.id not in self._judged and track in self._sights and is_at_its_best:
                self._judged[track.id] = frame.in_full_size(self._sights[track].box)
                places[track.id] = self._look(track, self._sights.pop(track), frame)
        return [*places.values()]

    def load(self, proposal: Proposal) -> Counter[str | None]:
        crops = self._config.crops_by_model()
        crops[self._config.model] = 1  # parts come one after another
        return crops

    def complete(self, proposal: Proposal, results: list[Result], started: float) -> FrameResult:
        frame = proposal.frame
        is_late = self._scheduler.is_past_the_deadline(time.monotonic() - (frame.captured or started))
        for crop, result in zip(proposal.crops, results, strict=True):
            self._verdicts.append(Verdict(self._camera, crop.place, frame, crop.picture, result, is_late))
        return super().complete(proposal, results, started)

    def take_ended(self) -> list[int]:
        ended = super().take_ended()
        for track in ended:
            if not self._judged.pop(track, None):  # it never showed whole, or the camera went away
                place = Place(track=track, model=self._config.model)
                self._verdicts.append(Verdict(self._camera, place, self._last))
        return ended

    def take_verdicts(self) -> list[Verdict]:
        verdicts = self._verdicts
        self._verdicts = []
        return verdicts

    def _answer(self, crop: Crop) -> Result:
        """The spot moves on with its part."""
        result = super()._answer(crop)
        then = self._judged.get(crop.place.track)
        if not (result.spot and then and crop.place.box and crop.place.is_still):
            return result
        now = crop.frame.in_full_size(crop.place.box)
        x, y, width, height = result.spot
        x += now.x - then.x + (now.width - then.width) * (now.x == 0)  # the frame may cut its box off
        y += now.y - then.y + (now.height - then.height) * (now.y == 0)
        return structs.replace(result, spot=(x, y, width, height))

    def _shows_better(self, track: "Track", frame: "Frame") -> bool:
        box = track.found.box
        if track.is_lost or track.id in self._judged or not (frame.still or is_whole(box, frame)):
            return False
        rows, columns = frame.picture.shape[:2]
        off_centre = math.hypot(box.x + (box.width - columns) / 2, box.y + (box.height - rows) / 2)
        if track in self._sights and self._sights[track].off_centre <= off_centre:
            return False
        self._sights[track] = _Sight(frame.picture, box, off_centre)
        return True

    def _look(self, track: "Track", sight: _Sight, frame: "Frame") -> Place:
        from ..devices.vision import cropped, like_the_photos

        inspector = self._scheduler.inspector(self._config.model)
        assert inspector
        box = like_the_photos(sight.picture, sight.box, inspector)
        found = self._found(track, frame)
        return Place(
            track=track.id,
            box=box,
            model=self._config.model,
            found=found,
            picture=cropped(sight.picture, box),
        )
