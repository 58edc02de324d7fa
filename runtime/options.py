"""A Classifier's options, declared once: as flags, as a config file's keys, and as keywords."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct

from ..core.options import about
from ..devices.camera_config import JUDGE, CameraConfig
from ..devices.regions import regions_of
from ..devices.shapes import NO_SHAPES, Shapes
from ..devices.tracking import SURE_SCORE, Tracking
from .governor.budget import Budget
from .inference.adapters import Adapter, adapter_of

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Regions = str | dict[Name, tuple[float, float, float, float] | dict[str, Any]]


class ClassifierOptions(Struct, kw_only=True, forbid_unknown_fields=True):
    deadline_ms: Annotated[float | None, about("Time from a frame to the answer for its last region.")] = None
    fps: Annotated[float | None, about("Whole frames a second, for every live camera at once.")] = None
    macs: Annotated[float | str | None, about("Multiply-accumulates for each crop, such as 600M.")] = None
    max_temp: Annotated[float | None, about("Limit for the hottest sensor, in Celsius.")] = None
    max_watts: Annotated[float | None, about("Limit for the board's power.")] = None
    within: Annotated[float | None, about("Run the fastest gear this many points from the best.")] = None
    gear: Annotated[str | None, about("Run this gear only.")] = None
    backend: Annotated[str, about("auto, cpu, openvino, cuda or tensorrt.")] = "auto"
    adapt: Annotated[str, about("auto, stream, lame, tact or off.")] = "auto"
    batch: Annotated[int | None, about("Frames that wait to run together. Default: 16 with lame.")] = None
    views: Annotated[int | None, about("TACT's augmented views of each frame. Default: 4.")] = None
    augment: Annotated[str | None, about("What TACT's views change: light (default), colour or pose.")] = None
    realtime: Annotated[bool, about("Play videos as cameras, dropping frames.")] = False
    regions: Annotated[Regions | None, about("A CSV file: a header, then name,x,y,w,h.", path=True)] = None
    rotate: Annotated[int, about("90, 180 or 270 degrees clockwise.")] = 0
    capture_size: Annotated[str | None, about("WIDTHxHEIGHT to ask a USB or CSI camera for.")] = None
    motion: Annotated[bool, about("Skip regions in which nothing moved.")] = False
    moving: Annotated[bool, about("The camera is meant to move, so a changed view is no fault.")] = False
    detect: Annotated[
        str | None, about("Follow objects: motion, or a detector's bundle. BUNDLE classifies each.")
    ] = None
    detect_labels: Annotated[str | list[str] | None, about("Which objects, such as person,car.")] = None
    detect_score: Annotated[float, about("For a box to start a track.")] = SURE_SCORE
    detect_fps: Annotated[float | None, about("Look for objects only this often a second.")] = None
    judge: Annotated[
        str, about("What gets an inspector's verdict: parts as they come and go, triggers, or all frames.")
    ] = JUDGE[0]
    cache: Annotated[str | None, about("For engines and timings. Default: $GEARSHIFT_CACHE.", path=True)] = (
        None
    )
    root: Annotated[str, about("Read /sys, /proc and /etc under this folder.", path=True)] = "/"

    def budget(self) -> Budget:
        return Budget(self.deadline_ms, self.fps, self.macs, self.max_temp, self.max_watts, self.within)  # pyright: ignore

    def adapter(self) -> Adapter:
        return adapter_of(self.adapt, self.batch, self.views, self.augment)

    def camera_config(self, shapes: Shapes = NO_SHAPES) -> CameraConfig:
        """`with_detector` settles its tracking, once the bundles are known."""
        labels = [self.detect_labels] if isinstance(self.detect_labels, str) else self.detect_labels or ()
        detector = os.fspath(self.detect) if self.detect else None
        tracking = Tracking(detector, tuple(map(str, labels)), self.detect_score, self.detect_fps, shapes)
        return CameraConfig(
            regions_of(self.regions),
            self.rotate,
            self.capture_size,
            self.motion,
            moving=self.moving,
            judge=self.judge,
            tracking=None if tracking == Tracking() else tracking,
        )
