"""A GStreamer pipeline in a process of its own, since an element may abort, and OpenCV may wait for ever.

They talk over a socket. The parent sends the pipeline on stdin, and then a byte for each step: grab a frame,
or send its picture.
"""

import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cv2
import msgspec
import numpy as np

from ...core import python_command
from ..vision import Picture, as_picture
from .gstreamer import why_unbuildable

GRAB = b"g"
RETRIEVE = b"r"
SHAPE = struct.Struct("II")  # height and width; zeros where there is no picture
RELEASE_S = 2.0  # a CSI camera that is not released may stay locked
STDERR = 2


class Capture:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._replies = connection.makefile("rb")

    def grab(self, patience_s: float) -> bool:
        """False once the pipeline has ended, crashed or hung."""
        with suppress(OSError):
            self._connection.settimeout(patience_s)
            self._connection.sendall(GRAB)
            return self._replies.read(1) == GRAB
        return False

    def retrieve(self) -> Picture | None:
        with suppress(OSError, struct.error):
            self._connection.sendall(RETRIEVE)
            picture = np.empty((*SHAPE.unpack(self._replies.read(SHAPE.size)), 3), np.uint8)
            if picture.size and self._replies.readinto(picture.data.cast("B")) == picture.size:
                return picture
        return None


@contextmanager
def capture_apart(pipeline: str) -> Iterator[Capture]:
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(
            python_command(f"import {__name__} as child; child.serve({theirs.fileno()})"),
            stdin=subprocess.PIPE,
            stdout=STDERR,  # Argus prints
            bufsize=0,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the parent
        )
    with ours, child:
        assert child.stdin
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(msgspec.json.encode(pipeline) + b"\n")
            yield Capture(ours)
        finally:
            with suppress(OSError, subprocess.TimeoutExpired):
                ours.shutdown(socket.SHUT_RDWR)
                child.wait(RELEASE_S)
            child.kill()


def serve(descriptor: int) -> None:
    """In the child."""
    pipeline = msgspec.json.decode(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if not why_unbuildable(pipeline):  # OpenCV would start what is left of it
        capture = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)
        with suppress(OSError), socket.socket(fileno=descriptor) as parent:
            while _obey(parent, capture):
                pass
        capture.release()
    os._exit(0)


def _obey(parent: socket.socket, capture: cv2.VideoCapture) -> bool:
    step = parent.recv(1)
    if step == GRAB and capture.grab():
        parent.sendall(GRAB)
    elif step != RETRIEVE:
        return False
    elif (data := capture.retrieve()[1]) is None or data.dtype != np.uint8:
        parent.sendall(SHAPE.pack(0, 0))
    else:
        picture = np.ascontiguousarray(as_picture(data))
        parent.sendall(SHAPE.pack(*picture.shape[:2]))
        parent.sendall(picture.data)
    return True


def _end_with_parent() -> None:
    os.read(0, 1)
    time.sleep(RELEASE_S)
    os._exit(1)
