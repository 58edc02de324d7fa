"""Prometheus metrics."""

import math
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ...core import VERSION
from ...runtime.events.event import Event
from ...runtime.types import FrameResult
from ..sinks.contract import Sink
from ..state import SiteState

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1)


class Metrics(Sink):
    name = "http"
    wants = (FrameResult, Event)

    def __init__(self, state: SiteState) -> None:
        self._state = state
        self._registry = CollectorRegistry()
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
        self._crossings = Counter("crossings", "Of a line", ["camera", "line", "direction", "label"], **ours)
        self._stays = Counter("stays", "Stays started in a zone", ["camera", "zone", "label"], **ours)
        self._verdicts = Counter("verdicts", "On parts", ["camera", "label"], **ours)
        self._inside = Gauge("zone_count", "Tracks in a zone now", ["camera", "zone"], **ours)
        self._alerts = Counter("alerts", "Alerts raised", ["camera", "rule"], **ours)
        self._active = Gauge("active_alerts", "Alerts that have not ended", ["camera", "rule"], **ours)
        self._counts = Gauge("label_count", "Regions or tracks with a label now", ["camera", "label"], **ours)
        self._latency = Histogram("latency_seconds", "From a crop to its answer", buckets=SECONDS, **ours)
        self._lost = Counter("dropped_outputs", "Items that an output could not take", ["output"], **ours)
        self._replies = Counter("requests", "Requests to classify, by their reply", ["status"], **ours)
        self._overloaded = Gauge("overloaded", "Whether even the fastest gear cannot keep up", **ours)
        self._possible = Gauge("possible_fps", "The rate for every camera on the fastest gear", **ours)
        Gauge("info", "gearshift's own version", ["version"], **ours).labels(VERSION).set(1)
        self._versions = Gauge("model_info", "The version that answers", ["model", "version"], **ours)
        self._errors = Gauge(
            "model_error", "Whether the one asked for could not be loaded", ["model"], **ours
        )
        self._refused = Gauge("set_up_refused", "Whether the last good set-up answers in its place", **ours)
        self._doubted = Gauge("worth_a_check", "Whether a model may be stale", ["camera", "model"], **ours)
        self._counted: dict[Counter, int] = {}

    def send(self, item: FrameResult | Event) -> None:
        if isinstance(item, Event):
            return self._count(item)
        for result in item.results:
            self._answers.labels(item.camera, result.gear).inc()
            self._latency.observe(result.latency_ms / 1000)
        self._late.labels(item.camera).inc(sum(bool(result.late) for result in item.results))
        self._unknown.labels(item.camera).inc(sum(bool(result.ood) for result in item.results))
        self._skipped.labels(item.camera).inc(len(item.skipped))
        self._raise_to(self._dropped.labels(item.camera), item.frame.dropped)

    def _count(self, event: Event) -> None:
        if event.rule:
            counter = self._alerts.labels(event.source, event.rule)
        elif event.event == "verdict":
            counter = self._verdicts.labels(event.source, event.label)
        elif event.line:
            counter = self._crossings.labels(event.source, event.line, event.direction, event.label)
        elif event.zone:
            counter = self._stays.labels(event.source, event.zone, event.label)
        else:
            counter = self._events.labels(event.source, event.label)
        counter.inc(event.event != "end")

    def count_reply(self, status: int) -> None:
        self._replies.labels(status).inc()

    def text(self, dropped: Mapping[str, int]) -> bytes:
        """A camera that was removed keeps its totals, but does not count as offline."""
        for gauge in (self._online, self._active, self._counts, self._inside, self._doubted):
            gauge.clear()
        self._set_models()
        for name, camera in self._state.cameras.items():
            for model in self._state.models.keys() & {*camera.models}:
                self._doubted.labels(name, self._state.name_of(model)).set(model in camera.worth_a_check)
            self._online.labels(name).set(camera.is_online)
            for label, count in self._state.counts(camera).items():
                self._counts.labels(name, label).set(count)
            for zone in camera.shapes.zones if camera.is_online else ():
                self._inside.labels(name, zone).set(sum(camera.in_zones.get(zone, {}).values()))
            active = [start.rule for start in self._state.alerts.starts(name)]
            for rule in self._state.alerts.rules(name):
                self._active.labels(name, rule.name).set(active.count(rule.name))
                self._alerts.labels(name, rule.name)
            for metric in (self._late, self._unknown, self._dropped, self._skipped):
                metric.labels(name)
        for name, items in dropped.items():
            self._raise_to(self._lost.labels(name), items)
        self._overloaded.set(self._state.pace.overloaded)
        self._possible.set(self._state.pace.possible_fps or math.nan)
        return generate_latest(self._registry)

    def _set_models(self) -> None:
        state = self._state
        self._versions.clear()
        self._errors.clear()
        for name, model in state.models.items():
            self._versions.labels(state.name_of(name), model.bundle.version).set(1)
            self._errors.labels(state.name_of(name)).set(bool(state.error_of(name)))
        self._refused.set(bool(state.refusal))

    def _raise_to(self, counter: Counter, total: int) -> None:
        earlier = self._counted.get(counter, 0)
        counter.inc(total - earlier if total >= earlier else total)  # what a reload replaced counts from zero
        self._counted[counter] = total
