"""Passing what was seen, and the events that follow from it, to the outputs that want them."""

from collections.abc import Iterable, Sequence

from ..watching import Presence, Scene, Sighting
from .events import Rules, Tracker
from .outputs.contract import Output


class Dispatcher:
    def __init__(self, outputs: Sequence[Output], rules: Rules) -> None:
        self._outputs, self._rules = outputs, rules
        self._trackers: dict[str, dict[str | None, Tracker]] = {}

    def hear(self, news: Presence | Scene | Sighting) -> None:
        trackers = self._trackers.setdefault(news.camera, {})
        if isinstance(news, Sighting):
            if (region := news.result.region) not in trackers:
                trackers[region] = Tracker(self._rules, news.camera, region)
            self._send([news.result, *trackers[region].see(news)])
        elif isinstance(news, Scene):
            still = (trackers[region] for region in news.skipped if region in trackers)
            self._send(event for tracker in still for event in tracker.see_again(news.frame))
        else:
            self._send(event for tracker in trackers.values() for event in tracker.stop())
        self._send([news])

    def close(self) -> None:
        """Every event that started gets its end."""
        for camera in self._trackers:
            self.hear(Presence(camera, "ended"))

    def _send(self, items: Iterable[object]) -> None:
        for item in items:
            for output in self._outputs:
                if isinstance(item, output.wants):
                    output.send(item)
