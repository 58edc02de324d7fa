"""The live view, which also keeps crops that may be worth a label."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

from ...runtime.messages import Cameras, CropResult
from ...runtime.service.web import LiveView
from ..pool import SAMPLED, Pool


class Gatherer(LiveView):
    def __init__(self) -> None:
        super().__init__()
        # Recent crops, so that what the user has just put in front of the camera is among them.
        self.pools = defaultdict[str | None, Pool](partial(Pool, memory=2 * SAMPLED))

    def send(self, message: Any) -> None:
        super().send(message)
        if isinstance(message, CropResult) and message.result.model:
            self.pools[message.result.model].offer(message, time.time())
        elif isinstance(message, Cameras):
            for pool in list(self.pools.values()):
                pool.forget(message.outdated)
