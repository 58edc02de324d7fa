"""Which labels hold in a region, from answers that come many times a second and may flicker."""

from collections import Counter, defaultdict, deque

from ..types import Result
from .event import EventSettings, Sighting

MAJORITY = 0.7
LINGER = 4  # a label must be gone this many times as long as it took to start


class LabelDebouncer:
    patience_s = None

    def __init__(self, is_photo: bool) -> None:
        self.holding: dict[str, Sighting] = {}
        self._is_photo = is_photo
        # A multi-label model has a lane for each label in sight, and any other has one for all.
        self._lanes = defaultdict[str | None, _Lane](_Lane)

    def see(self, result: Result, sighting: Sighting, settings: EventSettings) -> dict[str, float]:
        scores = settings.counting(result)
        debounce_s = settings.debounce_for(self._is_photo)
        shown: dict[str | None, str | None] = {label: label for label in scores}
        if result.labels is None:
            shown = {None: next(iter(scores), None)}
        for key in self._lanes | shown:
            self._lanes[key].see(shown.get(key), sighting, debounce_s)
            if key not in shown and self._lanes[key].is_idle():
                del self._lanes[key]
        self.holding = dict(lane.held for lane in self._lanes.values() if lane.held)
        return scores

    def settle(self) -> None:
        """Time without frames is no evidence, so a label that has not lasted by now begins again."""
        for lane in self._lanes.values():
            lane.forget_recent()


class _Lane:
    """One label holds at a time. None stands for a frame in which no label counts."""

    def __init__(self) -> None:
        self.held: tuple[str, Sighting] | None = None  # with where it first showed
        self._recent: deque[tuple[str | None, Sighting]] = deque()
        self._counts = Counter[str | None]()
        self._last_seen: float | None = None  # the held label, or the first frame after a gap
        self._misses = 0

    def forget_recent(self) -> None:
        self._recent.clear()
        self._counts.clear()
        self._last_seen = None

    def is_idle(self) -> bool:
        return not self.held and self._counts[None] == len(self._recent)

    def see(self, label: str | None, sighting: Sighting, debounce_s: float) -> None:
        self._remember(label, sighting, debounce_s)
        is_held = self.held and self.held[0] == label
        if label is not None and not is_held and self._has_majority(label, debounce_s):
            self.held = label, next(first for shown, first in self._recent if shown == label)
            is_held = True
        if is_held:
            self._last_seen = sighting.clock
            self._misses = 0
            return
        self._misses += 1
        if self._last_seen is None:
            self._last_seen = sighting.clock
        # One stray frame ends nothing, however far apart frames are.
        if self._misses > 1 and sighting.clock - self._last_seen >= LINGER * debounce_s:
            self.held = None

    def _remember(self, label: str | None, sighting: Sighting, debounce_s: float) -> None:
        self._recent.append((label, sighting))
        self._counts[label] += 1
        while len(self._recent) > 1 and sighting.clock - self._recent[1][1].clock >= debounce_s:
            self._counts[self._recent.popleft()[0]] -= 1

    def _has_majority(self, label: str, debounce_s: float) -> bool:
        is_long_enough = self._recent[-1][1].clock - self._recent[0][1].clock >= debounce_s
        return is_long_enough and self._counts[label] >= MAJORITY * len(self._recent)
