"""What runs next: crops go in batches through the gear that the governor picks for the whole load."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from ..bundle import Inspector, Manifest
from ..core import GearshiftError
from .gearbox import Gearbox, Load, Models
from .governor.budget import Budget
from .governor.latency import Pause, taking_turns
from .inference.adapters import Adapter
from .inference.chain import Answer
from .inference.detector_chain import DetectorChain
from .inference.inspector_chain import InspectorChain
from .types import BEST, PRESENT_FROM, Crop, Result, StateKey, labels_of

if TYPE_CHECKING:
    from ..devices.sources import Frame
    from ..devices.vision import Detection, Picture

INTERLUDE_AFTER_S = 0.25
LISTED_FROM = 0.05  # the score from which a multi-label model's label is in `top`

Group = list[Crop]  # crops that LAME may correct together


class _Outcome(NamedTuple):
    answer: Answer
    gear: str
    latency_ms: float


class Scheduler:
    """Any number of streams and threads may share it. Its models have one adapter, or none."""

    def __init__(
        self, models: Models, budget: Budget, load: Load, root: Path, pause: Pause = nullcontext
    ) -> None:
        self.models = models
        self._root = root
        adapters = (model.adapter for model in models.values() if model.bundle.manifest.is_classifier)
        self.adapter = max(adapters, key=lambda each: bool(each.graph), default=Adapter())
        self.widest_look = max((model.bundle.manifest.widest_look for model in models.values()), default=0)
        self.gearbox = Gearbox(models, budget, load, root, pause)
        self.lock = threading.RLock()  # an abandoned stream may be cleaned up in the middle of a batch
        self._load = load
        self._standing: dict[object, Load] = {}  # of the pipelines that are running
        self._closed = False

    def capacity(self) -> int:
        """The crops that fill a batch now."""
        sizes = (model.chain.capacity(self.gearbox.gear(name)) for name, model in self.models.items())
        return max(sizes, default=1)

    def inspector(self, name: str | None) -> Inspector | None:
        return self.models[name].bundle.manifest.inspector if name in self.models else None

    def is_past_the_deadline(self, seconds: float) -> bool:
        """For a verdict. A frame rate says how often to look, and not how soon a verdict is needed."""
        return 1000 * seconds > (self.gearbox.budget.deadline_ms or math.inf)

    def find(
        self, name: str | None, picture: "Picture", classes: Sequence[int]
    ) -> "tuple[list[Detection], str]":
        """A detector's boxes of those classes, and the gear that found them."""
        with self.lock:
            self._check_open()
            gear = self.gearbox.gear(name)
            detections, batch = cast(DetectorChain, self.models[name].chain).find(gear, picture, classes)
            self.gearbox.observe(name, batch)
        return detections, gear.name

    def judge_tracked(self, frame: "Frame", detector: str | None, started: float, end: float) -> bool | None:
        """Whether it is late. Under a frame rate, it has the time of those that the detector leaves out."""
        with self.lock:
            stride = self.gearbox.stride(detector) if detector in self.models else 1
            late = self._is_late(frame, 1, started, end, stride)
            if late is not None and self.gearbox.budget.frame_ms:
                self.gearbox.overload.note(late, sum(self._load.crops.values()))
        return late

    def answer(
        self,
        groups: Sequence[Group],
        load: Load,
        started: float,
        owner: object = None,
        interlude: Callable[[], None] | None = None,
    ) -> list[Result]:
        """A result for each crop, in order. An `owner`'s load counts until it leaves; a call's only now.

        A frame that is not live counts its time from `started`. Other work gets its turn in the `interlude`.
        """
        with self.lock:
            self._plan(load, owner)
            outcomes: dict[int, _Outcome] = {}  # by the crop's id
            total = sum(map(len, groups))
            resumed = time.monotonic()
            for model, adapter, crops in self._queues(groups):
                for batch in self._batches(model, adapter, crops):
                    outcomes.update(batch)
                    if interlude and time.monotonic() - resumed > INTERLUDE_AFTER_S and len(outcomes) < total:
                        interlude()
                        resumed = time.monotonic()
            end = time.monotonic()
            results = []
            lates = {}
            for group in groups:
                for crop in group:
                    if (frame := id(crop.frame)) not in lates:
                        lates[frame] = self._is_late(crop.frame, len(group) if owner else 1, started, end)
                    results.append(self._result(crop, outcomes[id(crop)], end, lates[frame]))
            tracked = {id(group[0].frame) for group in groups if group[0].place.found}
            for frame in lates.keys() - tracked if self.gearbox.budget.frame_ms and load.crops else ():
                self.gearbox.overload.note(lates[frame], sum(self._load.crops.values()))
        return results

    def forget(self, matches: Callable[[StateKey], bool]) -> None:
        with self.lock:
            for model in self.models.values():
                model.states.forget(key for key in model.states if isinstance(key, StateKey) and matches(key))

    def leave(self, owner: object) -> None:
        with self.lock:
            self._standing.pop(owner, None)
            self.forget(lambda key: key.owner is owner)

    def set_budget(self, budget: Budget, reason: str = "the budget changed") -> None:
        with self.lock:
            self._check_open()
            earlier = self.gearbox
            self.gearbox = Gearbox(self.models, budget, self._load, self._root)
            self.gearbox.take_over(earlier, reason)
            earlier.close()

    def pause(self) -> AbstractContextManager[None]:
        return taking_turns(self.lock)

    def close(self) -> None:
        """And its models."""
        with self.lock:
            if not self._closed:
                self._closed = True
                self.gearbox.close()
                for model in self.models.values():
                    model.close()

    def _check_open(self) -> None:
        if self._closed:
            raise GearshiftError("This Classifier is closed. Make a new one.")

    def _plan(self, load: Load, owner: object) -> None:
        self._check_open()
        if owner:
            self._standing[owner] = load
        others = [each for other, each in self._standing.items() if other is not owner]
        earlier = self._load
        self._load = Load.sum([load, *others]) if others else load
        budget = self.gearbox.budget
        crops = self._load.crops
        if crops != earlier.crops and not all(self.models[n].is_ready_for(budget, crops[n]) for n in crops):
            self.set_budget(budget, "crops now run in batches")
        for model in self.models.values():
            model.take_new_gears()
        if self.gearbox.is_outdated():
            self.set_budget(budget, "more gears are built")
        self.gearbox.plan(self._load)

    def _queues(self, groups: Sequence[Group]) -> Iterator[tuple[str | None, Adapter, list[Crop]]]:
        """The crops that may share batches, in order."""
        queues: dict[tuple[str | None, bool, int, bool], list[Crop]] = {}
        for at, group in enumerate(groups):
            still = group[0].frame.still
            apart = at * self.adapter.joins_crops
            for crop in group:
                queues.setdefault((crop.place.model, still, apart, crop.place.is_whole_frame), []).append(
                    crop
                )
        for (model, still, *_), crops in queues.items():
            yield model, self.models[model].adapter.for_frames(still), crops

    def _batches(
        self, name: str | None, adapter: Adapter, crops: list[Crop]
    ) -> Iterator[dict[int, _Outcome]]:
        """The gear is chosen anew for each batch, so that a slow spell need not cost a long frame."""
        start = 0
        pictures = [crop.picture for crop in crops]
        while start < len(crops):
            chain = self.models[name].chain
            gear = self.gearbox.gear(name)
            end = start + (most := chain.capacity(gear))
            part = crops[start:end]
            upcoming = pictures[end : end + most]
            states = [crop.state for crop in part]
            times = [crop.frame.scene_time for crop in part]
            manifest = self.models[name].bundle.manifest
            uncropped = manifest.whole_regions and not part[0].place.is_whole_frame
            grey = _without_colour(part, manifest)
            if isinstance(chain, InspectorChain):
                batch = chain.judge(gear, pictures[start], part[0].place.is_box)
            else:
                batch = chain.run(
                    gear, adapter, pictures[start:end], states, times, upcoming, uncropped, grey
                )
            self.gearbox.observe(name, batch)
            latency_ms = round((batch.host_ms + batch.graphs_ms) / len(part), 3)
            outcomes = (_Outcome(answer, gear.name, latency_ms) for answer in batch.answers)
            yield dict(zip(map(id, part), outcomes, strict=True))
            start = end

    def _is_late(
        self, frame: "Frame", together: int, started: float, end: float, stride: int = 1
    ) -> bool | None:
        budget = self.gearbox.budget
        if not budget.frame_ms:
            return False if frame.captured else None
        if self.adapter.for_frames(frame.still).frames > 1:
            return 1000 * (end - started) / together > budget.frame_ms  # the user chose that frames wait
        # Under a frame rate, a newer frame does not excuse the one that it replaced.
        since = (frame.due if budget.fps else frame.captured) or started
        return 1000 * (end - since) > stride * budget.frame_ms

    def _result(self, crop: Crop, outcome: _Outcome, end: float, late: bool | None) -> Result:
        frame, place, _, _ = crop
        manifest = self.models[place.model].bundle.manifest
        labels = labels_of(manifest)
        raw, (indices, scores), ood, ood_score, heat, spot = outcome.answer
        if heat and spot:
            frame.heat_maps[place.key] = heat
            x, y, _, _ = place.box or (0, 0, 0, 0)
            spot = frame.in_full_size(spot._replace(x=x + spot.x, y=y + spot.y))
        top = [(labels[int(index)], score) for index, score in zip(indices, scores, strict=True)]
        present = None
        if manifest.multi_label:
            present = [label for label, score in top if score >= PRESENT_FROM]
            del top[max(BEST, sum(score >= LISTED_FROM for score in scores)) :]
        index, raw_index = int(indices[0]), int(raw[0][0])
        return Result(
            source=frame.source,
            frame=frame.number,
            time=frame.time,
            label=labels[index],
            index=index,
            score=scores[0],
            raw_label=labels[raw_index],
            raw_index=raw_index,
            raw_score=raw[1][0],
            gear=outcome.gear,
            latency_ms=outcome.latency_ms,
            top=top,
            region=place.region,
            age_ms=frame.captured and round(1000 * (end - frame.captured), 3),
            late=late,
            ood=ood,
            ood_score=ood_score,
            box=None if place.region else place.box or frame.box,
            track=place.track,
            model=place.model,
            view_change=frame.view_change,
            labels=present,
            spot=spot,
        )


def _without_colour(crops: Sequence[Crop], manifest: Manifest) -> set[int]:
    """The places of those that have none, nor their frames, where that matters to the model."""
    if not (manifest.ood_scorer and manifest.ood_scorer.colour_only):
        return set()
    from ..devices.vision import lacks_colour

    frames = {id(crop.frame): crop.frame for crop in crops}
    grey = {key for key, frame in frames.items() if lacks_colour(frame.picture)}
    return {at for at, crop in enumerate(crops) if id(crop.frame) in grey and lacks_colour(crop.picture)}
