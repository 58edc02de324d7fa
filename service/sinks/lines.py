"""A line for each result or event, readable or as JSON, on stdout or in a file."""

import io
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from ...bundle import MANIFEST
from ...core import GearshiftError, hold, is_held, log
from ...runtime.events.event import Event
from ...runtime.types import NONE, FrameResult, Result
from ..camera_state import CameraState
from ..local_time import local
from ..site import Site
from ..state import Tally
from ..totals import DIRECTIONS
from .contract import BACKLOG, Reopen, Sink

FILES = re.compile(r"(?!\w+://).*\.\w{2,5}( and \d+ more)?( \(\d+\))?")  # a stream's name


class _Earlier(msgspec.Struct):
    source: str = ""
    age_ms: float | None = None  # of a live result


def open_sink(site: Site) -> Sink:
    """Files wait for a slow reader, and cameras cannot. A live run keeps the earlier lines."""
    sources = [stream.name for stream in site.streams]
    append = site.is_live or site.is_reloaded
    return Lines(site.config.jsonl, site.config.events, append, sources, site.is_live)


class Lines(Sink):
    name = "results"
    wants = (FrameResult, Event, Reopen, Tally)

    def __init__(
        self, jsonl: str | None, events: bool, append: bool, sources: Collection[str], is_live: bool
    ) -> None:
        """Unless it is to `append`, it replaces the lines of files, or of these `sources`."""
        self.fatal = (BrokenPipeError,) if is_live else (OSError,)  # a reader that has gone will not return
        self._is_live = is_live
        self._of_events = events
        self._as_json = jsonl is not None
        self._file = None
        self._outdated = False
        if jsonl not in (None, "-"):
            _check_destination(Path(jsonl), append, sources)
            self._file = _opened(Path(jsonl))
            self._outdated = not append and Path(jsonl).is_file()
        self._torn = _ends_in_mid_line(self._file or sys.stdout)

    def backlog(self) -> int:
        return BACKLOG if self._is_live else 0

    def items(self, record: FrameResult | Event | Reopen | Tally) -> Sequence[Result | Event | Reopen | str]:
        if isinstance(record, Tally):
            if not self._as_json:
                return _totals(record.camera)
            for line in _totals(record.camera):
                log.info("%s", line)
            return []
        if not isinstance(record, FrameResult):
            # A program that reads results as JSON expects nothing else.
            is_wanted = isinstance(record, Reopen) or self._of_events or (record.rule and not self._as_json)
            return [record] if is_wanted else []
        if self._file and self._outdated:  # only now, so that a run that gives nothing costs nothing
            self._file.truncate(0)
            self._outdated = self._torn = False
        return [] if self._of_events else record.results

    def send(self, item: Result | Event | Reopen | str) -> None:
        if isinstance(item, Reopen):
            self._reopen()
        else:
            self._write(item)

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

    def _write(self, item: Result | Event | str) -> None:
        line = (msgspec.json.encode(item).decode() if self._as_json else _readable(item)) + "\n"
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


def _totals(camera: CameraState) -> list[str]:
    def counted(labels: Counter[str], what: str) -> str:
        each = ", ".join(f"{count} {label}" for label, count in labels.most_common())
        return f"{labels.total()} {what}" + f" ({each})" * (len(labels) > 1)

    totals = camera.totals
    tracks = f"{totals.tracks} {'track' if totals.tracks == 1 else 'tracks'}"
    verdicts = ", ".join(f"{count} {label}" for label, count in totals.verdicts.most_common())
    lines = [f"Totals of {camera.name}: {verdicts or tracks}"]
    for line in camera.shapes.lines:
        lines.append(f"  {line}: " + ", ".join(counted(totals.of(line, each), each) for each in DIRECTIONS))
    for zone in camera.shapes.zones:
        stays = totals.of(zone).total()
        mean = f", of {totals.seconds.get(zone, 0) / stays:.1f} s on average" if stays else ""
        lines.append(f"  {zone}: {counted(totals.of(zone), 'stay' if stays == 1 else 'stays')}{mean}")
    return lines


def _readable(item: Result | Event | str) -> str:
    if isinstance(item, str):
        return item
    part = item.track if item.region is None else item.region
    where = f"{item.source}{'' if part is None else f' [{part}]'} #{item.frame}"
    if isinstance(item, Event):
        what = f"{local(item.moment):%Y-%m-%d %H:%M:%S} alert {item.rule}" if item.rule else item.label
        if item.event == "cross":
            return f"{where}  {what} crossed {item.line}, {item.direction}"
        if item.event == "verdict":
            return f"{where}  {what}" + (
                f", at {item.ood_score:.2f} of the threshold" if item.ood_score else ""
            )
        what += f" in {item.zone}" if item.zone else ""
        return f"{where}  {what} " + (
            "started" if item.duration_s is None else f"ended after {item.duration_s:.1f} s"
        )
    answer = f"{item.label} {item.score:.0%}" + f"  (was {item.raw_label})" * (item.raw_index != item.index)
    if item.labels is not None:
        answer = ", ".join(f"{label} {score:.0%}" for label, score in item.top[: len(item.labels)]) or NONE
    if item.spot:
        answer = f"{item.label}, at {item.ood_score:.2f} of the threshold"
        answer += (", spot " + ",".join(f"{number:g}" for number in item.spot)) * bool(item.ood)
    if item.shown_label != item.label:
        answer = f"unknown (nearest: {answer})"
    if item.track is not None and item.box:
        answer += " at " + ",".join(f"{number:g}" for number in item.box)
    if item.view_change:
        answer += f"  (camera {item.view_change})"
    return f"{where}  {answer}  [{item.gear}, {item.latency_ms:.1f} ms]"
