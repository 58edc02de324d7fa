"""Turning a camera's frames into pictures, with no more decoding than the run needs.

A JPEG is decoded only when it is wanted, and no larger than its regions need. In H.264 and H.265 each frame
is built on the one before, so it is all of them or, where they come as often as answers, only the key frames.
"""

import math
import os
import re
from collections.abc import Callable
from typing import Literal

import cv2

from ..pixels import Picture, as_picture
from ..pixels.images import Size, whole_jpeg
from ..view import Demand
from .routes import Route, codec_of, is_old_opencv

# The start of a slice that needs no other frame. FFmpeg also takes a gradual refresh for a key frame.
WHOLE = {b"h264": rb"\0\0\x01[\x25\x45\x65]", b"hevc": rb"\0\0\x01[\x20\x22\x24\x26\x28\x2a]\x01"}
OFTEN_ENOUGH, TOO_SELDOM = 1.05, 1.25  # the time between key frames, beside that between answers
PROOF = 2  # such gaps running


class Decoder:
    """One camera's, through all its connections."""

    def __init__(self, demand: Callable[[], Demand]) -> None:
        self._demand, self._proof, self._keys_only = demand, PROOF, False
        self._drawn_on: Size | None = None

    def follow(self, route: Route, capture: cv2.VideoCapture) -> None:
        can_skip = route.api == cv2.CAP_FFMPEG and not is_old_opencv() and hasattr(os, "memfd_create")
        self._whole = WHOLE.get(codec_of(capture)) if can_skip else None
        self._capture, self._is_jpeg = capture, route.leave_jpegs_undecoded(capture)
        self._proof *= 4 if self._keys_only else 1  # key frames may have been why the last connection ended
        self._keys_only, self._last_key, self._gap_s, self._in_time = False, -math.inf, math.inf, 0

    @property
    def rate(self) -> float | None:
        """Of the frames that it decodes, where those are not all."""
        return 1 / self._gap_s if self._keys_only else None

    def must_reconnect(self, now: float) -> bool:
        """OpenCV can stop decoding at any time, but starts again only on a new connection."""
        return self._keys_only and (now - self._last_key) * (self._demand().fps or math.inf) > TOO_SELDOM

    def passes_over(self, now: float) -> bool:
        """Asked of each frame that is grabbed."""
        if self._whole and self._capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME):
            self._gap_s, self._last_key = max(now - self._last_key, 1e-3), now
            is_in_time = self._gap_s * (self._demand().fps or math.inf) <= OFTEN_ENOUGH
            self._in_time = self._in_time + 1 if is_in_time else 0
            return False
        if self._in_time >= self._proof and not self._keys_only:
            self._keys_only = self._capture.set(cv2.CAP_PROP_FORMAT, -1)
        return self._keys_only

    def picture(self) -> tuple[Picture, Size | None] | Literal["damaged"] | None:
        """With the camera's own size, if that may be larger. None where the connection is of no more use."""
        if (data := self._capture.retrieve()[1]) is None:
            return None
        if self._is_jpeg:
            return whole_jpeg(data.tobytes(), self._least_size) or "damaged"
        picture = self._key_frame(data.tobytes()) if self._keys_only else as_picture(data)
        return None if picture is None else (picture, None)

    def _least_size(self, full: Size) -> Size:
        self._drawn_on = self._drawn_on or full
        return self._demand().least_size(self._drawn_on)

    def _key_frame(self, packet: bytes) -> Picture | None:
        """OpenCV decodes only files, so it gets one in memory."""
        if not (self._whole and re.search(self._whole, packet)):
            return None
        _, header = self._capture.retrieve(flag=int(self._capture.get(cv2.CAP_PROP_CODEC_EXTRADATA_INDEX)))
        with os.fdopen(os.memfd_create("key frame"), "wb", buffering=0) as file:
            file.write((b"" if header is None else header.tobytes()) + packet)
            path = f"/proc/self/fd/{file.fileno()}"
            return cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]).read()[1]
