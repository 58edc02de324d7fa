"""NVIDIA's camera and decoder libraries print to stdout, in the middle of our lines."""

import ctypes
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

STDOUT, STDERR = 1, 2


@contextmanager
def stdout_to_ourselves() -> Iterator[None]:
    """Meanwhile, `sys.stdout` goes where it went, and all else that is printed goes to stderr."""
    before = sys.stdout
    if not (sys.platform == "linux" and before and before is sys.__stdout__ and sys.__stderr__):
        yield
        return
    before.flush()
    ours = io.FileIO(os.dup(STDOUT), "w")
    sys.stdout = io.TextIOWrapper(ours, before.encoding, before.errors, write_through=True)
    os.dup2(STDERR, STDOUT)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)  # what C has buffered would come out at exit
        sys.stdout = before
        os.dup2(ours.fileno(), STDOUT)
