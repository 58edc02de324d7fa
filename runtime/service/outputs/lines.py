"""A line for each result or event, readable or as JSON, on stdout or in a file."""

import io
import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from ....bundle.manifest import MANIFEST
from ....core.errors import GearshiftError
from ....core.files import StrPath, hold, is_held
from ....core.progress import log
from ...result import NONE, UNKNOWN, Result
from ..events import Event
from .contract import Output, Reopen

FILES = re.compile(r"(?!\w+://).*\.\w{2,5}( and \d+ more)?( \(\d+\))?")  # a stream's name


class _Earlier(msgspec.Struct):
    source: str = ""
    age_ms: float | None = None  # of a live result


class Lines(Output):
    def __init__(self, jsonl: StrPath | None, events: bool, append: bool, sources: Collection[str]) -> None:
        """Unless it is to `append`, it replaces the lines of files, or of these `sources`."""
        self._kind = Event if events else Result
        self._as_json = jsonl is not None
        self._file = None
        self._outdated = False
        if jsonl not in (None, "-"):
            _check_destination(Path(jsonl), append, sources)
            self._file = _opened(Path(jsonl))
            self._outdated = not append and Path(jsonl).is_file()
        self._torn = _ends_in_mid_line(self._file or sys.stdout)
        self.wants = (self._kind, Reopen, *[Result] * self._outdated)

    def send(self, message: Result | Event | Reopen) -> None:
        if isinstance(message, Reopen):
            self._reopen()
            return
        if self._file and self._outdated:  # only now, so that a run that gives nothing costs nothing
            self._file.truncate(0)
            self._outdated = self._torn = False
        if isinstance(message, self._kind):
            self._write(message)

    def _reopen(self) -> None:
        if earlier := self._file:
            try:
                self._file = _opened(Path(earlier.name))
                self._torn = _ends_in_mid_line(self._file)
                earlier.close()
            except OSError as error:
                log.warning(
                    "Cannot reopen %s: %s. Lines go on to the old file.", earlier.name, error.strerror
                )

    def _write(self, message: Result | Event) -> None:
        line = (msgspec.json.encode(message).decode() if self._as_json else _readable(message)) + "\n"
        # Unbuffered where it can be: a write that is stuck then holds no lock that exiting needs.
        stdout = getattr(sys.stdout, "buffer", None)
        if raw := self._file or getattr(stdout, "raw", stdout):
            data = b"\n" * self._torn + line.encode()
            while data:
                data = data[raw.write(data) :]
                self._torn = bool(data)  # if the disk fills now, the next line must not join this one
        else:
            print(line, end="", flush=True)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _opened(path: Path) -> io.FileIO:
    hold((file := io.FileIO(path, "a")).fileno())
    return file


def _check_destination(path: Path, append: bool, sources: Collection[str]) -> None:
    """`run --jsonl *.jpg` is an easy slip, and must not cost the first photo."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            start = file.read(1 << 20).lstrip(b"\0\n")  # a power cut can leave zeros
            if start[:1] not in (b"", b"{") or path.name == MANIFEST:
                raise GearshiftError(
                    f"{path} holds no earlier results, so it was left alone. Name another --jsonl."
                )
        if not append and (is_held(path) or _is_a_cameras(start.partition(b"\n")[0], sources)):
            raise GearshiftError(
                f"{path} holds the lines of a camera or of a run that goes on, so it was left alone. "
                "Name another --jsonl, or - for stdout."
            )


def _is_a_cameras(line: bytes, sources: Collection[str]) -> bool:
    try:
        source, age_ms = msgspec.structs.astuple(msgspec.json.decode(line, type=_Earlier))
    except msgspec.DecodeError:
        return False
    is_of_files = not source or source in sources or FILES.fullmatch(source) or os.path.isdir(source)  # noqa: PTH112  # never raises
    return age_ms is not None or not is_of_files


def _ends_in_mid_line(output: IO[Any]) -> bool:
    """As after a power cut."""
    with suppress(OSError, AttributeError):  # stdout may be no file at all
        path = Path(f"/dev/fd/{output.fileno()}" if output is sys.stdout else output.name)
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read() != b"\n"
    return False


def _readable(message: Result | Event) -> str:
    part = message.region or message.track
    where = f"{message.source}{f' [{part}]' if part else ''} #{message.frame}"
    if isinstance(message, Event):
        return f"{where}  {message.label} " + (
            "started" if message.duration_s is None else f"ended after {message.duration_s:.1f} s"
        )
    answer = f"{message.label} {message.score:.0%}" + f"  (was {message.raw_label})" * (
        message.raw_index != message.index
    )
    if message.labels is not None:
        answer = (
            ", ".join(f"{label} {score:.0%}" for label, score in message.top[: len(message.labels)]) or NONE
        )
    if message.ood and message.label != UNKNOWN:
        answer = f"unknown (nearest: {answer})"
    if message.view_change:
        answer += f"  (camera {message.view_change})"
    return f"{where}  {answer}  [{message.gear}, {message.latency_ms:.1f} ms]"
