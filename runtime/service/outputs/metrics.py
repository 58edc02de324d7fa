"""Prometheus metrics."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ...watching import Presence, Scene, Sighting
from ..events import Event
from .contract import Queued

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1)


class Metrics:
    def __init__(self, cameras: Sequence[str], queues: Sequence[Queued]) -> None:
        self._registry, self._queues = CollectorRegistry(), queues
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
        self._latency = Histogram(
            "latency_seconds", "From a decoded frame to its answer", buckets=SECONDS, **ours
        )
        self._lost = Counter("dropped_outputs", "Items that an output could not take", ["output"], **ours)
        self._counted: dict[Counter, int] = {}
        for camera in cameras:
            for metric in (self._online, self._late, self._unknown, self._dropped, self._skipped):
                metric.labels(camera)

    def count(self, news: Presence | Scene | Sighting | Event) -> None:
        if isinstance(news, Presence):
            self._online.labels(news.camera).set(news.status == "online")
        elif isinstance(news, Scene):
            self._raise_to(self._dropped.labels(news.camera), news.frame.dropped)
            self._skipped.labels(news.camera).inc(len(news.skipped))
        elif isinstance(news, Sighting):
            self._answers.labels(news.camera, news.result.gear).inc()
            self._late.labels(news.camera).inc(bool(news.result.late))
            self._unknown.labels(news.camera).inc(bool(news.result.ood))
            self._latency.observe(news.result.latency_ms / 1000)
        elif news.event == "start":
            self._events.labels(news.source, news.label).inc()

    def text(self) -> bytes:
        for queue in self._queues:
            self._raise_to(self._lost.labels(queue.name), queue.dropped)
        return generate_latest(self._registry)

    def _raise_to(self, counter: Counter, total: int) -> None:
        counter.inc(total - self._counted.get(counter, 0))
        self._counted[counter] = total
