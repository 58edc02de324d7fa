"""Frames in, results out: the runtime's front door."""

import os
import threading
import time
from collections import Counter
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ..devices.backends import open_backend
from ..devices.cache import Cache
from ..devices.errors import GearshiftError
from ..devices.progress import log
from .bundle import Bundle, StrPath
from .chain import Chain
from .governing.budget import Budget
from .governing.gearbox import Gearbox
from .mode import Mode
from .result import Result

if TYPE_CHECKING:
    from ..devices.pixels import Frame


class Classifier:
    """Runs the best gear of a bundle that fits a budget. The keywords mirror `gearshift run`'s flags."""

    def __init__(
        self,
        bundle: StrPath,
        *,
        deadline_ms: float | None = None,
        fps: float | None = None,
        macs: float | None = None,
        max_temp: float | None = None,
        max_watts: float | None = None,
        gear: str | None = None,
        backend: str = "auto",
        adapt: str = "auto",
        batch: int | None = None,
        views: int | None = None,
        augment: str | None = None,
        realtime: bool = False,
        cache: StrPath | None = None,
        root: StrPath = "/",
    ) -> None:
        budget = Budget(deadline_ms, fps, macs, max_temp, max_watts)
        self._mode = Mode.of(adapt, batch, views, augment)
        self._bundle = Bundle(bundle)
        self._pinned, self._realtime, self._cache, self._root = gear, realtime, Cache(cache), Path(root)
        self._lock = threading.RLock()  # an abandoned stream may be cleaned up in the middle of a frame
        self._calls: Counter[str | None] = Counter()
        self._backend = open_backend(backend, self._cache)
        try:
            self._chain: Chain | None = Chain(self._bundle, self._backend, self._mode)
            self._gearbox = Gearbox(self._chain, budget, gear, self._cache, self._root)
        except BaseException:
            self._backend.close()
            raise

    @property
    def labels(self) -> list[str]:
        return list(self._bundle.manifest.labels)

    @property
    def gear(self) -> str:
        """The gear that the next frame will run."""
        return self._gearbox.gear.name

    @property
    def backend(self) -> str:
        return self._backend.name

    def __call__(self, image: object, camera: str | None = None) -> Result:
        """Classify a BGR uint8 array, a PIL image or a path. Naming a camera makes it part of a stream."""
        from ..devices.pixels import Frame, as_picture

        picture = as_picture(image)
        source = camera or (str(image) if isinstance(image, str | os.PathLike) else "image")
        frame = Frame(picture, source, self._calls[camera], time.time(), 0, still=camera is None)
        self._calls[camera] += 1
        return self._answer([frame], camera)[0]

    def stream(self, *sources: StrPath) -> Generator[Result, None, None]:
        """A result for each frame of images, folders and videos.

        An unreadable file is logged and the rest go on; GearshiftError is raised after the last result.
        """
        from ..devices.pixels import read_sources

        pace = (lambda fps: self._gearbox.interval_s(fps)) if self._realtime else None
        with closing(read_sources(sources, pace)) as frames:
            for _, batches in groupby(_batches(frames, self._mode), lambda batch: batch[0].stream):
                camera = object()  # each video or folder has its own state
                try:
                    for batch in batches:
                        yield from self._answer(batch, camera)
                finally:
                    self._forget(camera)

    def reset(self, camera: str | None = None) -> None:
        """Forget what the adapter holds about a camera, as after it was moved."""
        self._calls.pop(camera, None)
        self._forget(camera)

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
        budget = Budget(deadline_ms, fps, macs, max_temp, max_watts)
        with self._lock:
            gearbox = Gearbox(
                self._open_chain(), budget, self._pinned, self._cache, self._root, self._gearbox
            )
            if gearbox.gear.name != self.gear:
                log.info("Shifted from %s to %s: the budget changed", self.gear, gearbox.gear.name)
            self._gearbox.close()
            self._gearbox = gearbox

    def close(self) -> None:
        with self._lock:
            if self._chain:
                self._chain = None
                self._gearbox.close()
                self._backend.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _forget(self, camera: Hashable) -> None:
        with self._lock:
            if self._chain:
                self._chain.forget(camera)

    def _open_chain(self) -> Chain:
        if not self._chain:
            raise GearshiftError("This Classifier is closed. Make a new one.")
        return self._chain

    def _answer(self, frames: "Sequence[Frame]", camera: Hashable) -> list[Result]:
        from ..devices.pixels import is_blank

        with self._lock:
            chain, gear = self._open_chain(), self._gearbox.gear
            adapter = self._mode.adapter(frames[0].still)
            if adapter:
                chain.prepare(camera)
            start = time.perf_counter()
            chain.fill(gear, [frame.picture for frame in frames])
            filled = time.perf_counter()
            # A blank frame shows nothing, so it neither borrows an answer nor enters the camera's state.
            adapt = adapter == "lame" or (adapter is not None and not is_blank(frames[0].picture))
            answers = chain.run(gear, len(frames), adapt, camera)
            to_ms_a_frame = 1000 / len(frames)
            host_ms, chain_ms = (
                (filled - start) * to_ms_a_frame,
                (time.perf_counter() - filled) * to_ms_a_frame,
            )
            self._gearbox.observe(host_ms, chain_ms)
        labels = self._bundle.manifest.labels
        return [
            Result(
                source=frame.source.encode(errors="replace").decode(),  # file names need not be Unicode
                frame=frame.number,
                time=frame.time,
                label=labels[adapted.indices[0]],
                index=adapted.indices[0],
                score=adapted.scores[0],
                raw_label=labels[raw.indices[0]],
                raw_index=raw.indices[0],
                gear=gear.name,
                latency_ms=round(host_ms + chain_ms, 3),
                top=[(labels[index], score) for index, score in zip(*adapted, strict=True)],
                ood=ood,
                ood_score=ood_score,
            )
            for frame, (raw, adapted, ood, ood_score) in zip(frames, answers, strict=True)
        ]


def _batches(frames: "Iterator[Frame]", mode: Mode) -> "Iterator[list[Frame]]":
    """Consecutive frames of one stream, a batch at a time. Frames read before an error are still given."""
    batch: list[Frame] = []
    try:
        for frame in frames:
            if batch and frame.stream != batch[0].stream:
                yield batch
                batch = []
            batch.append(frame)
            if len(batch) == mode.frames(frame.still):
                yield batch
                batch = []
    except GearshiftError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
