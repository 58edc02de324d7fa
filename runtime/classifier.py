"""The runtime's front door."""

import os
import time
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.errors import GearshiftError
from ..core.files import StrPath
from ..core.text import printable
from ..devices.aim import Aim
from .chaining.mode import Mode
from .driver import Driver
from .governing.budget import Budget
from .result import Result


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
        regions: Mapping[str, Sequence[float]] | None = None,
        rotate: int = 0,
        capture_size: str | None = None,
        motion: bool = False,
        cache: StrPath | None = None,
        root: StrPath = "/",
    ) -> None:
        budget = Budget(deadline_ms, fps, macs, max_temp, max_watts)
        mode = Mode.of(adapt, batch, views, augment)
        self._aim, self._realtime = Aim(regions or {}, rotate, capture_size, motion), realtime
        self._calls: Counter[str | None] = Counter()
        self._driver = Driver(Bundle(bundle), budget, mode, gear, backend, Cache(cache), Path(root))

    @property
    def labels(self) -> list[str]:
        return list(self._driver.bundle.manifest.labels)

    @property
    def gear(self) -> str:
        """The gear that the next frame will run."""
        return self._driver.gearbox.gear.name

    @property
    def backend(self) -> str:
        return self._driver.backend.name

    def __call__(self, image: object, camera: str | None = None) -> Result:
        """Classify a BGR uint8 array, a PIL image or a path. Naming a camera makes it part of a stream."""
        from ..devices.pixels import as_picture, boxes, cropped, turned
        from ..devices.sources import Frame

        if len(self._aim.regions) > 1:
            raise GearshiftError("A call gives one result, so it takes one region. Use `stream` for several.")
        source = printable(camera or (str(image) if isinstance(image, str | os.PathLike) else "image"))
        picture, region = turned(as_picture(image), self._aim), None
        for region, box in boxes(self._aim, source, picture.shape, picture.shape).items():  # noqa: B007
            picture = cropped(picture, box)
        frame = Frame(
            picture, source, self._calls[camera], time.time(), 0, still=camera is None, region=region
        )
        self._calls[camera] += 1
        return self._driver.answer([frame], camera)[0]

    def stream(self, *sources: StrPath | int) -> Generator[Result, None, None]:
        """A result for each frame and region of images, folders and videos, then of cameras, by turns.

        An unreadable file is logged and the rest go on; GearshiftError is raised after the last result.
        """
        from ..devices.sources import Source, find_streams
        from .watching import Sighting, watch

        streams = find_streams([Source(source, self._aim) for source in sources], self._realtime)
        with closing(watch(self._driver, streams)) as news:
            yield from (item.result for item in news if isinstance(item, Sighting))

    def reset(self, camera: str | None = None) -> None:
        """Forget what the adapter holds about a camera, as after it was moved."""
        self._calls.pop(camera, None)
        self._driver.forget(camera)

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
        self._driver.set_budget(Budget(deadline_ms, fps, macs, max_temp, max_watts))

    def close(self) -> None:
        self._driver.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
