"""A few crops a day, drawn at random, so that a few labels show how right a model really is.

Every crop draws a lot, and the day's lowest are kept. That is fair however many crops the day turns out to
have, and a restart goes on from the lots in the files.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...core import UNLABELLED, folder_name
from ...devices.vision import Picture
from ...devices.vision.examples import encoded, save_example
from ...runtime.types import Crop, FrameResult, Result
from ..local_time import DAY_S, local
from ..site import Site
from ..spot_check import FORMAT, Said, SpotCheck, read_spot_check, spot_checks_in
from ..state import SiteState
from .contract import Sink

A_DAY = 10  # for each model
MOST_WAITING = 300
BACKLOG = 256

FolderOf = Callable[[str | None], Path | None]  # where a model's crops wait, if any are wanted


def open_sink(site: Site) -> Sink:
    folder = Path(site.config.spot_checks or "")
    folder.mkdir(parents=True, exist_ok=True)
    state = site.context.state
    unnamed = folder_name(Path(site.config.bundle or "").stem) if site.config.models else ""
    return SpotChecks(state, lambda model: folder / (folder_name(model) if model else unnamed))


class _Drawn(NamedTuple):
    model: str | None
    check: SpotCheck
    picture: Picture


@dataclass
class _Day:
    day: date
    lots: list[float] = field(default_factory=list)  # the lowest so far


class SpotChecks(Sink):
    name = "spot_checks"
    wants = (FrameResult,)

    def __init__(self, state: SiteState, folder_of: FolderOf) -> None:
        self._state = state
        self._folder_of = folder_of
        self._days: dict[str | None, _Day] = {}

    def backlog(self) -> int:
        return BACKLOG

    def items(self, record: FrameResult) -> Iterator[_Drawn]:
        if record.frame.is_in_doubt:
            return
        day = local(record.frame.unix_time).date()
        for crop, result in self._answered(record):
            model = self._state.models.get(crop.place.model)
            if not (model and self._state.can_be_checked(crop.place.model)):
                continue
            if self._is_among_the_lowest(lot := random.random(), crop.place.model, day):
                said = Said(model.bundle.version, result.label, bool(result.ood))
                check = SpotCheck(FORMAT, record.frame.unix_time, record.camera, result.region, said, lot=lot)
                yield _Drawn(crop.place.model, check, crop.picture.copy())

    def send(self, item: _Drawn) -> None:
        model, check, picture = item
        if not (folder := self._folder_of(model)):
            return
        drawn = _of_that_day(folder, check)
        if sum(lot < check.lot for lot in drawn.values()) >= A_DAY:
            return
        jpeg = encoded(picture, msgspec.json.encode(check))
        save_example(folder / UNLABELLED, jpeg, check.time, f"{check.camera} {check.region or ''}", "spot")
        waiting = spot_checks_in(folder / UNLABELLED)
        beaten = sorted(drawn, key=drawn.__getitem__)[A_DAY - 1 :]
        for path in {*waiting} & {*beaten} or waiting[:-MOST_WAITING]:
            path.unlink(missing_ok=True)

    def _answered(self, record: FrameResult) -> Iterator[tuple[Crop, Result]]:
        """Where nothing moved, the last answer holds."""
        yield from zip(record.crops, record.results, strict=True)
        held = self._state.cameras[record.camera].results
        for crop in record.skipped:
            if crop.place.track is None and crop.place.region in held:
                yield crop, held[crop.place.region]

    def _is_among_the_lowest(self, lot: float, model: str | None, day: date) -> bool:
        if model not in self._days or self._days[model].day != day:
            self._days[model] = _Day(day)
        today = self._days[model]
        if len(today.lots) == A_DAY and lot > today.lots[-1]:
            return False
        today.lots = sorted([*today.lots, lot])[:A_DAY]
        return True


def _of_that_day(folder: Path, check: SpotCheck) -> dict[Path, float]:
    """Their lots. Names begin with a date in UTC, which is at most a day off."""
    day = local(check.time).date()
    near = tuple(f"{local(check.time + days * DAY_S):%Y%m%d}" for days in (-1, 0, 1))
    paths = (path for path in spot_checks_in(folder) if path.name.startswith(near))
    checks = {path: found for path in paths if (found := read_spot_check(path))}
    return {path: each.lot for path, each in checks.items() if local(each.time).date() == day}
