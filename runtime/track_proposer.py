"""A camera's objects as places: found by a detector or by motion, and followed from frame to frame."""

import math
import time
from collections import Counter, defaultdict, deque
from typing import TYPE_CHECKING

from msgspec import structs

from ..core import Box, GearshiftError
from ..devices.camera_config import CameraConfig
from ..devices.shapes import Shapes
from ..devices.tracking import MOTION
from .proposers import Proposer
from .scheduler import Scheduler
from .track_labels import TrackLabel
from .types import Crop, Found, FrameResult, Place, Proposal, Result

if TYPE_CHECKING:
    from ..devices.sources import Frame
    from ..devices.vision import Track

SEARCH_FPS = 2  # in a still scene, for a track that is lost
BUSIEST_S = 1.0  # the governor plans for the most crops of this time, or every look would shift gears


class TrackProposer(Proposer):
    def __init__(self, config: CameraConfig, scheduler: Scheduler) -> None:
        from ..devices.vision import MotionDetector, MovingObjects, Tracker

        self.reconfigure(config, scheduler)
        tracking = self._tracking
        self._background = MovingObjects() if tracking.detector == MOTION else None
        self._tracker = Tracker(tracking.score, must_travel=bool(self._background))
        self._motion = MotionDetector()
        self._labels = defaultdict[object, TrackLabel](TrackLabel)  # by track
        self._ended: list[int] = []
        self._size: tuple[int, ...] = ()
        self._drawn_on: tuple[int, ...] = ()
        self._gear = MOTION
        self._searched = -math.inf
        self._unreported_ms = 0.0
        self._looks = deque[tuple[float, int]]()  # each frame's clock and crops

    def reconfigure(self, config: CameraConfig, scheduler: Scheduler) -> None:
        """For the same detector. Its tracks go on."""
        assert config.tracking
        self._config = config
        self._tracking = config.tracking
        self._scheduler = scheduler
        self._shapes: Shapes | None = None
        detector = scheduler.models.get(config.tracking.detector)
        self._names = detector.bundle.manifest.labels if detector else [MOTION]
        wanted = config.tracking.labels or self._names
        self._classes = [index for index, name in enumerate(self._names) if name in wanted]

    def propose(self, frame: "Frame") -> list[Place]:
        """Tracks that need no look are marked as still."""
        self._fit_to(frame)
        if frame.still:  # nothing says which object of one photo is which of the next
            self.restart()
        is_moving = frame.still or self._motion.is_moving(frame.picture, frame.clock)
        if not is_moving:
            self._tracker.hold(frame.clock)
        if self._is_due(frame, is_moving):
            self._search(frame)
        places = [
            place for track in self._tracker.in_sight() if (place := self._place(track, frame, is_moving))
        ]
        self._looks.append((frame.clock, sum(not place.is_still for place in places)))
        while abs(frame.clock - self._looks[0][0]) > BUSIEST_S:
            self._looks.popleft()
        return places

    def load(self, proposal: Proposal) -> Counter[str | None]:
        crops = self._config.crops_by_model()
        if self._tracking.classifies:
            crops[self._config.model] = max(1, *(looks for _, looks in self._looks))
        return crops

    def complete(self, proposal: Proposal, results: list[Result], started: float) -> FrameResult:
        """Every track in sight gets a result, whether or not it was looked at."""
        frame = proposal.frame
        for crop, result in zip(proposal.crops, results, strict=True):
            if box := crop.place.box:
                self._labels[result.track].add(result, box, frame.still or is_whole(box, frame))
        latencies = {result.track: result.latency_ms for result in results}
        now = time.monotonic()
        late = self._scheduler.judge_tracked(frame, self._tracking.detector, started, now)
        crops = sorted([*proposal.crops, *proposal.skipped], key=lambda crop: crop.place.track)  # pyright: ignore
        detector_ms = self._unreported_ms
        self._unreported_ms = 0
        own = [
            structs.replace(
                self._answer(crop),
                frame=frame.number,
                time=frame.time,
                box=crop.place.box and frame.in_full_size(crop.place.box),
                latency_ms=round(latencies.get(crop.place.track, 0) + detector_ms / len(crops), 3),
                age_ms=frame.captured and round(1000 * (now - frame.captured), 3),
                late=late,
                view_change=frame.view_change,
            )
            for crop in crops
        ]
        return FrameResult(proposal.camera, frame, crops, own, [], self._shapes, self._gear, detector_ms)

    def take_ended(self) -> list[int]:
        ended = self._ended
        self._ended = []
        for track in ended:
            self._labels.pop(track, None)
        return ended

    def restart(self) -> None:
        self._ended += self._tracker.restart()
        self._searched = -math.inf

    def _fit_to(self, frame: "Frame") -> None:
        """Lines and zones scale with a stream that comes back at another size."""
        tracking = self._tracking
        if frame.still and (tracking.shapes.lines or self._background):
            raise GearshiftError(
                f"Lines and --detect motion need a video or a camera, and {frame.source} is a photo."
            )
        if frame.picture.shape != self._size:
            self.restart()
            self._shapes = None
        if self._shapes is None:
            full = frame.full_shape(self._config.rotate)
            drawn_on = (not frame.still and self._drawn_on) or full
            self._shapes = tracking.shapes.in_pixels(frame.source, full, drawn_on)
            self._drawn_on = drawn_on
            self._size = frame.picture.shape

    def _is_due(self, frame: "Frame", is_moving: bool) -> bool:
        if not is_moving and self._tracker.is_settled:
            return False
        rates = [self._tracking.fps or math.inf, math.inf if is_moving else SEARCH_FPS]
        rates += [] if self._background else [self._scheduler.gearbox.most_fps(self._tracking.detector)]
        return abs(frame.clock - self._searched) >= 1 / min(rates) - 0.499 / frame.fps

    def _search(self, frame: "Frame") -> None:
        from ..devices.vision import distinct

        start = time.monotonic()
        if self._background:
            tracked = [track.box_at(frame.clock) for track in self._tracker.tracks if track.id]
            detections = self._background.find(frame.picture, frame.clock, tracked)
        else:
            detections, self._gear = self._scheduler.find(
                self._tracking.detector, frame.picture, self._classes
            )
        self._unreported_ms += 1000 * (time.monotonic() - start)
        if not frame.still or any(self._tracking.shapes):  # a photo's boxes stay the detector's own
            detections = distinct(detections)
        self._ended += self._tracker.update(detections, frame.picture, frame.clock)
        self._searched = frame.clock

    def _place(self, track: "Track", frame: "Frame", is_moving: bool) -> Place | None:
        box = track.box_at(frame.clock).in_pixels(frame.picture.shape, frame.picture.shape)
        if not (box.width and box.height):  # it is expected to have left
            return None
        found = self._found(track, frame)
        is_fresh = is_moving and self._searched == frame.clock
        label = self._labels[track.id] if self._tracking.classifies else None
        is_looked_at = label and (is_fresh or not label.answer) and label.wants_a_look(box, frame.clock)
        return Place(
            track=track.id, box=box, model=self._config.model, is_still=not is_looked_at, found=found
        )

    def _found(self, track: "Track", frame: "Frame") -> Found:
        last, first = map(frame.in_full_size, (track.found.box, track.first))
        return Found(self._names[track.class_id], track.class_id, track.found.score, last, first, self._gear)

    def _answer(self, crop: Crop) -> Result:
        frame, place, _, _ = crop
        assert place.found
        label, index, score, _, _, gear = place.found
        if self._tracking.classifies and (answer := self._labels[place.track].answer):
            return structs.replace(answer, object=label)
        return Result(
            source=frame.source,
            frame=frame.number,
            time=frame.time,
            label=label,
            index=index,
            score=score,
            raw_label=label,
            raw_index=index,
            gear=gear,
            latency_ms=0,
            top=[(label, score)],
            track=place.track,
            model=self._tracking.detector,
        )


def is_whole(box: Box, frame: "Frame") -> bool:
    rows, columns = frame.picture.shape[:2]
    return min(box.x, box.y, columns - box.x - box.width, rows - box.y - box.height) > 0
