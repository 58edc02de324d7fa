"""The frames of many streams, as they fall due: files in turn, then all that is live together."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from ...core import GearshiftError, log
from ..camera_config import Demand
from ..vision import Scale
from .feed import Feed
from .files import read_ahead, read_stills, read_video
from .streams import Frame, Frames, Offline, Status, Stream

IDLE_S = 0.25  # between rounds, where nothing arrives
RELEASE_S = 1.0  # for cameras to let go; one that hangs is left to its timeout

Arrival = tuple[str, Frame | Status | Offline]  # with its stream's name


class Reader:
    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = streams
        self._demand = Demand()
        self._files = read_ahead(self._read_files([stream for stream in streams if not stream.live]))
        self._lock = threading.RLock()  # entered directly, as a signal could leave it held inside Condition
        self._changed = threading.Condition(self._lock)
        self._woken = False
        self._feeds: dict[str, Feed] | None = None  # they start when the files are done
        self._ended: set[str] = set()
        self.is_endless = False  # whether empty rounds go on after the last stream
        self._total = sum(len(each.origin) if isinstance(each.origin, list) else 1 for each in streams)
        self._failures = 0
        self._first_failure: GearshiftError | None = None

    def rounds(self) -> Iterator[Iterator[Arrival]]:
        """Each round has at most one item of a stream, the longest wait first. What is not taken stays.

        Unreadable files are logged, and raised after the last round.
        """
        for arrival in self._files:
            yield iter([arrival])
        self._feeds = {}
        self.change(self._streams)
        while self.is_endless or self._feeds.keys() - self._ended:
            with self._lock:
                if not (self._woken or self._waiting()):
                    self._changed.wait(IDLE_S)
                waiting = self._waiting()
                self._woken = False
            yield self._take(waiting)
        if self._first_failure and self._total == 1:
            raise self._first_failure
        if self._failures:
            raise GearshiftError(
                f"{self._failures} of {self._total} files could not be read. Replace or remove them."
            )

    def change(self, streams: Sequence[Stream]) -> None:
        """Call this between rounds. A live stream with the same name and origin stays connected."""
        self._streams = streams
        if self._feeds is None:
            return
        origins = {stream.name: stream.origin for stream in streams if stream.live}
        for feed in [feed for feed in self._feeds.values() if origins.get(feed.name) != feed.origin]:
            self._feeds.pop(feed.name).stop()
            self._ended.discard(feed.name)
        for stream in streams:
            demand = self._demand._replace(config=stream.config)
            if stream.name in self._feeds:
                self._feeds[stream.name].demand = demand
            elif stream.live:
                self._feeds[stream.name] = Feed(stream, demand, self._changed)

    def ask_for(self, demand: Demand) -> None:
        """What the run now needs of every live stream."""
        if demand != self._demand:
            self._demand = demand
            self.change(self._streams)

    def has_frames_waiting(self) -> bool:
        """Only live streams count."""
        return any(feed.waiting_since for feed in (self._feeds or {}).values())

    def wake(self) -> None:
        """From any thread: give a round now, even an empty one."""
        with self._lock:
            self._woken = True
            self._changed.notify()

    def close(self) -> None:
        self._files.close()
        feeds = (self._feeds or {}).values()
        give_up = time.monotonic() + RELEASE_S
        for feed in feeds:
            feed.stop()
        for feed in feeds:
            feed.thread.join(max(0, give_up - time.monotonic()))
            if feed.dropped:
                log.info("Dropped %d frames of %s to stay in real time", feed.dropped, feed.name)

    def _waiting(self) -> list[Feed]:
        feeds = (self._feeds or {}).values()
        for feed in feeds:
            feed.check_silence()
        waiting = (feed for feed in feeds if feed.waiting_since)
        return sorted(waiting, key=lambda feed: feed.waiting_since or 0)

    def _take(self, feeds: Sequence[Feed]) -> Iterator[Arrival]:
        for feed in feeds:
            with self._lock:
                item = feed.take()
            if item == "ended":
                self._ended.add(feed.name)
                if isinstance(feed.error, GearshiftError):
                    self._report(feed.error)
                elif feed.error:
                    raise feed.error
            if item:
                yield feed.name, item

    def _read_files(self, streams: Sequence[Stream]) -> Generator[Arrival, None, None]:
        """Files with one name are parts of one camera's recording, and its clock runs on through them."""
        for name, parts in groupby(streams, attrgetter("name")):
            yield name, "online"
            began = None
            reached = 0.0
            for at, stream in enumerate(parts):
                try:
                    with closing(self._frames_of(stream, reached)) as frames:
                        for frame in frames:
                            began = began or frame.unix_time - frame.clock
                            reached = 0 if frame.still else frame.unix_time + 1 / frame.fps
                            yield name, replace(frame, clock=frame.unix_time - began) if at else frame
                except GearshiftError as error:
                    self._report(error)
            yield name, "ended"

    def _frames_of(self, stream: Stream, after: float) -> Frames:
        origin = stream.origin
        assert isinstance(origin, Path | list)
        if isinstance(origin, Path):
            return read_video(origin, stream.name, start=stream.start, after=after)
        return read_stills(
            origin, Scale(origin), self._report, bool(stream.config.regions or stream.config.tracking)
        )

    def _report(self, error: GearshiftError) -> None:
        self._failures += 1
        self._first_failure = self._first_failure or error
        if self._total > 1:
            log.warning("%s", error)
