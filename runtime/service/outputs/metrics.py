"""Prometheus metrics."""

import math
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ...governing.overload import Pace
from ...messages import CameraFrame, Cameras, CameraStatus, CropResult, Message
from ..events import Event
from .contract import Guarded, dropped_by_name

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1)


class Metrics:
    def __init__(self, cameras: Sequence[str], guards: Sequence[Guarded]) -> None:
        self._registry, self._guards = CollectorRegistry(), guards
        ProcessCollector(registry=self._registry)
        ours = {"namespace": "gearshift", "registry": self._registry}
        self._online = Gauge("camera_online", "Whether frames arrive", ["camera"], **ours)
        self._answers = Counter("answers", "Frames and regions classified", ["camera", "gear"], **ours)
        self._late = Counter("late", "Answers that missed the deadline", ["camera"], **ours)
        self._unknown = Counter("unknown", "Answers flagged as unknown", ["camera"], **ours)
        self._dropped = Counter("dropped_frames", "Frames replaced by a newer one", ["camera"], **ours)
        self._skipped = Counter(
            "still_frames", "Frames and regions in which nothing moved", ["camera"], **ours
        )
        self._events = Counter("events", "Events started", ["camera", "label"], **ours)
        self._latency = Histogram("latency_seconds", "From a crop to its answer", buckets=SECONDS, **ours)
        self._lost = Counter("dropped_outputs", "Items that an output could not take", ["output"], **ours)
        self._replies = Counter("requests", "Requests to classify, by their reply", ["status"], **ours)
        self._overloaded = Gauge("overloaded", "Whether even the fastest gear cannot keep up", **ours)
        self._possible = Gauge("possible_fps", "The rate for every camera on the fastest gear", **ours)
        self._possible.set(math.nan)
        self._counted: dict[Counter, int] = {}
        self._cameras: set[str] = set()
        self._list(cameras)

    def count(self, message: Message | Event) -> None:
        match message:
            case CropResult(camera, result=result):
                self._answers.labels(camera, result.gear).inc()
                self._latency.observe(result.latency_ms / 1000)
                if result.late:
                    self._late.labels(camera).inc()
                if result.ood:
                    self._unknown.labels(camera).inc()
            case CameraFrame(camera, frame, skipped=skipped):
                self._raise_to(self._dropped.labels(camera), frame.dropped)
                self._skipped.labels(camera).inc(len(skipped))
            case CameraStatus(camera, status) if camera in self._cameras:
                self._online.labels(camera).set(status == "online")
            case Cameras(streams):
                self._list([stream.name for stream in streams])
            case Pace(overloaded, possible_fps):
                self._overloaded.set(overloaded)
                self._possible.set(possible_fps or math.nan)
            case Event(event="start"):
                self._events.labels(message.source, message.label).inc()

    def count_reply(self, status: int) -> None:
        self._replies.labels(status).inc()

    def text(self) -> bytes:
        for name, dropped in dropped_by_name(self._guards).items():
            self._raise_to(self._lost.labels(name), dropped)
        return generate_latest(self._registry)

    def _list(self, cameras: Sequence[str]) -> None:
        """A camera that was removed keeps its totals, but does not count as offline."""
        for camera in self._cameras.difference(cameras):
            self._online.remove(camera)
        self._cameras = set(cameras)
        for camera in cameras:
            for metric in (self._online, self._late, self._unknown, self._dropped, self._skipped):
                metric.labels(camera)

    def _raise_to(self, counter: Counter, total: int) -> None:
        earlier = self._counted.get(counter, 0)
        counter.inc(total - earlier if total >= earlier else total)  # what a reload replaced counts from zero
        self._counted[counter] = total
