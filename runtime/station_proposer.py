"""An inspector at fixed places: it looks once at each part, and not at an empty place."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from ..devices.camera_config import CameraConfig
from .proposers import Proposer
from .scheduler import Scheduler
from .triggers import Trigger, Triggers
from .types import FrameResult, Place, Proposal, Result, Verdict

if TYPE_CHECKING:
    from ..devices.sources import Frame


class StationProposer(Proposer):
    """Those of another proposer's places that an inspector answers. The rest pass through."""

    def __init__(
        self, proposer: Proposer, camera: str, config: CameraConfig, scheduler: Scheduler, triggers: Triggers
    ) -> None:
        from ..devices.vision import Station

        self.reconfigure(config, scheduler)
        self._proposer = proposer
        self._camera = camera
        self._triggers = triggers
        inspectors = {part: scheduler.inspector(config.model_of(part)) for part in config.parts}
        self._stations = {
            part: Station(each.detail, not each.pose) for part, each in inspectors.items() if each
        }
        self._asked: dict[str | None, list[Trigger]] = {}  # by region, of the last frame
        self._verdicts: list[Verdict] = []
        self._last: Frame | None = None

    def reconfigure(self, config: CameraConfig, scheduler: Scheduler) -> None:
        self._config = config
        self._scheduler = scheduler

    def propose(self, frame: "Frame") -> list[Place]:
        self._last = frame
        places = self._proposer.propose(frame)
        return [self._marked(place, frame) if place.region in self._stations else place for place in places]

    def restart(self) -> None:
        self._proposer.restart()
        for region, station in self._stations.items():
            if (picture := station.empty()) is not None:  # it may have shown only half of itself
                place = Place(region, model=self._config.model_of(region))
                self._verdicts.append(Verdict(self._camera, place, self._last, picture))

    def load(self, proposal: Proposal) -> Counter[str | None]:
        return self._config.crops_by_model()

    def complete(self, proposal: Proposal, results: list[Result], started: float) -> FrameResult:
        frame = proposal.frame
        crops, kept, skipped = [], [], [*proposal.skipped]
        for crop, result in zip(proposal.crops, results, strict=True):
            place = crop.place
            if station := self._stations.get(place.region):
                if not station.was_a_new_part(frame.heat_maps[place.key].is_strange_all_over):
                    skipped.append(crop)
                    continue
                for trigger in self._asked.pop(place.region, [None]):
                    since = trigger.asked if trigger else frame.captured or started
                    is_late = self._scheduler.is_past_the_deadline(time.monotonic() - since)
                    seen = crop.picture, None if frame.view_change else result
                    self._verdicts.append(Verdict(self._camera, place, frame, *seen, is_late, trigger))
            crops.append(crop)
            kept.append(result)
        return FrameResult(proposal.camera, frame, crops, kept, skipped)

    def take_verdicts(self) -> list[Verdict]:
        verdicts = self._verdicts
        self._verdicts = []
        return verdicts

    def _marked(self, place: Place, frame: "Frame") -> Place:
        from ..devices.vision import cropped

        if frame.still or self._config.judge == "frames":
            return place._replace(is_still=False)
        if self._config.judge == "triggers" and frame.captured:  # a recording has none
            where = self._camera, place.region
            asked = self._triggers.take(
                lambda each: (each.camera, each.region) == where and each.asked <= (frame.captured or 0)
            )
            if asked:
                self._asked[place.region] = asked
            return place._replace(is_still=not asked)
        picture = self._stations[place.region].look(cropped(frame.picture, place.box), frame.clock)
        return place._replace(is_still=picture is None, picture=picture)
