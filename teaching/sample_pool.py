"""Crops that may be worth a label, in bounded memory however long the cameras are watched."""

import heapq
import math
import random
import threading
from collections.abc import Collection
from itertools import count
from typing import NamedTuple

from ..calibration.dedupe import LEVELS, Signature, difference, signature_of, small_changes
from ..devices.vision import Picture
from ..devices.vision.examples import as_kept, encoded
from ..runtime.track_proposer import is_whole
from ..runtime.types import Crop, Result

CameraRegion = tuple[str, str | None]

SAMPLED = 800  # crops in a fair sample
TRACKS = 1024
FIRST_WAIT_S = 0.3
CUT_OFF_S = 3.0
HARDEST = 200  # of the most doubtful crops, and as many with the highest OOD scores


class Candidate(NamedTuple):
    jpeg: bytes
    signature: Signature
    time: float
    camera: str
    source: str
    frame: int
    region: str | None
    is_unknown: bool


class SamplePool:
    """One thread may offer while another takes."""

    def __init__(self, memory: float = math.inf) -> None:
        """The sample is of about the last `memory` crops that showed something new."""
        self._memory = memory
        self._offered = count()
        self._draw = random.Random(0)
        self._lock = threading.Lock()
        self._last: dict[CameraRegion, tuple[Signature, Picture]] = {}
        self._tracks: dict[object, tuple[float, float]] = {}  # when each is due, and its next wait
        self._sample: list[Candidate] = []
        self._hardest: dict[bool, list[tuple[float, int, Candidate]]] = {False: [], True: []}

    def offer(self, camera: str, crop: Crop, result: Result, time: float) -> None:
        if result.track is not None and not self._is_due(camera, crop):
            return
        picture = as_kept(crop.picture)
        place = camera, result.region
        signature = signature_of(picture)
        last = self._last.get(place)
        if last and difference(last[0], signature) <= LEVELS and not small_changes(last[1], picture).any():
            return
        self._last[place] = (signature, picture.copy())
        number = next(self._offered)
        free = len(self._sample)
        slot = free if free < SAMPLED else self._draw.randrange(int(min(number + 1, self._memory)))
        hardness = (result.ood_score if result.ood else 1 - (result.raw_score or 1)) or 0
        with self._lock:
            hardest = self._hardest[bool(result.ood)]
            is_hard = len(hardest) < HARDEST or hardness > hardest[0][0]
            if slot < SAMPLED or is_hard:
                origin = camera, result.source, result.frame, result.region
                candidate = Candidate(encoded(picture), signature, time, *origin, bool(result.ood))
                if slot < SAMPLED:
                    self._sample[slot : slot + 1] = [candidate]
                if is_hard:
                    push = heapq.heappush if len(hardest) < HARDEST else heapq.heapreplace
                    push(hardest, (hardness, number, candidate))

    def _is_due(self, camera: str, crop: Crop) -> bool:
        """Each look at a track waits twice as long as the last, so that one which lingers fills no pool.

        One that the frame cuts off is skipped, unless it stays so.
        """
        key, clock = (camera, crop.place.track), crop.frame.clock
        due, wait_s = self._tracks.pop(key, (clock, FIRST_WAIT_S))
        is_cut_off = crop.place.found and crop.place.box and not is_whole(crop.place.box, crop.frame)
        is_due = clock >= due + CUT_OFF_S * bool(is_cut_off and not crop.frame.still)
        self._tracks[key] = (clock + wait_s, 2 * wait_s) if is_due else (due, wait_s)
        if len(self._tracks) > TRACKS:
            del self._tracks[next(iter(self._tracks))]
        return is_due

    def forget(self, places: Collection[CameraRegion]) -> None:
        """Drop the crops of regions that were moved or removed."""
        with self._lock:
            self._last = {place: last for place, last in self._last.items() if place not in places}
            self._sample = [each for each in self._sample if (each.camera, each.region) not in places]
            for hardest in self._hardest.values():
                hardest[:] = sorted(
                    each for each in hardest if (each[2].camera, each[2].region) not in places
                )

    def take(self) -> tuple[list[Candidate], list[Candidate]]:
        """The sample and the hard crops. Those are then dropped, as the next model finds others hard."""
        with self._lock:
            hard = [candidate for hardest in self._hardest.values() for *_, candidate in hardest]
            self._hardest = {False: [], True: []}
            return list(self._sample), hard
