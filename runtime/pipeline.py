"""The loop from cameras to results: take the frames that are due, cut them, and have their crops answered."""

import math
import statistics
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from ..core import GearshiftError
from ..devices.camera_config import CameraConfig, Demand
from ..devices.sources import Frame, Offline, Reader, Status, Stream
from ..devices.view_store import ViewStore
from ..devices.vision import FreezeDetector, TamperDetector
from .belt_proposer import BeltProposer
from .camera_status import log_change, status_of
from .gearbox import Load
from .inference.adapters import Adapter
from .inference.state import MAX_STATES
from .proposers import MotionFilter, Proposer, RegionProposer, cut
from .scheduler import Scheduler
from .station_proposer import StationProposer
from .track_proposer import TrackProposer
from .triggers import Triggers
from .types import CameraStatus, Crop, FrameResult, PlaceKey, Proposal, TrackEnd, Verdict

BATCH_WAIT_S = 1.0  # a live batch goes unfilled after this long
UPKEEP_STEPS = 9  # that the time around the answers is judged from

Window = list[Proposal]  # one camera's frames that run together: one, unless `--batch` makes them wait
Outdated = set[tuple[str, PlaceKey]]  # cameras' regions and tracks that have gone or changed


class Gap(NamedTuple):
    """Room for other work, between two steps."""

    ms: float  # that it may take without costing a camera a frame
    is_free: bool  # no live frame is waiting
    since: float  # when the cameras' step began


@dataclass
class _Input:
    """A stream, and what the pipeline must remember between its frames."""

    stream: Stream
    proposer: Proposer
    tampering: TamperDetector | None
    crops: Counter[str | None]  # by model, in its last frame
    inspects: bool
    freezing: FreezeDetector = field(default_factory=FreezeDetector)
    waiting: Window = field(default_factory=list)
    status: CameraStatus | None = None  # while it is still connecting
    interval_ms: float | None = None  # between its frames: 0 for a file, and None while it gives none
    shape: tuple[int, ...] = ()  # of a live camera's frames, before turning
    has_been_cut: bool = False
    misfit: str | None = None  # why its last frame could not be cut


def proposer_for(stream: Stream, scheduler: Scheduler, triggers: Triggers) -> Proposer:
    config = stream.config
    inspects = _inspects(config, scheduler)
    if config.tracking:
        return BeltProposer(stream.name, config, scheduler) if inspects else TrackProposer(config, scheduler)
    regions = RegionProposer(config, is_one_stream=True)
    proposer = MotionFilter(regions) if config.motion else regions
    return StationProposer(proposer, stream.name, config, scheduler, triggers) if inspects else proposer


def _inspects(config: CameraConfig, scheduler: Scheduler) -> bool:
    return any(map(scheduler.inspector, config.crops_by_model()))


def greatest_load(streams: Sequence[Stream], adapter: Adapter) -> Load:
    """Cameras run together, and files in turn."""
    crops = sum((stream.config.crops_by_model() for stream in streams if stream.live), Counter())
    if adapter.has_state and crops.total() > MAX_STATES:
        raise GearshiftError(
            f"The cameras have {crops.total():,} regions in all, and one process follows at most "
            f"{MAX_STATES:,}. Share them out between processes, or use --adapt off."
        )
    for stream in streams:
        crops |= stream.config.crops_by_model()
    return Load(crops)


class Pipeline:
    def __init__(
        self,
        scheduler: Scheduler,
        streams: Sequence[Stream],
        views: ViewStore | None = None,
        interlude: Callable[[], None] | None = None,
        is_patient: bool = False,
        triggers: Triggers | None = None,
    ) -> None:
        """`interlude` is called now and then during a long step, between its batches.

        Unless it `is_patient`, a misplaced region of its only camera is an error.
        """
        greatest_load(streams, scheduler.adapter)
        self._is_strict = len(streams) == 1 and not is_patient
        self.reader = Reader(streams)
        self._scheduler = scheduler
        self._views = views or ViewStore()
        self._interlude = interlude
        self._triggers = triggers or Triggers()
        self._inputs = {stream.name: self._input_of(stream, scheduler) for stream in streams}
        self._upkeep_ms: deque[float] = deque([0], UPKEEP_STEPS)  # for each crop
        self._started = 0.0  # the last step

    def steps(self) -> Iterator[list[FrameResult | Verdict | TrackEnd | CameraStatus]]:
        """Each step takes frames that are due until they fill a batch.

        A camera is online before its first result, and gone only after its last.
        """
        self._ask_for_frames()
        for arrivals in self.reader.rounds():
            self._started = time.monotonic()
            windows: list[Window] = []
            statuses: list[CameraStatus] = []
            ready: list[_Input] = []
            crops = 0
            for name, item in arrivals:
                source = self._inputs[name]
                status = self._on_frame(source, item) if isinstance(item, Frame) else _on_status(source, item)
                statuses += _set_status(source, status)
                if self._is_ready(source):
                    crops += sum(len(proposal.crops) for proposal in source.waiting)
                    crops += bool(source.stream.config.tracking)
                    windows.append(_take_waiting(source))
                if not source.waiting:
                    ready.append(source)
                if crops >= self._scheduler.capacity():
                    break
            upkeep_s = time.monotonic() - self._started
            results = self._answer(windows)
            upkeep_s -= sum(each.detector_ms for each in results if self._scheduler.models) / 1000
            ends = [
                TrackEnd(each.stream.name, track) for each in ready for track in each.proposer.take_ended()
            ]
            if ends:
                self._scheduler.forget(lambda key, ends=ends: (key.camera, key.place.track) in ends)
            for name in (each.camera for each in statuses if each.status == "ended"):
                self._scheduler.forget(lambda key, name=name: key.owner is self and key.camera == name)
            answered = time.monotonic()
            online = [each for each in statuses if each.status == "online"]
            verdicts = [verdict for each in ready for verdict in each.proposer.take_verdicts()]
            yield [*online, *results, *verdicts, *ends, *(each for each in statuses if each not in online)]
            # To keep a frame rate, there must be time for what is done with the results too.
            if self._scheduler.gearbox.budget.fps and self._interval_ms():
                upkeep_s += time.monotonic() - answered
            if crops:
                self._upkeep_ms.append(1000 * upkeep_s / crops)
            self._ask_for_frames()

    def misfit(self) -> str | None:
        """Why some camera's regions do not fit its frames."""
        return next(filter(None, (source.misfit for source in self._inputs.values())), None)

    def has_cut_all(self) -> bool:
        """A frame of every camera."""
        return all(source.has_been_cut for source in self._inputs.values())

    def check(self, streams: Sequence[Stream], unchanged_too: bool = False) -> None:
        """Whether `switch` could take these."""
        running = [source.stream for source in self._inputs.values()]
        if [s.name for s in streams if not s.live] != [s.name for s in running if not s.live]:
            raise GearshiftError("A reload cannot add or remove files. Start a new run for them.")
        for stream in streams:
            old = self._inputs.get(stream.name)
            is_seen = old and old.shape and old.stream.origin == stream.origin
            if old and is_seen and (unchanged_too or old.stream != stream):
                upright = old.shape[1::-1] if stream.config.rotate % 180 else old.shape
                stream.config.boxes(stream.name, upright, upright)
                if stream.config.tracking:
                    stream.config.tracking.shapes.in_pixels(stream.name, upright, upright)

    def switch(
        self, scheduler: Scheduler, streams: Sequence[Stream]
    ) -> tuple[list[FrameResult | Verdict], Outdated]:
        """Between steps. What did not change keeps its connection and its state."""
        self._started = time.monotonic()
        results: list[FrameResult | Verdict] = [*self._answer([*map(_take_waiting, self._inputs.values())])]
        wanted = {stream.name: stream for stream in streams}
        outdated = {
            (name, PlaceKey(part))
            for name, source in self._inputs.items()
            for part in source.stream.config.parts
            if _meaning(source.stream, part) != _meaning(wanted.get(name), part)
        }
        for name, source in self._inputs.items():
            if not self._keeps_its_tracks(source.stream, wanted.get(name), scheduler):
                source.proposer.restart()
            outdated |= {(name, PlaceKey(track=track)) for track in source.proposer.take_ended()}
            results += source.proposer.take_verdicts()
        self._scheduler.forget(lambda key: key.owner is self and (key.camera, key.place) in outdated)
        self._inputs = {stream.name: self._carried_over(stream, scheduler) for stream in streams}
        self._scheduler = scheduler
        self._views.keep_only(streams)
        self.reader.change(streams)
        self._is_strict = False
        return results, outdated

    def gap(self) -> Gap:
        budget = self._scheduler.gearbox.budget
        interval_ms = self._interval_ms() or math.inf
        if budget.fps:
            interval_ms = max(interval_ms, 1000 / budget.fps)
        elif budget.deadline_ms and interval_ms < math.inf:
            interval_ms = min(interval_ms, budget.deadline_ms)
        return Gap(interval_ms / 2, not self.reader.has_frames_waiting(), self._started)

    def statuses(self) -> list[CameraStatus]:
        return [source.status or CameraStatus.connecting(name) for name, source in self._inputs.items()]

    def close(self) -> None:
        self.reader.close()
        self._scheduler.leave(self)

    def _input_of(self, stream: Stream, scheduler: Scheduler) -> _Input:
        config = stream.config
        proposer = proposer_for(stream, scheduler, self._triggers)
        inspects = _inspects(config, scheduler)
        is_all_parts = inspects and not config.regions  # which would pass for a new view
        tampering = None if is_all_parts else self._views.detector(stream)
        return _Input(stream, proposer, tampering, config.crops_by_model(), inspects)

    def _keeps_its_tracks(self, old: Stream, new: Stream | None, scheduler: Scheduler) -> bool:
        """Lines and zones may change under them. For any other camera: whether it is the same."""
        if not new:
            return False
        same_models = all(
            self._scheduler.models[name].bundle.version == scheduler.models[name].bundle.version
            for name in old.config.crops_by_model().keys()
            & scheduler.models.keys()
            & self._scheduler.models.keys()
        )
        if not (old.config.tracking and new.config.tracking):
            inspects = any(_inspects(old.config, each) for each in (self._scheduler, scheduler))
            return old == new and (same_models or not inspects)
        tracking = replace(new.config.tracking, shapes=old.config.tracking.shapes)
        return same_models and old == new._replace(config=replace(new.config, tracking=tracking))

    def _carried_over(self, stream: Stream, scheduler: Scheduler) -> _Input:
        old = self._inputs.get(stream.name)
        if old and self._keeps_its_tracks(old.stream, stream, scheduler):
            old.proposer.reconfigure(stream.config, scheduler)
            return replace(old, stream=stream)
        new = self._input_of(stream, scheduler)
        if not old or (stream.live and stream.origin != old.stream.origin):
            return new
        return replace(new, status=old.status, interval_ms=old.interval_ms, shape=old.shape)

    def _ask_for_frames(self) -> None:
        gearbox = self._scheduler.gearbox
        busy_s = gearbox.busy_s if gearbox.rate < 1 else 0
        side = self._scheduler.widest_look
        unbroken = frozenset(
            name
            for name, each in self._inputs.items()
            if each.inspects and each.stream.config.judge == "parts"
        )
        self.reader.ask_for(
            Demand(side=side, fps=gearbox.budget.fps, share=gearbox.rate, busy_s=busy_s, unbroken=unbroken)
        )

    def _on_frame(self, source: _Input, frame: Frame) -> CameraStatus:
        name, _, config, is_live, *_ = source.stream
        if is_live:
            source.shape = frame.full_shape(0)
            if source.freezing.is_frozen(frame.picture, frame.clock):
                frame = replace(frame, view_change="frozen", is_in_doubt=True)
        try:
            proposal = cut(name, frame, source.proposer, config.rotate, (self, name), source.tampering)
        except GearshiftError as error:
            if self._is_strict or not is_live:
                raise
            source.interval_ms = None
            source.misfit = str(error)
            return CameraStatus(name, "offline", source.misfit)
        source.misfit = None
        source.has_been_cut = True
        source.waiting.append(proposal)
        source.interval_ms = 1000 / frame.fps if is_live else 0
        source.crops = source.proposer.load(proposal)
        return status_of(proposal, is_live)

    def _is_ready(self, source: _Input) -> bool:
        """Whether its waiting frames are to run now."""
        if not source.waiting:
            return False
        first, last = source.waiting[0], source.waiting[-1]
        frames = self._scheduler.adapter.for_frames(last.frame.still).frames
        is_full = len(source.waiting) >= frames or source.inspects
        is_overdue = source.stream.live and last.frame.clock - first.frame.clock >= BATCH_WAIT_S
        return is_full or is_overdue or not last.crops or source.interval_ms is None

    def _answer(self, windows: list[Window]) -> list[FrameResult]:
        groups = [group for window in windows for group in _by_place(window)]
        proposals = [*chain(*windows)]
        results = {}
        if groups or any(self._inputs[each.camera].stream.config.tracking for each in proposals):
            load = self._load(proposals[0])
            answers = self._scheduler.answer(groups, load, self._started, self, self._interlude)
            results = dict(zip(map(id, chain(*groups)), answers, strict=True))
        return [
            self._inputs[each.camera].proposer.complete(
                each, [results[id(c)] for c in each.crops], self._started
            )
            for each in proposals
        ]

    def _load(self, first: Proposal) -> Load:
        """One frame of every camera that gives frames or is still connecting, or else of the `first`."""
        own = self._inputs[first.camera]
        active = [
            source
            for source in self._inputs.values()
            if source.interval_ms is not None or (own.stream.live and not source.status)
        ]
        crops: dict[str | None, int] = {}
        for source in active or [own]:
            for model, count in source.crops.items():
                crops[model] = crops.get(model, 0) + count
        crops = crops or own.stream.config.crops_by_model()
        budget = self._scheduler.gearbox.budget
        if not budget.frame_ms:
            return Load(crops)
        frames = self._scheduler.adapter.for_frames(first.frame.still).frames
        other_ms = statistics.median_low(self._upkeep_ms) * sum(crops.values())
        return Load(crops, frames, other_ms, 0 if budget.fps else self._interval_ms())

    def _interval_ms(self) -> float:
        """Between the frames of the fastest live camera. 0 if there is none."""
        return min(filter(None, (source.interval_ms for source in self._inputs.values())), default=0)


def _on_status(source: _Input, news: Status | Offline) -> CameraStatus:
    name = source.stream.name
    source.interval_ms = 0 if news == "online" else None
    source.crops = source.stream.config.crops_by_model()
    source.proposer.restart()
    return (
        CameraStatus(name, "offline", news.reason) if isinstance(news, Offline) else CameraStatus(name, news)
    )


def _take_waiting(source: _Input) -> Window:
    window = source.waiting
    source.waiting = []
    return window


def _by_place(window: Window) -> list[list[Crop]]:
    """LAME may correct one place's crops together, but not those of different places."""
    groups = defaultdict[object, list[Crop]](list)
    for proposal in window:
        for crop in proposal.crops:
            groups[crop.state].append(crop)
    return list(groups.values())


def _set_status(source: _Input, status: CameraStatus) -> list[CameraStatus]:
    """The status, with a line in the log, if it is news."""
    before = source.status
    source.status = status
    if status == before:
        return []
    log_change(before, status)
    return [status]


def _meaning(stream: Stream | None, part: str | None) -> object:
    """Equal where a region shows the same thing to the same model."""
    if not stream or part not in stream.config.parts:
        return None
    config = stream.config
    return (
        stream.live and stream.origin,
        config.rotate,
        config.model_of(part),
        part and config.regions[part].box,
    )
