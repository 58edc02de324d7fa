"""A GStreamer pipeline in a process of its own, since an element may abort, and OpenCV may wait for ever.

The parent sends a byte over a socket for each step: grab a frame, or send its picture.
"""

import socket
import struct
from contextlib import closing, suppress
from functools import partial

import cv2
import numpy as np

from ...core import Child
from ..vision import as_picture
from .decoders import Grabbed, Grabs, Retrieved
from .gstreamer import why_unbuildable

GRAB = b"g"
RETRIEVE = b"r"
SHAPE = struct.Struct("II")  # height and width; zeros where there is no picture
RELEASE_S = 2.0  # a CSI camera that is not released may stay locked


def grab_in_child(pipeline: str, open_timeout_s: float, read_timeout_s: float) -> Grabs:
    """Yields frames until the pipeline has ended, crashed or hung."""

    def retrieve() -> Retrieved | None:
        with suppress(OSError, struct.error):
            ours.sendall(RETRIEVE)
            picture = np.empty((*SHAPE.unpack(replies.read(SHAPE.size)), 3), np.uint8)
            if picture.size and replies.readinto(picture.data.cast("B")) == picture.size:
                return picture, None
        return None

    ours, theirs = socket.socketpair()
    with theirs:
        call = partial(_serve, pipeline, theirs.fileno())
        child = Child(call, RELEASE_S, stderr=None, pass_fds=[theirs.fileno()])
    with closing(child), ours, ours.makefile("rb") as replies, suppress(OSError):
        ours.settimeout(open_timeout_s)
        try:
            while ours.send(GRAB) and replies.read(1) == GRAB:
                yield Grabbed(retrieve)
                ours.settimeout(read_timeout_s)
        finally:
            ours.shutdown(socket.SHUT_RDWR)  # a fork of this process may hold the socket open too


def _serve(pipeline: str, descriptor: int) -> None:
    if why_unbuildable(pipeline):  # OpenCV would start what is left of it
        return
    capture = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)
    with suppress(OSError), socket.socket(fileno=descriptor) as parent:
        while step := parent.recv(1):
            if step == RETRIEVE:
                _send_picture(parent, capture.retrieve()[1])
            elif capture.grab():
                parent.sendall(GRAB)
            else:
                break
    capture.release()


def _send_picture(parent: socket.socket, data: np.ndarray | None) -> None:
    if data is None or data.dtype != np.uint8:
        parent.sendall(SHAPE.pack(0, 0))
    else:
        picture = np.ascontiguousarray(as_picture(data))
        parent.sendall(SHAPE.pack(*picture.shape[:2]))
        parent.sendall(picture.data)
