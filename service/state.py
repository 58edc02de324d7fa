"""What is true of the site now. The service's loop changes it, and every other thread only reads."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..bundle import Manifest
from ..core import GearshiftError, log
from ..devices.camera_config import CameraConfig
from ..devices.sources import Stream
from ..devices.view_store import ViewStore
from ..runtime.events.event import Event, EventSettings
from ..runtime.events.machine import EventMachine, News
from ..runtime.governor.overload import Pace
from ..runtime.model import Model
from ..runtime.pipeline import Outdated
from ..runtime.triggers import Trigger, Triggers
from ..runtime.types import CameraStatus, FrameResult, Place, TrackEnd, Verdict
from .camera_state import CameraState
from .drift.monitor import DriftMonitor
from .rules.alerts import Alerts
from .totals import Totals, today

FEW_LABELS = 32  # a model with more gets no count, and no entity, for a label that does not hold
TRIGGER_S = 3.0  # that a trigger waits for a frame, unless there is a deadline
TRACKED = CameraConfig(moving=True)  # a picture of one object has no regions and no usual view


class TrackedCameras(NamedTuple):
    """The cameras of another program, which sends pictures of the objects that it tracks."""

    names: Sequence[str] | None  # until it has listed them
    reason: str | None  # why they are offline


class Tally(NamedTuple):
    """A recording has ended, in which objects were followed or parts were judged."""

    camera: CameraState


class Refusal(NamedTuple):
    """The set-up that was asked for does not run, so the last good one answers."""

    reason: str
    models: Collection[str | None]  # whose bundles are to blame; empty if it is not known which


Record = FrameResult | Verdict | CameraStatus | TrackEnd | TrackedCameras


class SiteState:
    def __init__(self) -> None:
        self.cameras: Mapping[str, CameraState] = {}  # replaced, never changed
        self.are_all_known = False  # not until a tracker has listed its cameras
        self.models: Mapping[str | None, Model] = {}
        self.events = EventMachine(EventSettings({}), time.monotonic, time.time)
        self.alerts = Alerts(self.events)
        self.views = ViewStore()
        self.triggers = Triggers()
        self.pace = Pace()
        self.drift = DriftMonitor()
        self.refusal: Refusal | None = None  # any thread may set it
        self.revision = 0  # counts the changes of which cameras and models there are
        self.outdated: Outdated = set()  # by the last of those changes
        self._tracked_by: Collection[str | None] = ()
        self._is_listed = False
        self._is_stopping = False

    def manifest(self, model: str | None) -> Manifest:
        return self.models[model].bundle.manifest

    def name_of(self, model: str | None) -> str:
        return model or self.models[model].bundle.short_name

    def can_be_checked(self, model: str | None) -> bool:
        return model not in self.events.settings.untaught and self.manifest(model).picks_one_class

    def error_of(self, model: str | None) -> str | None:
        """Why another version answers than the one that was asked for."""
        refusal = self.refusal
        return refusal.reason if refusal and (model in refusal.models or not refusal.models) else None

    def counts(self, camera: CameraState) -> dict[str, int]:
        """How many of its regions or tracks have each label now. It is empty while that is not known."""
        if not (camera.is_online and (camera.counts or camera.is_settled(self.events.settings))):
            return {}
        return dict.fromkeys(self.counted_labels(camera), 0) | camera.counts

    def counted_labels(self, camera: CameraState) -> list[str]:
        """Those that have a count even when it is zero."""
        settings = self.events.settings
        if settings.inspected(camera.config) == camera.config.parts:
            return []
        if camera.config.tracking:
            labels = settings.labels_in(camera.config, None)
            return labels if len(labels) <= FEW_LABELS else []
        models = [
            model for model in camera.models if model in settings.bundles and not settings.inspects(model)
        ]
        few = [model for model in models if len(settings.bundles[model].manifest.labels) <= FEW_LABELS]
        return [*dict.fromkeys(label for model in few for label in settings.labels(model))]

    def labels(self, camera: CameraState) -> list[str]:
        """All that its events can have."""
        settings = self.events.settings
        if camera.config.tracking:
            return settings.labels_in(camera.config, None)
        return [*dict.fromkeys(label for model in camera.models for label in settings.labels(model))]

    def inspected(self, camera: CameraState) -> list[str | None]:
        return [] if camera.is_foreign else self.events.settings.inspected(camera.config)

    def verdicts_today(self, camera: CameraState) -> dict[str, int]:
        """By label. It is empty for a camera that inspects nothing."""
        parts = self.inspected(camera)
        labels = (label for part in parts for label in self.events.settings.labels_in(camera.config, part))
        return {label: camera.totals.verdicts[label] for label in labels}

    def trigger(self, name: str | None, region: str | None, part: str | None) -> Trigger:
        """Ask for a verdict, from any thread. A camera or a region that leaves no doubt need not be named."""
        cameras = (each for each in self.cameras.values() if each.is_live and each.config.judge == "triggers")
        places = [(camera.name, each) for camera in cameras for each in self.inspected(camera)]
        if not places:
            raise GearshiftError("No camera waits for triggers. Run a live inspector with --judge triggers.")
        named = [place for place in places if name in (None, place[0]) and region in (None, place[1])]
        if len(named) != 1:
            listed = "; ".join(", ".join(filter(None, place)) for place in places[:12])
            raise GearshiftError(f"Name one camera, and its region, that waits for triggers: {listed}.")
        self.triggers.put(trigger := Trigger(*named[0], part))
        return trigger

    def unanswered(self, deadline_ms: float | None) -> list[Verdict]:
        """For the triggers that no frame can answer in time."""
        oldest = time.monotonic() - (deadline_ms / 1000 if deadline_ms else TRIGGER_S)

        def is_lost(trigger: Trigger) -> bool:
            camera = self.cameras.get(trigger.camera)
            return trigger.asked < oldest or not (camera and camera.is_online) or self._is_stopping

        verdicts = []
        for trigger in self.triggers.take(is_lost):
            camera = self.cameras.get(trigger.camera)
            if camera and trigger.region in self.inspected(camera):
                place = Place(trigger.region, model=camera.config.model_of(trigger.region))
                verdicts.append(Verdict(trigger.camera, place, None, trigger=trigger))
            else:  # a reload has removed it
                trigger.answer.set_result(None)
        return verdicts

    def go_on_from(self, totals: Mapping[str, Totals]) -> None:
        """For the cameras that have only just started."""
        for name, own in totals.items():
            if not self.cameras[name].totals.day:
                self.cameras[name].totals = own

    def set_up(
        self,
        streams: Sequence[Stream],
        models: Mapping[str | None, Model],
        settings: EventSettings,
        outdated: Outdated,
        tracked_by: Collection[str | None] = (),
        fps: float | None = None,
    ) -> list[News]:
        """At the start and after a reload. A tracker's objects go to the models `tracked_by`."""
        news = [each for place in outdated for each in self.events.end_place(*place)]
        self.models = models
        self.outdated = outdated
        self.events.settings = settings
        self._tracked_by = tracked_by
        self._is_listed &= bool(tracked_by)
        own = {}
        for stream in streams:
            name, config = stream.name, stream.config
            own[name] = CameraState(CameraStatus.connecting(name), config, [*config.crops_by_model()], stream)
            old = self.cameras.get(name)
            if old and not old.is_foreign:
                gone = {key.region for camera, key in outdated if camera == name and key.track is None}
                kept = {part: result for part, result in old.results.items() if part not in gone}
                own[name] = replace(old, config=config, models=own[name].models, stream=stream, results=kept)
                if gone or config != old.config:  # the events of those regions have yet to start
                    old.coverage.steady_since = None
            if interval_s := (fps and 1 / fps) if stream.live else stream.interval_s:
                own[name].coverage.expect(interval_s, not stream.live)
        return self._noted(news) + self._list(own, [n for n, each in self.cameras.items() if each.is_foreign])

    def update(self, record: Record) -> list[FrameResult | News | Tally]:
        """Returns what the sinks are to hear of it."""
        if isinstance(record, TrackedCameras):
            return [*self._on_tracked_cameras(record)]
        camera = self.cameras.get(record.camera)
        if not camera:
            return []
        if isinstance(record, FrameResult):
            return [*self._on_frame(camera, record)]
        news = self.events.see(record)
        tally = []
        if isinstance(record, Verdict):
            news += self._on_verdict(camera, record, news)
        if isinstance(record, TrackEnd):
            camera.totals = replace(camera.totals, tracks=camera.totals.tracks + 1)
        if isinstance(record, CameraStatus) and record != camera.status:
            camera.status = record
            camera.revision += 1
            camera.heard = time.monotonic()
            if not camera.is_online:
                camera.coverage.interrupt()
            if record.status == "ended" and not (camera.is_live and self._is_stopping):
                news += self.alerts.end_all(camera)
                counts = camera.config.tracking or camera.totals.verdicts
                tally += [Tally(camera)] * bool(counts and camera.frames and not self._is_stopping)
        return [*self._noted(news), *tally]

    def tick(self) -> list[News]:
        """What follows from the passing of time, and not from a frame."""
        news = self.events.tick()
        now = time.time()
        self.drift.tick()
        for camera in self.cameras.values():
            self._note_drift(camera)
            if camera.totals.day and camera.totals.day != today():
                camera.totals = Totals(today())
                camera.revision += 1
            if camera.is_foreign and camera.is_online:
                camera.coverage.see(now)
            is_idle = camera.is_foreign or camera.coverage.since is None
            if is_idle and camera.is_live and camera.status.status != "ended":
                news += self.alerts.see(camera, now)
        return self._noted(news)

    def stop(self) -> list[FrameResult | News | Tally]:
        """Every event gets its end, but a live camera's alerts wait for the next start."""
        self._is_stopping = True
        records = [*self.unanswered(None), *(CameraStatus(name, "ended") for name in self.cameras)]
        return [each for record in records for each in self.update(record)]

    def clear(self) -> None:
        """Nothing runs any more."""
        self.cameras = {}
        self.models = {}
        self.refusal = None
        self.pace = Pace()
        self.alerts = Alerts(self.events)
        self.are_all_known = self._is_listed = self._is_stopping = False

    def _on_frame(self, camera: CameraState, record: FrameResult) -> list[FrameResult | News]:
        moment = record.frame.unix_time
        coverage = camera.coverage
        is_evidence = not (record.frame.is_in_doubt or camera.is_foreign)
        earlier: list[News] = []
        if is_evidence and coverage.is_out_of_patience(moment):
            earlier += self.events.start_afresh(camera.name)
        is_away = record.frame.view_change or (is_evidence and coverage.is_broken_at(moment))
        if is_away and coverage.last and not camera.is_live:
            earlier += self.alerts.pass_gap(camera, coverage.last, moment)

        now = time.monotonic()
        camera.results = {**camera.results, **{result.region: result for result in record.results}}
        camera.last = record
        camera.gear = record.detector_gear or (record.results[-1].gear if record.results else camera.gear)
        camera.frames += 1
        camera.interval_s = now - camera.heard
        camera.heard = now
        self.drift.see(record)
        news = self.events.see(record)
        if is_evidence:
            coverage.see(moment)
            news += self.alerts.see(camera, moment, news)
        elif camera.is_foreign and camera.is_online:
            news += self.alerts.see(camera, time.time(), news)
        return [*self._noted(earlier), record, *self._noted(news)]

    def _note_drift(self, camera: CameraState) -> None:
        reasons = {model: why for model in camera.models if (why := self.drift.reason(camera.name, model))}
        if reasons != camera.worth_a_check:
            for model in reasons.keys() - camera.worth_a_check.keys():
                log.warning("%s is worth a check at %s. %s", self.name_of(model), camera.name, reasons[model])
            camera.worth_a_check = reasons
            camera.revision += 1

    def _on_verdict(self, camera: CameraState, verdict: Verdict, news: list[News]) -> list[News]:
        [event] = (each for each in news if isinstance(each, Event))
        camera.verdicts = {**camera.verdicts, event.region: event}
        if verdict.trigger:
            verdict.trigger.answer.set_result(event)
        return self.alerts.see(camera, event.moment, news)

    def _on_tracked_cameras(self, listed: TrackedCameras) -> list[FrameResult | News]:
        news = []
        if listed.names is not None and self._tracked_by:
            self._is_listed = True
            self.outdated = set()
            news += self._list(
                {n: each for n, each in self.cameras.items() if not each.is_foreign}, listed.names
            )
        for name in [name for name, camera in self.cameras.items() if camera.is_foreign]:
            reason = listed.reason
            if not reason and listed.names is not None and name not in listed.names:
                reason = "A rule names it, but neither the config nor Frigate has such a camera."
                if reason != self.cameras[name].status.reason:
                    log.warning("%s is offline. %s", name, reason)
            news += self.update(CameraStatus(name, "offline" if reason else "online", reason))
        return news

    def _list(self, own: dict[str, CameraState], tracked: Sequence[str]) -> list[News]:
        cameras = dict(own)
        # A rule about an outage needs its camera even while the tracker is away.
        for name in (*tracked, *self.alerts.cameras) if self._tracked_by else ():
            if name not in own:
                new = CameraState(CameraStatus.connecting(name), TRACKED, self._tracked_by, None)
                old = self.cameras.get(name)
                cameras[name] = replace(old, models=self._tracked_by) if old and old.is_foreign else new
        gone = [
            n
            for n, old in self.cameras.items()
            if n not in cameras or cameras[n].is_foreign != old.is_foreign
        ]
        self.cameras = cameras
        self.are_all_known = self._is_listed or not self._tracked_by
        self.revision += 1
        return [each for name in gone for each in self.events.end_camera(name)]

    def _noted(self, news: list[News]) -> list[News]:
        events = [event for event in news if isinstance(event, Event) and event.source in self.cameras]
        for event in events:
            self.cameras[event.source].totals = self.cameras[event.source].totals.after(event)
        for camera in (self.cameras[name] for name in {event.source for event in events}):
            starts = self.events.open_events(camera.name)
            camera.revision += 1
            camera.counts = Counter(event.label for event in starts if event.zone is None)
            camera.in_zones = {
                zone: Counter(e.label for e in starts if e.zone == zone) for zone in camera.shapes.zones
            }
        return news
