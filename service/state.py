"""What is true of the site now. The service's loop changes it, and every other thread only reads."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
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

TRACKED = CameraConfig(moving=True)  # a picture of one object has no regions and no usual view


class TrackedCameras(NamedTuple):
    """The cameras of another program, which sends pictures of the objects that it tracks."""

    names: Sequence[str] | None  # until it has listed them
    reason: str | None  # why they are offline


Record = FrameResult | CameraStatus | TrackEnd | TrackedCameras


@dataclass
class CameraState:
    status: CameraStatus
    config: CameraConfig
    models: Collection[str | None]
    has_tracks: bool  # so its pictures come now and then, and not at a steady rate
    last: FrameResult | None = None
    results: Mapping[str | None, Result] = field(default_factory=dict)  # by region; replaced, never changed
    gear: str | None = None  # of its last result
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
            own[name] = CameraState(CameraStatus.connecting(name), config, [*config.crops_by_model()], False)
            old = self.cameras.get(name)
            if old and not old.has_tracks:
                gone = {key.region for camera, key in outdated if camera == name}
                kept = {part: result for part, result in old.results.items() if part not in gone}
                own[name] = replace(old, config=config, models=own[name].models, results=kept)
        return news + self._list(own, [name for name, each in self.cameras.items() if each.has_tracks])

    def update(self, record: Record) -> list[FrameResult | News]:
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
            camera.gear = record.results[-1].gear if record.results else camera.gear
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
        self.models = {}
        self.pace = Pace()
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
            news += self.update(CameraStatus(name, "offline" if listed.reason else "online", listed.reason))
        return news

    def _list(self, own: dict[str, CameraState], tracked: Sequence[str]) -> list[News]:
        cameras = dict(own)
        for name in tracked if self._tracked_by else ():
            if name not in own:
                new = CameraState(CameraStatus.connecting(name), TRACKED, self._tracked_by, True)
                old = self.cameras.get(name)
                cameras[name] = replace(old, models=self._tracked_by) if old and old.has_tracks else new
        gone = [
            n
            for n, old in self.cameras.items()
            if n not in cameras or cameras[n].has_tracks != old.has_tracks
        ]
        self.cameras = cameras
        self.are_all_known = self._is_listed or not self._tracked_by
        self.revision += 1
        return [each for name in gone for each in self.events.end_camera(name)]

    def _noted(self, news: list[News]) -> list[News]:
        for event in news:
            if isinstance(event, Event):
                self.cameras[event.source].revision += 1
        return news
