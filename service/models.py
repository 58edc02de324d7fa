"""The bundles that a config names, and which of them each camera and input runs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..bundle import Bundle
from ..core import GearshiftError
from ..devices.camera_config import CameraConfig
from ..devices.sources import Stream
from ..runtime.detectors import Bundles, with_detector
from ..runtime.gearbox import Load
from ..runtime.pipeline import greatest_load
from .config import Config, ModelSection
from .frigate.choice import Choice

BURST = 2  # crops to be ready for where no camera says how many; any more than one run in batches


class SiteModels:
    def __init__(self, config: Config, starter: Path | None) -> None:
        """The labels of the `starter` are not the user's."""
        self._config = config
        self._named: dict[str | None, ModelSection] = (
            {None: ModelSection(config.bundle)} if config.bundle else {}
        )
        self._named.update(config.models.items())
        self.bundles: Bundles = {name: Bundle(each.bundle) for name, each in self._named.items()}
        self.untaught = frozenset(
            name
            for name, each in self.bundles.items()
            if each.manifest.is_untaught or Path(each.name) == starter
        )

    @property
    def classifiers(self) -> Bundles:
        return {name: bundle for name, bundle in self.bundles.items() if not bundle.manifest.is_detector}

    def settled(self, camera: CameraConfig) -> CameraConfig:
        return with_detector(camera, self.bundles, self.untaught)

    def pinned(self, name: str | None, streams: Sequence[Stream]) -> str | None:
        """--gear is not for a detector that another model follows."""
        own = self._named.get(name)
        is_led_by = (
            s.config.model != name
            for s in streams
            if s.config.tracking and s.config.tracking.detector == name
        )
        return (own and own.gear) or (None if any(is_led_by) else self._config.gear)

    def load(self, streams: Sequence[Stream], choice: Choice | None, for_requests: CameraConfig) -> Load:
        """The crops that each model must be ready for. One that nothing picks is left out."""
        picks = {stream.name: [*stream.config.crops_by_model()] for stream in streams}
        _check_picks(picks, self.bundles)
        others: dict[str, list[str | None]] = {}
        if choice:
            others["--frigate"] = [*choice.models_in_use()]
        if self._config.http is not None:
            is_detector = for_requests.model in self.bundles.keys() - self.classifiers.keys()
            has_a_pick = (for_requests.regions or for_requests.model) and not (streams and is_detector)
            others["A request"] = [*self.classifiers, *(for_requests.crops_by_model() if has_a_pick else ())]
        _check_picks(others, self.bundles)
        for who, names in others.items():
            for name in set(names).difference(self.classifiers):
                raise GearshiftError(
                    f"{who} needs a classifier, and {self.bundles[name].name} is a detector."
                )
        for name in others.get("--frigate", ()):
            self.bundles[name].check_is_classifier("run --frigate")
        crops = {name: 0 if streams else BURST for names in (picks | others).values() for name in names}
        if not (crops or streams):
            raise GearshiftError("A detector needs a source. Name a camera or a video.")
        return Load(crops | dict(greatest_load(streams, self._config.adapter()).crops))

    def public_names(self, running: Iterable[str | None]) -> dict[str, str | None]:
        """For requests: a classifier's name in the config and, unless several have the same, its folder's."""
        folders = {name: self.bundles[name].short_name for name in running if name in self.classifiers}
        taken = [*folders.values()]
        names = {folder: name for name, folder in folders.items() if taken.count(folder) == 1 or name is None}
        return names | {name: name for name in folders if name}


def _check_picks(picks: Mapping[str, Iterable[str | None]], models: Bundles) -> None:
    names = ", ".join(filter(None, models))
    for who, picked in picks.items():
        for name in set(picked).difference(models):
            problem = f"the model '{name}', which the config does not name" if name else "no model"
            remedy = f"Set its `model` to one of: {names}" if names else f"Add [models.{name}]"
            raise GearshiftError(f"{who} picks {problem}. {remedy}.")
