"""The Check page: a model's spot checks, and a new version's trial in the shadow of the one in use."""

import random
import re
import shutil
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..bundle import Bundle
from ..core import UNLABELLED, GearshiftError
from ..core.luck import UNLIKELY, chance_of_lead
from ..service.local_time import local
from ..service.spot_check import read_spot_check, spot_checks_in
from ..service.state import SiteState
from ..teaching.spot_check_report import labelled, periods_in
from .folders import SHADOW, SPOT_CHECKS
from .models import Models
from .shadow import Shadow, differences_in, shadowed_in, spread_out, stretch_of
from .site_file import SiteFile

A_ROUND = 10
CHECK = re.compile(r"_(spot|differs)_[0-9a-f]{8}")  # in a file's name


def is_a_check(path: Path) -> bool:
    return bool(CHECK.search(path.stem))


def spot_check_folder(file: SiteFile, model: str | None) -> Path | None:
    with suppress(GearshiftError):  # the model has just gone, or the file is being mended
        if model:
            file.pin_folder(model)
            return file.folder(model) / SPOT_CHECKS
    return None


class Checks:
    def __init__(self, file: SiteFile, models: Models, shadow: Shadow, state: SiteState) -> None:
        self._file = file
        self._models = models
        self._shadow = shadow
        self._state = state

    def described(self, model: str) -> dict[str, object]:
        store = self._models.examples(model)
        drawn = self._file.folder(model) / SPOT_CHECKS
        numbers = self._numbers(model)
        cameras = self._state.cameras.items()
        waiting = sum(len(spot_checks_in(folder)) for folder in (drawn, store.folder / UNLABELLED))
        return {
            "doubts": {
                name: each.worth_a_check[model] for name, each in cameras if model in each.worth_a_check
            },
            "to_ask": min(waiting, A_ROUND),
            "periods": [each | {"number": numbers.get(each["version"])} for each in periods_in(store.folder)],
            "shadow": self._of_the_shadow(model),
        }

    def ask(self, model: str, of_the_shadow: bool) -> list[str]:
        """Ten join the unlabelled examples, where no later draw replaces them."""
        store = self._models.examples_to_fill(model)
        folder = self._file.folder(model)
        if of_the_shadow:
            waiting = spread_out(differences_in(folder / SHADOW))
            asked = partial(self._asked_of_the_shadow, model)
        else:
            waiting = _in_a_fair_order(spot_checks_in(folder / SPOT_CHECKS))
            asked = partial(spot_checks_in, store.folder / UNLABELLED)
        store.take_in(waiting[: max(A_ROUND - len(asked()), 0)])
        return [*map(store.name_of, asked()[:A_ROUND])]

    def set_shadow(self, model: str, number: int | None) -> None:
        folder = self._file.folder(model) / SHADOW
        if number is not None:
            versions = self._models.versions(model)
            versions.summary(number)
            pair = self._models.bundle(model), Bundle(versions.bundle(number))
            if not (self._models.is_taught(model) and all(each.manifest.picks_one_class for each in pair)):
                raise GearshiftError(
                    "A shadow needs two versions that tell classes apart, one of them in use."
                )
            if pair[0].version == pair[1].version:
                raise GearshiftError(f"Version {number} answers just as the one in use does.")
        shutil.rmtree(folder, ignore_errors=True)
        self._shadow.compared.pop(model, None)
        if number is not None:
            (folder / str(number)).mkdir(parents=True)

    def shadowed(self, model: str) -> int | None:
        return shadowed_in(self._file.folder(model))

    def _numbers(self, model: str) -> dict[str, int]:
        """The console's number for each bundle's version."""
        versions = self._models.versions(model)
        found = {}
        for number in versions.numbers():
            with suppress(GearshiftError):
                found[Bundle(versions.bundle(number)).version] = number
        return found

    def _pair(self, model: str) -> tuple[str, str] | None:
        """The versions in use and in the shadow."""
        if (number := self.shadowed(model)) is None:
            return None
        return self._models.bundle(model).version, Bundle(self._models.versions(model).bundle(number)).version

    def _asked_of_the_shadow(self, model: str) -> list[Path]:
        pair = self._pair(model)
        paths = differences_in(self._models.examples(model).folder / UNLABELLED)
        checks = {path: check for path in paths if (check := read_spot_check(path))}
        return [path for path, each in checks.items() if each.versions == pair]

    def _of_the_shadow(self, model: str) -> dict[str, object] | None:
        if not (pair := self._pair(model)):
            return None
        checked = [
            each
            for each in labelled(self._models.examples(model).folder, "differs")
            if each.check.versions == pair
        ]
        new = [bool(check.shadow and check.shadow.label == label) for check, label, _ in checked]
        old = [check.said.label == label for check, label, _ in checked]
        leads = Counter[str]()
        for each, new_is_right, old_is_right in zip(checked, new, old, strict=True):
            leads[stretch_of(each.path)] += new_is_right - old_is_right
        is_clear = chance_of_lead(leads.values()) < UNLIKELY
        return {
            "version": self.shadowed(model),
            "compared": self._shadow.compared[model],
            "waiting": len(
                differences_in(self._file.folder(model) / SHADOW) + self._asked_of_the_shadow(model)
            ),
            "checked": len(checked),
            "new_right": sum(new),
            "old_right": sum(old),
            "better": ("new" if sum(new) > sum(old) else "old") if is_clear else None,
        }


def _in_a_fair_order(waiting: list[Path]) -> list[Path]:
    """At random within each seven days, the latest first. Today's come last, as they show only part of it."""
    today = local(time.time()).date()

    def turn(path: Path) -> tuple[bool, int, float]:
        check = read_spot_check(path)
        days_ago = (today - local(check.time).date()).days if check else 0
        return days_ago < 1, (days_ago - 1) // 7, random.random()

    return sorted(waiting, key=turn)
