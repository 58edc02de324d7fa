"""Telling Frigate the label of each event that starts, once."""

from functools import partial

from .....bundle.manifest import UNTAUGHT
from ....result import BACKGROUND, NONE, UNKNOWN
from ...events import Event
from .api import LONGEST_SUB_LABEL
from .link import Link

NO_ANSWER = {UNKNOWN, NONE, BACKGROUND, UNTAUGHT}
REMEMBERED = 1024  # objects


class SubLabels:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: dict[str, Event] = {}
        self._posted: dict[str, object] = {}

    def see(self, event: Event) -> None:
        if event.track and event.event == "start" and event.label.lower() not in NO_ANSWER:
            if event.track not in self._waiting:
                self._link.spawn(self._post(event.track))
            self._waiting[event.track] = event

    def remember(self, track: str, sub_label: object) -> None:
        if sub_label:
            self._posted[track] = sub_label
            if len(self._posted) > REMEMBERED:
                del self._posted[next(iter(self._posted))]

    async def _post(self, track: str) -> None:
        """One at a time for each object, since the last to arrive wins."""
        start = None
        while start is not self._waiting[track]:
            start = self._waiting[track]
            label = start.label[:LONGEST_SUB_LABEL]
            post = partial(self._link.api.set_sub_label, track, label, start.score)
            if label != self._posted.get(track) and await self._link.persist(post):
                self._link.refusal = None
                self.remember(track, label)
        del self._waiting[track]
