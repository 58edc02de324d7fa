"""The runtime's front door."""

import math
import os
import time as clock
from collections import Counter
from collections.abc import Generator, Hashable, Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..bundle.reading import Bundle
from ..core.box import Box
from ..core.cache import Cache
from ..core.errors import GearshiftError
from ..core.files import StrPath
from ..core.text import printable
from .chaining.state import MAX_STATES
from .crop import Crop, StateKey
from .gearbox import Load
from .governing.budget import Budget
from .model import Model
from .options import ClassifierOptions, keywords, with_parameters
from .result import Result, labels_of
from .scheduler import Scheduler
from .tracks import Tracks, box_crops

if TYPE_CHECKING:
    from ..devices.pixels import TamperDetector
    from ..devices.sources import Frame

WATCHED_CAMERAS = 256  # for a changed view


class Classifier:
    """Runs the best gear of a bundle that fits a budget. The keywords mirror `gearshift run`'s flags."""

    @with_parameters(keywords(ClassifierOptions))
    def __init__(self, bundle: StrPath, **options: Any) -> None:
        given = ClassifierOptions(**options)
        budget, adapter = given.budget(), given.adapter()
        self._view, self._realtime = given.view(), given.realtime
        if picked := next(filter(None, self._view.crops_by_model()), None):
            raise GearshiftError(
                f"A region picks the model '{picked}', but a Classifier has one. Use `run` with a config."
            )
        self._calls: Counter[str | None] = Counter()
        self._tracks, self._process = Tracks(), os.getpid()
        self._watches: dict[object, TamperDetector] = {}  # by camera, the longest unseen first
        self._boxes: tuple[tuple[int, ...], dict[str, Box]] = (), {}  # of the regions, in the last frame
        self._model = Model(Bundle(bundle), adapter, given.gear, given.backend, Cache(given.cache))
        try:
            load = Load(self._view.crops_by_model())
            self._scheduler = Scheduler({None: self._model}, budget, load, Path(given.root))
        except BaseException:
            self._model.close()
            raise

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
        if len(self._view.regions) > 1:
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
        """
        from ..devices.pixels import as_picture, turned
        from ..devices.pixels.timestamps import time_taken
        from ..devices.sources import Frame

        self._check_process()
        if boxes is None and tracks is not None:
            raise GearshiftError("`tracks` names the track of each box. Give the boxes too.")
        seconds = clock.time() if time is None else _seconds(time)
        path = Path(image) if isinstance(image, str | os.PathLike) else None
        source = printable(camera or (str(image) if path else "image"))
        picture = as_picture(image, full_size=boxes is not None or bool(self._view.regions))
        taken = time_taken(path) if path and camera and time is None else None
        started = clock.monotonic()
        steady = started if time is None else seconds
        with self._scheduler.lock:
            picture = turned(picture, self._view.rotate)
            frame = Frame(picture, source, self._calls[camera], seconds, steady, camera is None, taken=taken)
            if camera is not None and not self._view.moving:
                regions = self._region_boxes(frame).values() if boxes is None else ()
                frame = frame.checked_by(self._watch_of(camera), regions)
            crops = (
                self._region_crops(frame, camera)
                if boxes is None
                else box_crops(frame, camera, boxes, tracks)
            )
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
        from .messages import CropResult
        from .watching import Watcher

        self._check_process()
        streams = find_streams([Source(source, self._view) for source in sources], self._realtime)
        with closing(Watcher(self._scheduler, streams)) as watcher:
            for messages in watcher.steps():
                yield from (message.result for message in messages if isinstance(message, CropResult))
                self._check_process()

    def reset(self, camera: StrPath | int | None = None) -> None:
        """Forget what the adapter holds about a camera, as after it was moved; for calls, its usual view too.

        Name it as `camera=` or `stream` was given it. No name means calls without one, and every stream.
        """
        self._check_process()
        names = {camera, *_stream_names(camera)}
        with self._scheduler.lock:
            self._calls.pop(camera, None)  # pyright: ignore
            self._watches.pop(camera, None)
            self._scheduler.forget(lambda key: key.camera in names or (camera is None and bool(key.watcher)))

    def set_budget(
        self,
        *,
        deadline_ms: float | None = None,
        fps: float | None = None,
        macs: float | None = None,
        max_temp: float | None = None,
        max_watts: float | None = None,
    ) -> None:
        """Replace the whole budget, from any thread. Gears that the old one did not need are loaded now."""
        self._check_process()
        self._scheduler.set_budget(Budget(deadline_ms, fps, macs, max_temp, max_watts))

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

    def _watch_of(self, camera: str) -> "TamperDetector":
        from ..devices.pixels import TamperDetector

        self._watches[camera] = self._watches.pop(camera, None) or TamperDetector()
        if len(self._watches) > WATCHED_CAMERAS:
            del self._watches[next(iter(self._watches))]
        return self._watches[camera]

    def _region_boxes(self, frame: "Frame") -> dict[str, Box]:
        if (shape := frame.picture.shape) != self._boxes[0]:
            self._boxes = shape, self._view.boxes(frame.source, shape, shape)
        return self._boxes[1]

    def _region_crops(self, frame: "Frame", camera: str | None) -> list[Crop]:
        from ..devices.pixels import cropped

        boxes = self._region_boxes(frame)
        pictures = {part: cropped(frame.picture, boxes.get(part or "")) for part in self._view.parts}
        return [
            Crop(camera, frame, picture, StateKey(None, camera, part), region=part)
            for part, picture in pictures.items()
        ]

    def _make_room(self, keys: list[StateKey]) -> None:
        """A tracker never runs out of new names, so the tracks that were seen longest ago give way."""
        states = self._model.states
        excess = len(states) + sum(key not in states for key in keys) - MAX_STATES
        while excess > 0:
            wanted = set(keys)
            if not (
                oldest := [key for key in islice(self._tracks.longest_unseen(), excess) if key not in wanted]
            ):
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
