"""`inspect`: what a bundle holds, and how fast its gears are here."""

from contextlib import closing
from typing import Any, TypedDict, cast

import msgspec

from ...bundle import Bundle, Gear, best_first, frontier
from ...core import Cache, GearshiftError, StrPath
from ...devices.backends import Backend, open_backend, runs_on
from ..governor.latency import Latencies
from ..governor.selection import suitable_gears
from ..inference.adapters import adapter_of
from ..model import chain_for


class GearReport(TypedDict):
    """The manifest's `Gear`, and how it does here."""

    name: str
    size: list[int]
    precision: str
    macs: int
    accuracy: float | None
    agreement: float | None
    images: int | None
    detector: str | None
    thresholds: dict[str, float]
    region_thresholds: dict[str, float]
    head: str | None
    temperature: float | None
    tact: str
    by_form: dict[str, dict[str, float | None]]
    recall_thresholds: dict[str, float]
    runs_here: bool | None  # None without a backend
    latency_ms: float | None
    frontier: bool


class GraphReport(TypedDict):
    name: str
    role: str
    files: dict[str, str | None]


class BundleReport(TypedDict):
    format: int
    version: str
    model: str
    backend: str | None
    labels: list[str]
    multi_label: bool
    detector: dict[str, Any] | None
    recall: dict[str, float] | None  # by label
    gears: list[GearReport]
    graphs: list[GraphReport]


def inspect(bundle: StrPath, *, backend: str = "auto", cache: StrPath | None = None) -> BundleReport:
    """Verify a bundle and describe it, as `gearshift inspect --json` prints it."""
    opened = Bundle(bundle)
    opened.verify()
    manifest = opened.manifest
    device, times = _cached_times(opened, backend, Cache(cache))
    gears = [gear.on(device.form) if device else gear for gear in manifest.gears]
    usable = (
        suitable_gears(opened, device)
        if device
        else [gear for gear in gears if gear.ood_scorer or not manifest.ood_scorer]
    )
    timed = [gear for gear in usable if gear.name in times]
    best = frontier(timed or usable, times or {gear.name: gear.macs for gear in usable})
    return {
        "format": manifest.format,
        "version": opened.version,
        "model": manifest.model,
        "backend": device.name if device else None,
        "labels": manifest.labels,
        "multi_label": manifest.multi_label,
        "detector": msgspec.to_builtins(manifest.ood_scorer),
        "recall": {manifest.labels[recall.index]: recall.share} if (recall := manifest.recall) else None,
        "gears": [
            _describe(
                gear, runs_on(opened, gear, device) if device else None, times.get(gear.name), gear in best
            )
            for gear in _fp16_last(best_first(gears))
        ],
        "graphs": [
            {
                "name": graph.name,
                "role": graph.role,
                "files": {"cpu": None, "gpu": None} | {key: form.file for key, form in graph.forms.items()},
            }
            for graph in manifest.graphs
        ],
    }


def _fp16_last(gears: list[Gear]) -> list[Gear]:
    """A copy is listed below its original, where the two rank together."""
    places = {gear.name: at for at, gear in enumerate(gears)}

    def place(gear: Gear) -> tuple[int, bool]:
        original = places.get(f"{gear.stem}-fp32", 0) if gear.precision == "fp16" else 0
        return max(places[gear.name], original), gear.precision == "fp16"

    return sorted(gears, key=place)


def _describe(gear: Gear, runs_here: bool | None, latency_ms: float | None, on_frontier: bool) -> GearReport:
    here = {
        "size": list(gear.size),
        "runs_here": runs_here,
        "latency_ms": latency_ms,
        "frontier": on_frontier,
    }
    return cast(GearReport, msgspec.to_builtins(gear) | here)


def _cached_times(bundle: Bundle, backend: str, cache: Cache) -> tuple[Backend | None, dict[str, float]]:
    try:
        device = open_backend(backend, cache, bundle)
    except GearshiftError:
        if backend != "auto":
            raise
        return None, {}  # a machine with no backend can still look inside a bundle
    with closing(device):
        latencies = Latencies(chain_for(bundle, device, adapter_of()), cache)
        times = {gear.name: latencies.cached(gear) for gear in suitable_gears(bundle, device)}
    return device, {name: timing.latency_ms for name, timing in times.items() if timing}
