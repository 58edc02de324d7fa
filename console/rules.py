"""The page's rules: what they can be about, and how often each would have fired."""

import time
from contextlib import suppress

import msgspec

from ..bundle import Bundle
from ..core import GearshiftError
from ..devices.shapes import NO_SHAPES
from ..devices.tracking import MOTION
from ..runtime.detectors import with_detector
from ..runtime.events.event import EventSettings
from ..runtime.types import UNKNOWN
from ..service.config import Config
from ..service.history.reader import open_history
from ..service.local_time import DAY_S
from ..service.rules.replay import would_fire
from ..service.rules.rule import Choices, Rule, RuleSection, rules_of
from ..service.state import SiteState
from .names import checked_name
from .site_file import SiteFile
from .starter import Starter

WEEK_S = 7 * DAY_S


class Rules:
    def __init__(self, file: SiteFile, starter: Starter, state: SiteState) -> None:
        self._file = file
        self._starter = starter
        self._state = state
        file.check_change = self._check_change

    def described(self) -> dict[str, object]:
        rules = self._file.config().rules
        active = [key.rule for key in self._state.alerts.active]
        return {
            "rules": [
                {"name": name, "rule": rule, "active": active.count(name)} for name, rule in rules.items()
            ],
            "cameras": [
                {
                    "name": camera,
                    "regions": [{"name": part, "labels": sorted(own)} for part, own in labels.items()],
                    "zones": [*(shapes or NO_SHAPES).zones],
                    "lines": [*(shapes or NO_SHAPES).lines],
                }
                for camera, (labels, shapes, _) in self._choices(self._file.config()).items()
            ],
        }

    def put(self, name: str, rule: RuleSection, is_new: bool) -> None:
        name = checked_name(name) if is_new else name
        if b"${" in msgspec.json.encode(rule):
            raise GearshiftError("A rule cannot hold ${, which site.toml uses for the environment.")
        self._applied(name, rule, self._file.config())
        self._file.put_rule(name, rule, is_new)

    def last_week(self, name: str, rule: RuleSection) -> int | None:
        """None while there is no history to go by."""
        applied = self._applied(name, rule, self._file.config())
        now = time.time()
        with suppress(GearshiftError), open_history(self._file.config().history or "") as history:
            return sum(would_fire(each, history, now - WEEK_S, now) for each in applied)
        return None

    def _check_change(self, before: Config, after: Config) -> None:
        """A rule that no longer fitted would keep the whole site from starting."""
        for name, rule in after.rules.items():
            try:
                self._applied(name, before.rules.get(name, rule), before)
            except GearshiftError:
                continue
            try:
                self._applied(name, rule, after)
            except GearshiftError as error:
                raise GearshiftError(
                    f"First change or remove a rule, under Alerts. After this: {error}"
                ) from None

    def _applied(self, name: str, rule: RuleSection, config: Config) -> list[Rule]:
        cameras = self._state.cameras.values()
        settings = self._state.events.settings
        of_tracks = [
            label for each in cameras if each.is_foreign for m in each.models for label in settings.labels(m)
        ]
        return rules_of(name, rule, self._choices(config), of_tracks)

    def _choices(self, config: Config) -> dict[str, Choices]:
        """A model that is not taught yet has no labels."""
        untaught = self._starter.users(config)
        paths = {None: config.bundle, **{name: model.bundle for name, model in config.models.items()}}
        bundles = {name: Bundle(path) for name, path in paths.items() if path and name not in untaught}
        layouts = {name: config.camera_config(camera) for name, camera in config.cameras.items()}
        layouts = {name: with_detector(layout, bundles, untaught) for name, layout in layouts.items()}
        known = {UNKNOWN, MOTION, *(label for each in bundles.values() for label in each.manifest.labels)}
        settings = EventSettings(bundles, ignored=config.ignored & known)
        return {name: Choices.of(layout, settings) for name, layout in layouts.items()}
