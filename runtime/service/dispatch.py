"""Passing messages, and the events that follow from them, to the outputs that want them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from ..messages import CameraFrame, Cameras, CameraStatus, CropResult, Message, TrackStatus
from .events import Rules, Tracker
from .outputs.contract import Output, Reopen
from .settling import Settler


class Dispatcher:
    def __init__(self, outputs: Collection[Output], rules: Rules) -> None:
        self._outputs, self._rules = outputs, rules
        self._trackers = defaultdict[str, dict[str | None, Tracker]](dict)
        self._settlers: dict[tuple[str, str], Settler] = {}  # by camera and track
        self._frigates: list[str] = []  # cameras

    def send(self, messages: Iterable[Message | Reopen]) -> None:
        for message in messages:
            _deliver([*self._following(message), message], self._outputs)

    def switch(self, outputs: Collection[Output], rules: Rules, cameras: Cameras) -> None:
        """Events go on, and a new output hears of those that have started."""
        self.send([cameras])
        trackers = [tracker for regions in self._trackers.values() for tracker in regions.values()]
        for tracker in (followers := [*trackers, *self._settlers.values()]):
            tracker.rules = rules
        new = [output for output in outputs if output not in self._outputs]
        self._outputs, self._rules = outputs, rules
        _deliver([cameras, *(event for tracker in followers for event in tracker.started)], new)

    def close(self) -> None:
        """Every event that started gets its end."""
        self.send([TrackStatus(camera, track, ended=True) for camera, track in self._settlers])
        own = [camera for camera, regions in self._trackers.items() if regions]
        self.send(CameraStatus(camera, "ended") for camera in (*own, *self._frigates))

    def _following(self, message: Message | Reopen) -> Iterator[object]:
        match message:
            case CropResult(camera, result=result) if result.track:
                yield result
                yield from self._settlers.setdefault((camera, result.track), Settler(self._rules)).see(
                    message
                )
            case TrackStatus(camera, track, ended) if settler := self._settlers.get((camera, track)):
                yield from settler.let_stand()
                if ended:
                    yield from self._settlers.pop((camera, track)).stop()
            case CropResult(camera, result=result):
                trackers = self._trackers[camera]
                if result.region not in trackers:
                    trackers[result.region] = Tracker(self._rules, camera, result.region)
                yield result
                yield from trackers[result.region].see(message)
            case CameraFrame(camera, skipped=skipped):
                for tracker in filter(None, map(self._trackers[camera].get, skipped)):
                    yield from tracker.see_again(message)
            case CameraStatus(camera, status) if status != "online":
                for tracker in self._trackers[camera].values():
                    yield from tracker.stop()
            case Cameras(streams, outdated):
                self._frigates = [stream.name for stream in streams if stream.origin is None]
                for key in [key for key in self._settlers if key[0] not in self._frigates]:
                    yield from self._settlers.pop(key).stop()
                for camera, region in outdated:
                    if tracker := self._trackers[camera].pop(region, None):
                        yield from tracker.stop()


def _deliver(messages: Iterable[object], outputs: Collection[Output]) -> None:
    for message in messages:
        for output in outputs:
            if isinstance(message, output.wants):
                output.send(message)
