"""Telling Frigate the label of each event that starts, once."""

from functools import partial

from ....result import UNKNOWN
from ...events import Event
from ...settling import SAY_NOTHING
from .api import LONGEST_SUB_LABEL
from .link import Link

REMEMBERED = 1024  # objects


class SubLabels:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: dict[str, Event] = {}
        self._posted: dict[str, object] = {}  # for each object that was heard of since the last reload

    def see(self, event: Event) -> None:
        is_answer = event.event == "start" and event.label.lower() not in {UNKNOWN, *SAY_NOTHING}
        if is_answer and event.track and event.track in self._posted:
            if event.track not in self._waiting:
                self._link.spawn(self._post(event.track))
            self._waiting[event.track] = event

    def remember(self, track: str, sub_label: object) -> None:
        earlier = self._posted.pop(track, None)
        self._posted[track] = sub_label or earlier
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
