"""What is true of one camera now."""

import statistics
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..devices.camera_config import CameraConfig
from ..devices.shapes import NO_SHAPES, Shapes
from ..devices.sources import Stream
from ..runtime.events.debouncer import LINGER
from ..runtime.events.event import Event, EventSettings
from ..runtime.events.machine import AWAY_S
from ..runtime.types import CameraStatus, FrameResult, Result
from .totals import Totals

INTERVALS = 15  # that the usual one is judged from
MISSED_FRAMES = 3
LEAST_GAP_S = 3.0
FIRST_GAP_S = 3600.0  # while no interval is known


class Coverage:
    """The time for which a camera's answers are evidence. Times are Unix times."""

    def __init__(self) -> None:
        self.since: float | None = None  # when the present unbroken run of answers began
        self.steady_since: float | None = None  # the same, or when its regions or models last changed
        self.last: float | None = None  # answer
        self.usual_s = 0.0  # between answers
        self._is_known = False
        self._intervals = deque[float](maxlen=INTERVALS)

    @property
    def longest_interval_s(self) -> float:
        """Anything longer is time without an answer."""
        return max(LEAST_GAP_S, MISSED_FRAMES * self.usual_s) if self._intervals else FIRST_GAP_S

    @property
    def patience_s(self) -> float:
        """After a longer gap, what came before it no longer counts."""
        return max(AWAY_S, self.longest_interval_s)

    def expect(self, interval_s: float, is_known: bool) -> None:
        """One that `is_known` from a whole archive stays, or many lost photos would pass for the usual."""
        self._is_known = is_known
        self._intervals.extend([interval_s] * (INTERVALS // 2 + 1))
        self.usual_s = interval_s

    def is_out_of_patience(self, moment: float) -> bool:
        """A clock that was set back counts as a long gap."""
        return self.last is not None and not -LEAST_GAP_S < moment - self.last <= self.patience_s

    def is_broken_at(self, moment: float) -> bool:
        if self.since is None or self.last is None:
            return True
        return not -LEAST_GAP_S < moment - self.last <= self.longest_interval_s

    def see(self, moment: float) -> None:
        learns = self.since is not None and not self._is_known
        if self.is_broken_at(moment):
            self.since = self.steady_since = moment
        self.steady_since = self.steady_since or moment
        if learns and self.last is not None and moment > self.last:
            self._intervals.append(moment - self.last)
            self.usual_s = statistics.median_low(self._intervals)
        self.last = moment

    def interrupt(self) -> None:
        self.since = self.steady_since = None


@dataclass
class CameraState:
    status: CameraStatus
    config: CameraConfig
    models: Collection[str | None]
    stream: Stream | None  # None for a camera of another program, which sends pictures of its tracks
    last: FrameResult | None = None
    results: Mapping[str | None, Result] = field(default_factory=dict)  # by region; replaced, never changed
    verdicts: Mapping[str | None, Event] = field(default_factory=dict)  # the last of each region; likewise
    gear: str | None = None  # of its last result
    frames: int = 0
    heard: float = 0  # the monotonic time of its last frame or status
    interval_s: float = 0  # before its last frame
    revision: int = 0  # counts the changes of its status, its open events and its alerts
    counts: dict[str, int] = field(default_factory=dict)  # of its open events; replaced, never changed
    in_zones: dict[str, Counter[str]] = field(default_factory=dict)  # its open stays' labels; likewise
    worth_a_check: Mapping[str | None, str] = field(default_factory=dict)  # why, by model; likewise
    totals: Totals = field(default_factory=Totals)
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def name(self) -> str:
        return self.status.camera

    @property
    def shapes(self) -> Shapes:
        return self.config.tracking.shapes if self.config.tracking else NO_SHAPES

    @property
    def has_tracks(self) -> bool:
        return self.is_foreign or bool(self.config.tracking)

    @property
    def is_foreign(self) -> bool:
        """Another program's, so its pictures come now and then, and not at a steady rate."""
        return self.stream is None

    @property
    def is_live(self) -> bool:
        return not self.stream or self.stream.live

    @property
    def is_online(self) -> bool:
        return self.status.status == "online"

    def is_silent_for(self, seconds: float) -> bool:
        return self.is_online and not self.is_foreign and time.monotonic() - self.heard > seconds

    def is_settled(self, settings: EventSettings) -> bool:
        """Whether it has answered for long enough that a label which shows has its event."""
        since, last = self.coverage.steady_since, self.coverage.last
        is_photo = bool(self.last and self.last.frame.still)
        return since is not None and (last or 0) - since >= LINGER * settings.debounce_for(is_photo)
