"""A sink that keeps the crops that may be worth a label, in a pool for each model."""

import time
from collections import defaultdict
from functools import partial

from ..runtime.types import FrameResult
from ..service.sinks.contract import Sink
from ..service.state import SiteState
from ..teaching.sample_pool import SAMPLED, SamplePool


class SampleCollector(Sink):
    name = "console"
    wants = (FrameResult, SiteState)

    def __init__(self) -> None:
        # Recent crops, so that what the user has just put in front of the camera is among them.
        self.pools = defaultdict[str | None, SamplePool](partial(SamplePool, memory=2 * SAMPLED))
        self._revision = 0

    def send(self, item: FrameResult | SiteState) -> None:
        if isinstance(item, FrameResult):
            for crop, result in zip(item.crops, item.results, strict=True):
                if crop.place.model:
                    self.pools[crop.place.model].offer(item.camera, crop, result, time.time())
        elif item.revision != self._revision:
            self._revision = item.revision
            for pool in list(self.pools.values()):
                pool.forget(
                    {(camera, place.region) for camera, place in item.outdated if place.track is None}
                )
