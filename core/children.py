"""Running a little of our own Python in another process, which may crash or hang alone."""

import importlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")


class Crashed(Exception):
    """Its text ends a sentence, as in "it crashed (Aborted)"."""


def python_command(code: str) -> list[str]:
    """It imports what this process would, and nothing from the current folder besides."""
    return [sys.executable, "-c", f"import sys; sys.path = {list(map(str, sys.path))!r}; {code}"]


def encode_call(function: Callable[..., object], *arguments: object) -> bytes:
    """For a child's stdin. The arguments are JSON."""
    return msgspec.json.encode([function.__module__, function.__name__, arguments])


def make_call() -> object:
    """In the child."""
    module, name, arguments = msgspec.json.decode(sys.stdin.buffer.read())
    return getattr(importlib.import_module(module), name)(*arguments)


def call_in_child(function: Callable[..., T], *arguments: object, patience_s: float) -> T:
    """The arguments and the result are JSON. They go through pipes, where other users cannot read them."""
    call = encode_call(function, *arguments)
    command = python_command(f"import {__name__} as child; child.answer()")
    try:
        done = subprocess.run(command, input=call, capture_output=True, timeout=patience_s)
    except subprocess.TimeoutExpired:
        raise Crashed(f"hung for {patience_s:g} s") from None
    if done.returncode:
        status = done.returncode
        raise Crashed(f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})")
    return msgspec.json.decode(done.stdout)


def answer() -> None:
    """In the child."""
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native libraries print
    with reply:
        reply.write(msgspec.json.encode(make_call()))
    os._exit(0)
