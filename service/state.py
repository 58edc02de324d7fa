"""What is true of the site now. The service's loop changes it, and every other thread only reads."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..bundle import Manifest
from ..devices.camera_config import CameraConfig
from ..devices.sources import Stream
from ..devices.view_store import ViewStore
from ..runtime.events.event import Event, EventSettings
from ..runtime.events.machine import EventMachine, News
from ..runtime.governor.overload import Pace
from ..runtime.model import Model
from ..runtime.pipeline import Outdated
from ..runtime.types import CameraStatus, FrameResult, Result, TrackEnd


class TrackedCameras(NamedTuple):
    """The cameras of another program, which sends pictures of the objects that it tracks."""

    names: Sequence[str] | None  # until it has listed them
    reason: str | None  # why they are offline


Record = FrameResult | CameraStatus | TrackEnd | TrackedCameras


@dataclass
class CameraState:
    status: CameraStatus
    config: CameraConfig = field(default_factory=lambda: CameraConfig(moving=True))
    models: Collection[str | None] = ()
    has_tracks: bool = True  # so its pictures come now and then, and not at a steady rate
    last: FrameResult | None = None
    results: Mapping[str | None, Result] = field(default_factory=dict)  # by region; replaced, never changed
    frames: int = 0
    heard: float = 0  # the monotonic time of its last frame or status
    interval_s: float = 0  # before its last frame
    revision: int = 0  # counts the changes of its status and its open events

    @property
    def name(self) -> str:
        return self.status.camera

    @property
    def is_online(self) -> bool:
        return self.status.status == "online"

    def is_silent_for(self, seconds: float) -> bool:
        return self.is_online and not self.has_tracks and time.monotonic() - self.heard > seconds


class SiteState:
    def __init__(self) -> None:
        self.cameras: Mapping[str, CameraState] = {}  # replaced, never changed
        self.are_all_known = False  # not until a tracker has listed its cameras
        self.models: Mapping[str | None, Model] = {}
        self.events = EventMachine(EventSettings({}), time.monotonic, time.time)
        self.views = ViewStore()
        self.pace = Pace()
        self.revision = 0  # counts the changes of which cameras and models there are
        self.outdated: Outdated = set()  # by the last of those changes
        self._tracked_by: Collection[str | None] = ()
        self._is_listed = False

    def manifest(self, model: str | None) -> Manifest:
        return self.models[model].bundle.manifest

    def set_up(
        self,
        streams: Sequence[Stream],
        models: Mapping[str | None, Model],
        settings: EventSettings,
        outdated: Outdated,
        tracked_by: Collection[str | None] = (),
    ) -> list[News]:
        """At the start and after a reload. A tracker's objects go to the models `tracked_by`."""
        news = [each for place in outdated for each in self.events.end_place(*place)]
        self.models = models
        self.outdated = outdated
        self.events.settings = settings
        self._tracked_by = tracked_by
        self._is_listed &= bool(tracked_by)
        own = {}
        for name, _, config, _ in streams:
            old = self.cameras.get(name)
            own[name] = camera = old if old and not old.has_tracks else _new_camera(name)
            gone = {key.region for each, key in outdated if each == name}
            camera.results = {part: result for part, result in camera.results.items() if part not in gone}
            camera.config = config
            camera.models = [*config.crops_by_model()]
            camera.has_tracks = False
        return news + self._list(own, [name for name, each in self.cameras.items() if each.has_tracks])

    def take(self, record: Record) -> list[FrameResult | News]:
        """Returns what the sinks are to hear of it."""
        if isinstance(record, TrackedCameras):
            return [*self._on_tracked_cameras(record)]
        camera = self.cameras.get(record.camera)
        if not camera:
            return []
        now = time.monotonic()
        if isinstance(record, FrameResult):
            camera.results = {**camera.results, **{result.region: result for result in record.results}}
            camera.last = record
            camera.frames += 1
            camera.interval_s = now - camera.heard
            camera.heard = now
            return [record, *self._noted(self.events.see(record))]
        if isinstance(record, CameraStatus) and record != camera.status:
            camera.status = record
            camera.revision += 1
            camera.heard = now
        return [*self._noted(self.events.see(record))]

    def tick(self) -> list[News]:
        return self._noted(self.events.tick())

    def clear(self) -> None:
        """Nothing runs any more."""
        self.cameras = {}
        self.are_all_known = self._is_listed = False

    def _on_tracked_cameras(self, listed: TrackedCameras) -> list[FrameResult | News]:
        news = []
        if listed.names is not None and self._tracked_by:
            self._is_listed = True
            self.outdated = set()
            news += self._list(
                {n: each for n, each in self.cameras.items() if not each.has_tracks}, listed.names
            )
        for name in [name for name, camera in self.cameras.items() if camera.has_tracks]:
            news += self.take(CameraStatus(name, "offline" if listed.reason else "online", listed.reason))
        return news

    def _list(self, own: dict[str, CameraState], tracked: Sequence[str]) -> list[News]:
        cameras = dict(own)
        for name in tracked if self._tracked_by else ():
            if name not in own:
                cameras[name] = self.cameras.get(name) or _new_camera(name)
                cameras[name].models = self._tracked_by
        gone = [name for name, camera in self.cameras.items() if cameras.get(name) is not camera]
        self.cameras = cameras
        self.are_all_known = self._is_listed or not self._tracked_by
        self.revision += 1
        return [each for name in gone for each in self.events.end_camera(name)]

    def _noted(self, news: list[News]) -> list[News]:
        for event in news:
            if isinstance(event, Event):
                self.cameras[event.source].revision += 1
        return news


def _new_camera(name: str) -> CameraState:
    return CameraState(CameraStatus.connecting(name))
