"""Frames in, results out, from one set of engines that any number of streams and threads share."""

import threading
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.errors import GearshiftError
from ..devices.backends import open_backend
from .chaining.chain import Chain
from .chaining.mode import Mode
from .governing.budget import Budget
from .governing.gearbox import Gearbox
from .result import Result

if TYPE_CHECKING:
    from ..devices.sources import Frame


class Driver:
    def __init__(
        self,
        bundle: Bundle,
        budget: Budget,
        mode: Mode,
        gear: str | None,
        backend: str,
        cache: Cache,
        root: Path,
    ) -> None:
        self.bundle, self.mode = bundle, mode
        self._pinned, self._cache, self._root = gear, cache, root
        self._lock = threading.RLock()  # an abandoned stream may be cleaned up in the middle of a frame
        self.backend = open_backend(backend, cache)
        try:
            self._chain: Chain | None = Chain(bundle, self.backend, mode)
            self.gearbox = Gearbox(self._chain, budget, gear, cache, root)
        except BaseException:
            self.backend.close()
            raise

    def answer(self, frames: "Sequence[Frame]", camera: Hashable) -> list[Result]:
        """`camera` is whose state the adapter uses."""
        from ..devices.pixels import is_blank

        with self._lock:
            chain, gear, deadline_ms = self._open_chain(), self.gearbox.gear, self.gearbox.budget.frame_ms
            adapter = self.mode.adapter(frames[0].still)
            if adapter:
                chain.prepare(camera)
            start = time.monotonic()
            chain.fill(gear, [frame.picture for frame in frames])
            filled = time.monotonic()
            # A blank frame shows nothing, so it neither borrows an answer nor enters the camera's state.
            adapt = adapter == "lame" or (adapter is not None and not is_blank(frames[0].picture))
            answers = chain.run(gear, len(frames), adapt, camera)
            end = time.monotonic()
            host_ms, chain_ms = (1000 * seconds / len(frames) for seconds in (filled - start, end - filled))
            self.gearbox.observe(host_ms, chain_ms)
        labels, latency_ms = self.bundle.manifest.labels, round(host_ms + chain_ms, 3)
        return [
            Result(
                source=frame.source,
                frame=frame.number,
                time=frame.time,
                label=labels[adapted.indices[0]],
                index=adapted.indices[0],
                score=adapted.scores[0],
                raw_label=labels[raw.indices[0]],
                raw_index=raw.indices[0],
                gear=gear.name,
                latency_ms=latency_ms,
                top=[(labels[index], score) for index, score in zip(*adapted, strict=True)],
                region=frame.region,
                age_ms=frame.captured and round(1000 * (end - frame.captured), 3),
                late=latency_ms > deadline_ms if deadline_ms else False if frame.captured else None,
                ood=ood,
                ood_score=ood_score,
            )
            for frame, (raw, adapted, ood, ood_score) in zip(frames, answers, strict=True)
        ]

    def forget(self, camera: Hashable) -> None:
        with self._lock:
            if self._chain:
                self._chain.forget(camera)

    def set_budget(self, budget: Budget) -> None:
        with self._lock:
            earlier = self.gearbox
            self.gearbox = Gearbox(self._open_chain(), budget, self._pinned, self._cache, self._root, earlier)
            earlier.close()

    def close(self) -> None:
        with self._lock:
            if self._chain:
                self._chain = None
                self.gearbox.close()
                self.backend.close()

    def _open_chain(self) -> Chain:
        if not self._chain:
            raise GearshiftError("This Classifier is closed. Make a new one.")
        return self._chain
