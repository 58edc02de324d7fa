"""A line for each result or event, readable or as JSON, on stdout or in a file."""

import sys
from pathlib import Path

import msgspec

from ....bundle.manifest import MANIFEST
from ....core.errors import GearshiftError
from ....core.files import StrPath
from ...result import Result
from ..events import Event


class Lines:
    def __init__(self, jsonl: StrPath | None, events: bool, live: bool) -> None:
        """A live run appends to its file, so that restarting a service loses nothing."""
        self._kind = Event if events else Result
        self._as_json = jsonl is not None
        self._file = None
        self._outdated = self._torn = False
        if jsonl not in (None, "-"):
            _check_destination(Path(jsonl))
            self._file = Path(jsonl).open("ab", buffering=0)  # noqa: SIM115
            self._outdated = not live and Path(jsonl).is_file()
        self.wants: tuple[type, ...] = (self._kind, Result) if self._outdated else (self._kind,)

    def send(self, news: Result | Event) -> None:
        if self._file and self._outdated:  # only now, so that a run that gives nothing costs nothing
            self._file.truncate(0)
            self._outdated = False
        if isinstance(news, self._kind):
            self._write(news)

    def _write(self, news: Result | Event) -> None:
        line = (msgspec.json.encode(news).decode() if self._as_json else _readable(news)) + "\n"
        # Unbuffered where it can be: a write that is stuck then holds no lock that exiting needs.
        if raw := self._file or getattr(getattr(sys.stdout, "buffer", None), "raw", None):
            data = b"\n" * self._torn + line.encode()
            while data:
                data = data[raw.write(data) :]
                self._torn = bool(data)  # if the disk fills now, the next line must not join this one
        else:
            print(line, end="", flush=True)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _check_destination(path: Path) -> None:
    """`run --jsonl *.jpg` is an easy slip, and must not cost the first photo."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(1) != b"{" or path.name == MANIFEST:
                raise GearshiftError(
                    f"{path} holds no earlier results, so it was left alone. Name another --jsonl."
                )


def _readable(news: Result | Event) -> str:
    where = f"{news.source}{f' [{news.region}]' if news.region else ''} #{news.frame}"
    if isinstance(news, Event):
        return f"{where}  {news.label} " + (
            "started" if news.duration_s is None else f"ended after {news.duration_s:.1f} s"
        )
    answer = f"{news.label} {news.score:.0%}" + f"  (was {news.raw_label})" * (news.raw_index != news.index)
    if news.ood:
        answer = f"unknown (nearest: {answer})"
    return f"{where}  {answer}  [{news.gear}, {news.latency_ms:.1f} ms]"
