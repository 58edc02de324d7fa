"""Where other programs' crops wait, to run together between the cameras' frames.

They get all the time that the cameras leave, and up to half of the rest. Only cameras that are keeping a
frame rate hold a flood to less than that.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ..devices.camera_config import CameraConfig
from ..runtime.gearbox import Load
from ..runtime.pipeline import Gap
from ..runtime.scheduler import Scheduler
from ..runtime.types import Crop, FrameResult, Proposal, Result, TrackEnd
from .state import Record

READY_CROPS, READY_PIXELS = 64, 32_000_000  # decoded ahead
TURN_MS = 50  # beside live cameras
LONGEST_TURN_S = 0.5  # after the cameras have taken as long
FLOOD_SHARE, FLOOD_AFTER_S = 0.05, 1.5  # of the time of cameras that keep a rate; what a burst may take first
BURST_S = 1.0  # the governor plans for a burst this long after it, or each request would shift gears


class Served(NamedTuple):
    """What requests may ask for."""

    models: Mapping[str, str | None]  # the scheduler's name for each name that a request may use
    config: CameraConfig  # with the model for a request that names none


class Interrupted(Exception):
    """By a stop or a reload."""


@dataclass
class _Job:
    proposal: Proposal
    done: Future[FrameResult]
    decoding_s: float = 0
    results: list[Result] = field(default_factory=list)

    @property
    def left(self) -> list[Crop]:
        return self.proposal.crops[len(self.results) :]

    def finish(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # its sender has given up
            if error:
                self.done.set_exception(error)
            else:
                self.done.set_result(self.proposal.answered(self.results))


class RequestQueue:
    """The service's loop calls `take_turn`. The rest is for any thread."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.served: Served | None = None  # while the service runs
        self._wake = wake
        self._lock = threading.RLock()  # entered directly, as a signal could leave it held inside Condition
        self._changed = threading.Condition(self._lock)
        self._jobs: list[_Job] = []
        self._records: deque[Record] = deque()
        self._burst = Counter[str | None]()
        self._burst_ends = 0.0
        self._crop_ms, self._ended, self._took_s = float(TURN_MS), 0.0, 0.0  # in the last turn
        self._credit_s = FLOOD_AFTER_S
        self._credited = time.monotonic()

    def wait_for_room(self) -> None:
        """Before decoding, so that what waits is small and nothing is decoded faster than it can run."""
        with self._lock:
            self._changed.wait_for(self._has_room)

    def put(self, proposal: Proposal, done: Future[FrameResult], decoding_s: float = 0) -> None:
        """The frame's decoding counts towards its share of the time."""
        job = _Job(proposal, done, decoding_s)
        with self._lock:
            if not self.served:
                return job.finish(Interrupted())
            self._jobs.append(job)
        self._wake()

    def post(self, record: Record) -> None:
        """For the site's state, and so for its sinks."""
        if self.served:
            self._records.append(record)
            self._wake()

    def take_turn(self, scheduler: Scheduler, gap: Gap) -> list[Record]:
        now = time.monotonic()
        jobs = self._waiting(scheduler)
        if jobs and self._is_their_turn(scheduler, gap, now):
            self._run_for(self._turn_s(gap, now), scheduler, jobs)
            self._credit_s -= 0 if gap.is_free else self._took_s
        elif self._burst and not jobs and now > self._burst_ends:
            self._burst = Counter()
            scheduler.leave(self)
        records = [self._records.popleft() for _ in range(len(self._records))]
        if ended := {record for record in records if isinstance(record, TrackEnd)}:
            scheduler.forget(lambda key: (key.camera, key.place.track) in ended)
        return records

    def close(self) -> None:
        """Until it is `served` again."""
        with self._lock:
            self.served = None
            self._records.clear()
            jobs = self._jobs
            self._jobs = []
            self._changed.notify_all()
        for job in jobs:
            job.finish(Interrupted())

    def _has_room(self) -> bool:
        pixels = sum(job.proposal.frame.picture.size // 3 for job in self._jobs)
        return sum(len(job.left) for job in self._jobs) < READY_CROPS and pixels < READY_PIXELS

    def _waiting(self, scheduler: Scheduler) -> list[_Job]:
        with self._lock:
            for job in self._jobs:
                if any(crop.place.model not in scheduler.models for crop in job.left):
                    job.finish(Interrupted())
            self._jobs = [job for job in self._jobs if not job.done.done()]
            self._changed.notify_all()
            return list(self._jobs)

    def _is_their_turn(self, scheduler: Scheduler, gap: Gap, now: float) -> bool:
        gearbox = scheduler.gearbox
        is_rationed = gearbox.budget.fps and not gearbox.overload.pace.overloaded
        earned_s = FLOOD_SHARE * (now - self._credited) if is_rationed else math.inf
        self._credit_s = min(self._credit_s + earned_s, FLOOD_AFTER_S)
        self._credited = now
        # A limit on heat or power that slows the cameras slows these as much.
        has_cooled = now >= self._ended + self._took_s * (1 / gearbox.rate - 1)
        return has_cooled and (gap.is_free or self._credit_s > 0)

    def _turn_s(self, gap: Gap, now: float) -> float:
        if gap.ms == math.inf:
            return math.inf
        waited_s = 0 if gap.is_free else now - max(self._ended, gap.since)
        return max(min(gap.ms, TURN_MS) / 1000, min(waited_s, LONGEST_TURN_S))

    def _run_for(self, seconds: float, scheduler: Scheduler, jobs: list[_Job]) -> None:
        """With no camera to wait, a turn is one full batch."""
        started = time.monotonic()
        self._took_s = 0
        left_ms = 1000 * seconds
        while jobs:
            self._run(scheduler, jobs, int(min(max(left_ms / self._crop_ms, 1), scheduler.capacity())))
            left_ms = 1000 * (seconds - (self._ended - started))
            jobs = self._waiting(scheduler)
            if not self._crop_ms <= left_ms < math.inf:
                break
        if jobs:
            self._wake()

    def _run(self, scheduler: Scheduler, jobs: list[_Job], room: int) -> None:
        started = time.monotonic()
        parts = []
        for job in jobs:
            crops = job.left[: max(room, scheduler.adapter.frames)]
            parts.append((job, crops))
            room -= len(crops)
            if room <= 0:
                break
        groups = [crops for _, crops in parts]  # so that LAME lets only one sender's sway each other
        results = iter(scheduler.answer(groups, self._load(scheduler, jobs, started), started, self))
        self._ended = time.monotonic()
        self._took_s += self._ended - started
        self._crop_ms = max(1000 * (self._ended - started) / sum(map(len, groups)), 1e-3)
        for job, crops in parts:
            job.results += [next(results) for _ in crops]
            if not job.left:
                self._took_s += job.decoding_s
                job.finish()

    def _load(self, scheduler: Scheduler, jobs: list[_Job], now: float) -> Load:
        waiting = Counter(crop.place.model for job in jobs for crop in job.left)
        if waiting.total() >= self._burst.total() or now > self._burst_ends:
            self._burst = waiting
            self._burst_ends = now + BURST_S
        known = {model: count for model, count in self._burst.items() if model in scheduler.models}
        return Load({}, scheduler.adapter.frames, waiting=known)
