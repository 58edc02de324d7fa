"""The runtime's front door."""

import math
import os
import time as clock
from collections import Counter
from collections.abc import Generator, Hashable, Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..bundle import Bundle
from ..core import Cache, GearshiftError, StrPath, printable
from ..core.options import keywords, with_parameters
from .detectors import Bundles, with_detector
from .gearbox import Load
from .governor.budget import Budget
from .inference.state import MAX_STATES
from .model import Model
from .options import ClassifierOptions
from .proposers import BoxProposer, RegionProposer, cut
from .scheduler import Scheduler
from .track_proposer import TrackProposer
from .tracks import RecentTracks
from .types import FrameResult, Result, StateKey, labels_of

if TYPE_CHECKING:
    from ..devices.sources import Frame
    from ..devices.vision import TamperDetector

WATCHED_CAMERAS = 256  # for a changed view


class Classifier:
    """Runs the best gear of a bundle that fits a budget. The keywords mirror `gearshift run`'s flags."""

    @with_parameters(keywords(ClassifierOptions))
    def __init__(self, bundle: StrPath, **options: Any) -> None:
        given = ClassifierOptions(**options)
        budget = given.budget()
        adapter = given.adapter()
        bundles: Bundles = {None: Bundle(bundle)}
        self._config = with_detector(given.camera_config(), bundles)
        self._realtime = given.realtime
        if picked := next(filter(None, map(self._config.model_of, self._config.parts)), None):
            raise GearshiftError(
                f"A region picks the model '{picked}', but a Classifier has one. Use `run` with a config."
            )
        self._calls: Counter[str | None] = Counter()
        self._tracks = RecentTracks()
        self._process = os.getpid()
        self._tampering: dict[object, TamperDetector] = {}  # by camera, the longest unseen first
        self._regions = RegionProposer(self._config)
        self._trackers: dict[object, TrackProposer] = {}  # likewise
        with ExitStack() as undo:
            models: dict[str | None, Model] = {}
            for name, each in bundles.items():
                pinned = None if name else given.gear
                models[name] = Model(each, adapter, pinned, given.backend, Cache(given.cache))
                undo.callback(models[name].close)
            self._model = models[None]
            self._scheduler = Scheduler(models, budget, Load(self._config.crops_by_model()), Path(given.root))
            undo.pop_all()

    @property
    def labels(self) -> list[str]:
        return list(labels_of(self._model.bundle.manifest))

    @property
    def gear(self) -> str:
        """The gear that the next frame will run, unless it has another number of crops."""
        return self._scheduler.gearbox.gear(None).name

    @property
    def backend(self) -> str:
        return self._model.backend.name

    def __call__(self, image: object, camera: str | None = None) -> Result:
        """Classify a BGR uint8 array, a PIL image or a path. Naming a camera makes it part of a stream."""
        if self._config.tracking:
            raise GearshiftError("A call gives one result, and a detector finds any number. Use `classify`.")
        if len(self._config.regions) > 1:
            raise GearshiftError(
                "A call gives one result, so it takes one region. Use `classify` for several."
            )
        return self.classify(image, camera=camera)[0]

    def classify(
        self,
        image: object,
        boxes: Iterable[Sequence[float]] | None = None,
        *,
        camera: str | None = None,
        tracks: Iterable[Hashable] | None = None,
        time: float | None = None,
    ) -> list[Result]:
        """A result for each (x, y, width, height) of `boxes`; without them, for each region or the frame.

        With a `camera`, the adapter's state follows each of `tracks` or, without them, each place in the
        list. One that is not seen for a minute is forgotten. `time` is in seconds, and now by default.
        With a detector, there is a result for each object that it finds, and a `camera`'s are tracked.
        """
        from ..devices.sources import Frame
        from ..devices.vision import as_picture
        from ..devices.vision.timestamps import time_taken

        self._check_process()
        if boxes is None and tracks is not None:
            raise GearshiftError("`tracks` names the track of each box. Give the boxes too.")
        if boxes is not None and self._model.bundle.manifest.is_detector:
            raise GearshiftError("This bundle is a detector, which finds the boxes itself. Give none.")
        seconds = clock.time() if time is None else _seconds(time)
        path = Path(image) if isinstance(image, str | os.PathLike) else None
        source = printable(camera or (str(image) if path else "image"))
        has_parts = boxes is not None or self._config.regions or self._config.tracking
        picture = as_picture(image, full_size=bool(has_parts))
        taken = time_taken(path) if path and camera and time is None else None
        started = clock.monotonic()
        steady = started if time is None else seconds
        proposer = self._regions if boxes is None else BoxProposer(boxes, tracks)
        # Boxes of unrelated pictures have nothing to do with each other.
        owner = (None, camera) if boxes is None or camera is not None else None
        with self._scheduler.lock:
            frame = Frame(picture, source, self._calls[camera], seconds, steady, camera is None, taken=taken)
            tampering = None if camera is None or self._config.moving else self._tamper_detector(camera)
            if boxes is None and self._config.tracking:
                return self._find(frame, camera, tampering, started)
            crops = cut(source, frame, proposer, self._config.rotate, owner, tampering).crops
            if self._model.adapter.has_state:
                states = [crop.state for crop in crops if crop.state]
                if boxes is not None:
                    self._model.states.forget(self._tracks.see(camera, states, steady))
                self._make_room(states)
            self._calls[camera] += 1
            return self._scheduler.answer([crops], Load({None: len(crops)}), started) if crops else []

    def stream(self, *sources: StrPath | int) -> Generator[Result, None, None]:
        """A result for each frame and region of images, folders and videos, then of all cameras together.

        An unreadable file is logged and the rest go on; GearshiftError is raised after the last result.
        """
        from ..devices.sources import Source, find_streams
        from .pipeline import Pipeline

        self._check_process()
        streams = find_streams([Source(source, self._config) for source in sources], self._realtime)
        with closing(Pipeline(self._scheduler, streams)) as pipeline:
            for records in pipeline.steps():
                for record in records:
                    yield from record.results if isinstance(record, FrameResult) else ()
                self._check_process()

    def reset(self, camera: StrPath | int | None = None) -> None:
        """Forget what the adapter holds about a camera, as after it was moved; for calls, its usual view too.

        Name it as `camera=` or `stream` was given it. No name means calls without one, and every stream.
        """
        self._check_process()
        names = {camera, *_stream_names(camera)}
        with self._scheduler.lock:
            self._calls.pop(camera, None)  # pyright: ignore
            self._tampering.pop(camera, None)
            self._trackers.pop(camera, None)
            self._scheduler.forget(lambda key: key.camera in names or (camera is None and bool(key.owner)))

    def set_budget(
        self,
        *,
        deadline_ms: float | None = None,
        fps: float | None = None,
        macs: float | None = None,
        max_temp: float | None = None,
        max_watts: float | None = None,
        within: float | None = None,
    ) -> None:
        """Replace the whole budget, from any thread. Gears that the old one did not need are loaded now."""
        self._check_process()
        self._scheduler.set_budget(Budget(deadline_ms, fps, macs, max_temp, max_watts, within))

    def close(self) -> None:
        if os.getpid() == self._process:
            self._scheduler.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise GearshiftError(
                "This Classifier was made before a fork, which left its threads behind. "
                "Make one in each process, or start processes with multiprocessing's 'spawn'."
            )

    def _find(
        self, frame: "Frame", camera: str | None, tampering: "TamperDetector | None", started: float
    ) -> list[Result]:
        proposer = self._trackers.pop(camera, None) or TrackProposer(self._config, self._scheduler)
        if camera is not None:
            self._trackers[camera] = proposer
        if len(self._trackers) > WATCHED_CAMERAS:
            del self._trackers[next(iter(self._trackers))]
        proposal = cut(frame.source, frame, proposer, self._config.rotate, None, tampering)
        self._calls[camera] += 1
        groups = [[crop] for crop in proposal.crops]
        results = self._scheduler.answer(groups, Load(proposer.load(proposal)), started)
        found = proposer.complete(proposal, results, started).results
        proposer.take_ended()
        return found

    def _tamper_detector(self, camera: str) -> "TamperDetector":
        from ..devices.vision import TamperDetector

        self._tampering[camera] = self._tampering.pop(camera, None) or TamperDetector()
        if len(self._tampering) > WATCHED_CAMERAS:
            del self._tampering[next(iter(self._tampering))]
        return self._tampering[camera]

    def _make_room(self, keys: list[StateKey]) -> None:
        """A tracker never runs out of new names, so the tracks that were seen longest ago give way."""
        states = self._model.states
        excess = len(states) + sum(key not in states for key in keys) - MAX_STATES
        while excess > 0:
            wanted = set(keys)
            oldest = [key for key in islice(self._tracks.longest_unseen(), excess) if key not in wanted]
            if not oldest:
                raise GearshiftError(
                    f"A Classifier follows at most {MAX_STATES:,} cameras, regions and tracks. "
                    "Reset the cameras that are gone."
                )
            excess -= sum(key in states for key in oldest)
            self._tracks.drop(oldest)
            states.forget(oldest)


def _seconds(time: Any) -> float:
    try:
        if math.isfinite(time):
            return float(time)
    except TypeError:
        pass
    raise GearshiftError(f"`time` is a number of seconds, not {time!r}.")


def _stream_names(source: StrPath | int | None) -> list[str]:
    """A stream is named after its source, without the secrets of an address."""
    from ..devices.sources.cameras import find_camera

    if source is None:
        return []
    try:
        camera = find_camera(str(source), None)
        return [camera.name if camera else printable(str(Path(str(source))))]
    except GearshiftError:
        return []
