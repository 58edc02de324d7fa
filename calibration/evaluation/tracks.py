"""`eval` of a detector: the tracks and crossings that `run` would give on a video, beside the truth."""

import statistics
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ...core import Box, Cache, GearshiftError, StrPath
from ...devices.camera_config import CameraConfig
from ...devices.shapes import NO_SHAPES, Shapes
from ...devices.sources import Source, find_streams
from ...devices.vision import best_pairs, overlaps
from ...runtime.detectors import Bundles
from ...runtime.events.event import Event, EventSettings
from ...runtime.events.machine import EventMachine
from ...runtime.gearbox import Load
from ...runtime.governor.budget import Budget
from ...runtime.inference.adapters import Adapter
from ...runtime.model import Model
from ...runtime.pipeline import Pipeline
from ...runtime.scheduler import Scheduler
from ...runtime.types import FrameResult
from ..boxes import SAME_BOX
from .track_truth import Boxes, Crossings, TrackTruth


class LineFigures(TypedDict):
    name: str
    direction: str
    true: int
    counted: int


class TrackFigures(TypedDict):
    name: str  # of the gear
    latency_ms: float
    accuracy: float  # what --min-accuracy asks for: IDF1 or, without true tracks, 1 less the counts' error
    idf1: float | None
    tracks: int
    true_tracks: int | None
    crossings: int  # in truth
    crossing_error: int  # summed over lines and directions
    lines: list[LineFigures]


class TrackSummary(TypedDict):
    model: str
    backend: str
    frames: int
    passed: bool
    gears: list[TrackFigures]


class Followed(NamedTuple):
    boxes: Boxes
    crossings: Crossings
    latencies_ms: list[float]
    shapes: Shapes
    rows: int


def follow(
    bundles: Bundles, config: CameraConfig, video: StrPath, gear: str, backend: str, cache: Cache
) -> Followed:
    [stream] = find_streams([Source(video, config)])
    if stream.live or not isinstance(stream.origin, Path):
        raise GearshiftError("A detector is measured on a video. Name one.")
    followed = Followed({}, Counter(), [], NO_SHAPES, 0)
    machine = EventMachine(EventSettings(bundles), time.monotonic, time.time)
    with ExitStack() as stack:
        model = stack.enter_context(closing(Model(bundles[None], Adapter(), gear, backend, cache)))
        scheduler = Scheduler({None: model}, Budget(), Load({None: 1}), Path("/"))
        pipeline = stack.enter_context(closing(Pipeline(scheduler, [stream])))
        for record in (record for records in pipeline.steps() for record in records):
            events = (each for each in machine.see(record) if isinstance(each, Event))
            followed.crossings.update((e.line, e.direction) for e in events if e.line and e.direction)
            if isinstance(record, FrameResult):
                followed.boxes[record.frame.number] = {r.track: Box(*r.box) for r in record.results if r.box}
                followed.latencies_ms.extend(filter(None, [record.detector_ms]))
                followed = followed._replace(shapes=record.shapes, rows=len(record.frame.picture))
    return followed


def track_figures(gear: str, followed: Followed, truth: TrackTruth) -> TrackFigures:
    if truth.boxes and max(truth.boxes) > max(followed.boxes):
        raise GearshiftError(
            f"The truth has frame {max(truth.boxes)}, and the video's last is {max(followed.boxes)}. "
            "Frames count from 0."
        )
    true = truth.crossings(followed.shapes, followed.rows)
    keys = [(line, direction) for line in followed.shapes.lines for direction in ("in", "out")]
    error = sum(abs(true[key] - followed.crossings[key]) for key in keys)
    idf1 = _idf1(followed.boxes, truth.boxes) if truth.boxes else None
    return TrackFigures(
        name=gear,
        latency_ms=round(statistics.median(followed.latencies_ms), 3),
        accuracy=max(1 - error / max(true.total(), 1), 0) if idf1 is None else idf1,
        idf1=idf1,
        tracks=len(_tracks_of(followed.boxes)),
        true_tracks=len(_tracks_of(truth.boxes)) if truth.boxes else None,
        crossings=true.total(),
        crossing_error=error,
        lines=[
            LineFigures(name=key[0], direction=key[1], true=true[key], counted=followed.crossings[key])
            for key in keys
        ],
    )


def _tracks_of(boxes: Boxes) -> dict[object, int]:
    """Each one's place among them."""
    tracks = dict.fromkeys(track for frame in boxes.values() for track in frame)
    return {track: at for at, track in enumerate(tracks)}


def _idf1(found: Boxes, true: Boxes) -> float:
    """Each true track gets at most one of ours, so that the most boxes agree (Ristani et al., 2016)."""
    rows, columns = _tracks_of(true), _tracks_of(found)
    shared = np.zeros((len(rows), len(columns)), np.float32)
    for frame in true.keys() & found.keys():
        pairs = np.ix_([rows[each] for each in true[frame]], [columns[each] for each in found[frame]])
        shared[pairs] += overlaps([*true[frame].values()], [*found[frame].values()]) >= SAME_BOX
    boxes = sum(len(frame) for each in (found, true) for frame in each.values())
    return round(float(2 * sum(shared[pair] for pair in best_pairs(shared)) / boxes), 6)
