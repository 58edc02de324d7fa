"""Telling Frigate the label of each event that starts, once."""

from functools import partial

from ...runtime.events.event import Event
from ...runtime.events.voter import SAY_NOTHING
from ...runtime.types import UNKNOWN
from ..mqtt.connection import Connection
from ..sinks.contract import Sink
from .api import LONGEST_SUB_LABEL
from .client import FrigateClient

REMEMBERED = 1024  # objects


class SubLabels(Sink):
    name = "frigate"
    wants = (Event,)

    def __init__(self, client: FrigateClient, broker: Connection) -> None:
        self._client = client
        self._broker = broker
        self._waiting: dict[str, Event] = {}
        self._posted: dict[str, object] = {}  # for each object that was heard of since the last reload

    def problem(self) -> str | None:
        broker = self._broker.trouble and f"the broker is not connected: {self._broker.trouble}"
        return self._client.down or broker or self._client.refusal

    def send(self, item: Event) -> None:
        self._client.call_soon(self._on_event, item)

    def _on_event(self, event: Event) -> None:
        is_answer = event.event == "start" and event.label.lower() not in {UNKNOWN, *SAY_NOTHING}
        if is_answer and not event.rule and event.track in self._posted:
            if event.track not in self._waiting:
                self._client.spawn(self._post(event.track))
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
            post = partial(self._client.api.set_sub_label, track, label, start.score)
            if label != self._posted.get(track) and await self._client.persist(post):
                self._client.refusal = None
                self.remember(track, label)
        del self._waiting[track]
