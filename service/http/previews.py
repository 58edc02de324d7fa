"""Cameras' latest pictures, and which frame each page has on its screen."""

import asyncio
import time
from typing import NamedTuple

from ...devices.vision import as_jpeg
from ...runtime.types import FrameResult

SIDE = 960
EVERY_S = 0.1  # however many are watching
KEPT = 4  # frames for each page and camera, since the next may be on its way
MOST_KEPT = 64
KEPT_S = 60


class _Preview(NamedTuple):
    made: float
    jpeg: bytes
    record: FrameResult


class Previews:
    """The server's loop changes it. Other threads may call `shown`."""

    def __init__(self) -> None:
        self._latest: dict[str, _Preview] = {}  # by camera
        self._shown: dict[str, FrameResult] = {}

    def jpeg(self, record: FrameResult, token: str | None) -> bytes:
        """A page that may ask about this frame names it by a `token`: its own name, a dash and a number."""
        preview = self._latest.get(record.camera)
        if not preview or time.monotonic() - preview.made > EVERY_S:
            preview = _Preview(time.monotonic(), as_jpeg(record.frame.picture, SIDE, 80), record)
            fresh = {name: each for name, each in self._latest.items() if preview.made - each.made < EVERY_S}
            self._latest = fresh | {record.camera: preview}
        if token:
            self._keep(token, preview.record)
        return preview.jpeg

    def shown(self, token: str) -> FrameResult | None:
        return self._shown.get(token)

    def _keep(self, token: str, record: FrameResult) -> None:
        self._shown[token] = record
        own = [each for each in self._shown if each.partition("-")[0] == token.partition("-")[0]]
        for old in own[:-KEPT] or [*self._shown][:-MOST_KEPT]:
            del self._shown[old]
        asyncio.get_running_loop().call_later(KEPT_S, self._shown.pop, token, None)
