"""Running one gear on folders of labelled photos, or on a camera's frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...bundle import Bundle, Gear
from ...core import GearshiftError, StrPath, log, printable, track
from ...devices.camera_config import CameraConfig
from ...devices.regions import regions_of
from ...devices.sources import Frame, Source, find_streams
from ...devices.sources.files import read_stills, read_video
from ...devices.vision import Scale
from ...devices.vision.timestamps import time_taken
from ...runtime import Classifier
from ...runtime.events.event import EventSettings
from ...runtime.proposers import RegionProposer, cut
from ...runtime.types import UNKNOWN
from ..dataset import NO_LABEL, ClassNames, Dataset
from ..label_sets import classes_of
from .events import EventTally
from .tally import Tally
from .truth import Truth

Flag = tuple[float | None, bool | None]  # a result's `ood_score` and `ood`


@dataclass
class Trial:
    """What one gear answered."""

    gear: Gear
    raw: Tally
    latencies_ms: list[float] = field(default_factory=list)
    known: list[Flag] = field(default_factory=list)
    unknown: list[Flag] = field(default_factory=list)
    # On a camera:
    adapted: Tally | None = None
    events: EventTally | None = None
    after_changes: list[tuple[bool, bool]] = field(default_factory=list)  # right when raw, and when adapted


@dataclass(frozen=True)
class Photos:
    images: Dataset
    unknown: Dataset | None
    classes: ClassNames
    is_one_class: bool
    options: ClassVar[dict[str, object]] = {"adapt": "off"}

    def run(self, classifier: Classifier, gear: Gear) -> Trial:
        trial = Trial(gear, Tally(self.classes))
        for path in track(self.images.paths, f"Evaluating {gear.name}"):
            picture = self.images.read(path)
            result = classifier(picture)
            truth = self.images.label_of(path)
            trial.latencies_ms.append(result.latency_ms)
            trial.known.append((result.ood_score, result.ood))
            if truth != NO_LABEL:
                trial.raw.add(truth, *self.classes.answer(result))
                trial.raw.keep_if_worst(path.name, picture)
        if not (unknown := self.unknown):
            return trial
        for path in track(unknown.paths, f"Unknown images on {gear.name}"):
            picture = unknown.read(path)
            result = classifier(picture)
            trial.unknown.append((result.ood_score, result.ood))
            if self.is_one_class:  # then a miss is a wrong answer
                trial.raw.add(classifier.labels.index(UNKNOWN), *self.classes.answer(result))
                trial.raw.keep_if_worst(path.name, picture)
        return trial

    def in_order(self, classifier: Classifier, adapt: str, order: list[int]) -> tuple[float, float]:
        """An adapter's accuracy and latency, with the photos a second apart whatever their own times."""
        paths = [self.images.paths[at] for at in order]
        results = (
            classifier.stream(*paths)
            if adapt == "lame"
            else (classifier.classify(path, camera="eval", time=at)[0] for at, path in enumerate(paths))
        )
        answers = zip(track(paths, f"Trying --adapt {adapt}"), results, strict=True)
        rows = [(self.images.label_of(path) == each.index, each.latency_ms) for path, each in answers]
        right, latencies_ms = np.array(rows).T
        return float(right.mean()), round(float(np.median(latencies_ms)), 3)


class Footage:
    def __init__(
        self, source: StrPath, truth: StrPath, regions: StrPath | Mapping | None, bundle: Bundle
    ) -> None:
        manifest = bundle.manifest
        self.options = {"adapt": "off" if manifest.multi_label else "stream", "regions": regions}
        self._config = CameraConfig(regions_of(regions))
        self._classes = classes_of(manifest)
        self._settings = EventSettings({None: bundle})
        self._source = Path(source)
        [stream] = find_streams([Source(self._source)])
        self._photos = stream.origin if isinstance(stream.origin, list) else []
        times = {path: time_taken(path) for path in self._photos}
        if None not in times.values():
            self._photos.sort(key=lambda path: times[path] or 0)
        if len({path.name for path in self._photos}) < len(self._photos):
            raise GearshiftError(f"Some frames in {source} share a name, so {truth} cannot tell them apart.")
        self._places = {printable(str(path)): at for at, path in enumerate(self._photos)}
        self._truth = Truth(Path(truth), list(self._config.regions), self._classes, self._photos)
        if self._photos:
            self._truth.check_against(range(len(self._photos)), self._source)

    def run(self, classifier: Classifier, gear: Gear) -> Trial:
        classes = self._classes
        raw = Tally(classes)
        adapted = Tally(classes)
        events = EventTally(self._settings)
        trial = Trial(gear, raw, adapted=adapted, events=events)
        proposer = RegionProposer(self._config)
        numbers = []
        for frame in self._frames(f"Evaluating {gear.name}"):
            truths = self._truth.of(self._places.get(frame.source, frame.number))
            numbers.append(frame.number)
            results = classifier.classify(frame.picture, camera="eval", time=frame.scene_time)
            for crop, result in zip(cut("eval", frame, proposer).crops, results, strict=True):
                truth = truths.get(result.region, NO_LABEL)
                trial.latencies_ms.append(result.latency_ms)
                before = classes.answer(result, raw=True)
                after = classes.answer(result)
                there = None if truth == NO_LABEL else classes.members(truth)
                if events.add(crop, result, there):
                    trial.after_changes.append((before[0] == truth, after[0] == truth))
                if truth != NO_LABEL:
                    adapted.add(truth, *after)
                    raw.add(truth, *before)
                    name = Path(frame.source).name if frame.still else f"frame {frame.number}"
                    raw.keep_if_worst(f"{name} {result.region or ''}".strip(), crop.picture)
        if not self._photos:
            self._truth.check_against(range(numbers[0], numbers[-1] + 1), self._source)
        if not raw.confusion:
            raise self._truth.no_match(self._source)
        return trial

    def _frames(self, task: str) -> Iterator[Frame]:
        if not self._photos:
            log.info("%s on %s", task, self._source)
            return read_video(self._source, str(self._source))
        photos = track(self._photos, task)
        full_size = bool(self._config.regions)
        return read_stills(
            photos, Scale(self._photos), lambda error: log.warning("%s Skipped.", error), full_size
        )
