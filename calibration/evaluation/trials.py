"""Running one gear on folders of labelled photos, or on a camera's frames."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ...bundle import Bundle, Gear
from ...core import StrPath, track
from ...runtime import Classifier
from ...runtime.events.event import EventSettings
from ...runtime.types import UNKNOWN
from ..dataset import NO_LABEL, ClassNames, Dataset
from ..label_sets import classes_of
from .events import EventTally
from .recording import Recording
from .tally import Tally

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
        self._classes = classes_of(manifest)
        self._settings = EventSettings({None: bundle})
        self._recording = Recording(source, truth, regions, self._classes)

    def run(self, classifier: Classifier, gear: Gear) -> Trial:
        classes = self._classes
        raw = Tally(classes)
        adapted = Tally(classes)
        events = EventTally(self._settings)
        trial = Trial(gear, raw, adapted=adapted, events=events)
        for frame, crops in self._recording.frames(f"Evaluating {gear.name}"):
            results = classifier.classify(frame.picture, camera="eval", time=frame.scene_time)
            for (name, crop, truth), result in zip(crops, results, strict=True):
                trial.latencies_ms.append(result.latency_ms)
                before = classes.answer(result, raw=True)
                after = classes.answer(result)
                there = None if truth == NO_LABEL else classes.members(truth)
                if events.add(crop, result, there):
                    trial.after_changes.append((before[0] == truth, after[0] == truth))
                if truth != NO_LABEL:
                    adapted.add(truth, *after)
                    raw.add(truth, *before)
                    raw.keep_if_worst(name, crop.picture)
        return trial
