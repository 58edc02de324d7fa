"""`inspect`: what a bundle holds, and how fast its gears are here."""

from contextlib import closing
from typing import Any, TypedDict

import msgspec

from ...bundle import Bundle, Gear, Manifest, best_first, estimated_costs, frontier, why_chosen, worth_running
from ...core import VERSION, Cache, GearshiftError, StrPath
from ...devices.backends import Backend, open_backend, runs_on
from ..governor.latency import Latencies
from ..governor.selection import suitable_gears
from ..inference.adapters import adapter_of
from ..model import chain_for, usual_gears

GearReport = dict[
    str, Any
]  # the manifest's `Gear`, with `runs_here`, `latency_ms`, `relative_time` and `frontier`


class GraphReport(TypedDict):
    name: str
    role: str
    files: dict[str, str | None]


class ModelCard(TypedDict):
    """What is None is not known."""

    made_from: str
    licence: str | None  # of the weights
    examples: int | None
    taught_from: str | None  # a bundle's version
    made: str | None  # the day
    gearshift: str | None  # the version that made it
    accuracy: float | None  # of the gear that runs without a budget
    measured_on: int | None  # images


class BundleReport(TypedDict):
    format: int
    version: str
    gearshift: str
    card: ModelCard
    model: str
    backend: str | None
    labels: list[str]
    multi_label: bool
    finds_objects: bool  # it is an object detector
    inspects: bool
    can_inspect: bool  # once it is taught from good parts
    detector: dict[str, Any] | None
    recall: dict[str, float] | None  # by label
    default: str  # the gear that runs without a budget
    why: str
    gears: list[GearReport]
    graphs: list[GraphReport]


def inspect(bundle: StrPath, *, backend: str = "auto", cache: StrPath | None = None) -> BundleReport:
    """Verify a bundle and describe it, as `gearshift inspect --json` prints it."""
    opened = Bundle(bundle)
    opened.verify()
    manifest = opened.manifest
    device, times, (default, *usable) = _on_this_machine(opened, backend, Cache(cache))
    gears = [gear.on(device.form) if device else gear for gear in manifest.gears]
    timed = [gear for gear in usable if gear.name in times]
    best = frontier(timed or usable, times or {gear.name: gear.macs for gear in usable})
    costs = estimated_costs(gears)

    def described(gear: Gear) -> GearReport:
        return msgspec.to_builtins(gear) | {
            "size": list(gear.size),
            "runs_here": runs_on(opened, gear, device) if device else None,
            "latency_ms": times.get(gear.name),
            "relative_time": round(costs[gear.name] / max(*costs.values(), 1), 4),
            "frontier": gear in best,
        }

    ranked = sorted(_fp16_last(best_first(gears)), key=lambda gear: gear.needs_head)
    return {
        "format": manifest.format,
        "version": opened.version,
        "gearshift": VERSION,
        "card": _card(manifest, default),
        "model": manifest.model,
        "backend": device.name if device else None,
        "labels": manifest.labels,
        "multi_label": manifest.multi_label,
        "finds_objects": manifest.is_detector,
        "inspects": bool(manifest.inspector),
        "can_inspect": bool(manifest.patch_gears),
        "detector": msgspec.to_builtins(manifest.ood_scorer),
        "recall": {manifest.labels[recall.index]: recall.share} if (recall := manifest.recall) else None,
        "default": default.name,
        "why": why_chosen(default, manifest, times),
        "gears": list(map(described, ranked)),
        "graphs": [
            {
                "name": graph.name,
                "role": graph.role,
                "files": {"cpu": None, "gpu": None} | {key: form.file for key, form in graph.forms.items()},
            }
            for graph in manifest.graphs
        ],
    }


def _card(manifest: Manifest, gear: Gear) -> ModelCard:
    return ModelCard(
        made_from=manifest.model,
        **msgspec.structs.asdict(manifest.provenance),
        accuracy=gear.accuracy,
        measured_on=None if gear.accuracy is None else gear.images,
    )


def _fp16_last(gears: list[Gear]) -> list[Gear]:
    """A copy is listed below its original, where the two rank together."""
    places = {gear.name: at for at, gear in enumerate(gears)}

    def place(gear: Gear) -> tuple[int, bool]:
        original = places.get(f"{gear.stem}-fp32", 0) if gear.precision == "fp16" else 0
        return max(places[gear.name], original), gear.precision == "fp16"

    return sorted(gears, key=place)


def _on_this_machine(
    bundle: Bundle, backend: str, cache: Cache
) -> tuple[Backend | None, dict[str, float], list[Gear]]:
    """The backend, the cached times, and the default gear followed by all that can run."""
    try:
        device = open_backend(backend, cache, bundle)
    except GearshiftError:
        if backend != "auto":
            raise
        usable = bundle.manifest.usable_gears  # a machine with no backend can still look inside a bundle
        return None, {}, [worth_running(usable)[0], *usable]
    with closing(device):
        latencies = Latencies(chain_for(bundle, device, adapter_of()), cache)
        suitable = suitable_gears(bundle, device)
        times = {gear.name: timing.latency_ms for gear in suitable if (timing := latencies.cached(gear))}
        return device, times, [usual_gears(bundle, device, cache)[0], *suitable]
