"""What a config asks for, loaded: cameras, models behind a scheduler, the rules for events, and outputs."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ...bundle.reading import Bundle
from ...core.cache import Cache
from ...core.errors import GearshiftError
from ...core.files import StrPath
from ...devices.sources import Source, Stream, find_streams
from ..model import Model
from ..scheduler import Scheduler
from ..watching import greatest_load
from .config import Config, ModelConfig
from .events import Rules
from .outputs.opening import Outputs

if TYPE_CHECKING:
    from .outputs.web import LiveView


class Site:
    def __init__(
        self,
        config: Config,
        sources: Sequence[StrPath | int],
        view: "LiveView | None",
        running: "Site | None" = None,
        check: Callable[[Sequence[Stream]], None] = lambda _: None,
    ) -> None:
        """What has not changed is shared with the `running` site, which answers on meanwhile."""
        budget, adapter, cache = config.budget(), config.adapter(), Cache(config.cache)
        named: dict[str | None, ModelConfig] = {None: ModelConfig(config.bundle)} if config.bundle else {}
        named.update(config.models.items())
        bundles = {name: Bundle(each.bundle) for name, each in named.items()}
        manifests = {name: bundle.manifest for name, bundle in bundles.items()}
        self.rules = Rules.of(config.min_score, config.debounce, config.ignore, manifests)
        self.streams = streams = _streams(config, sources)
        _check_picks(streams, named)
        check(streams)
        load = greatest_load(streams, adapter)

        with ExitStack() as undo:
            models = {}
            for name, crops in load.crops.items():
                recipe = bundles[name], adapter, named[name].gear or config.gear, config.backend, cache
                old = running and running.scheduler.models.get(name)
                if old and old.was_made_from(*recipe) and old.is_ready_for(budget, crops):
                    models[name] = old
                else:
                    models[name] = Model(*recipe)
                    undo.callback(models[name].close)
            pause = running.scheduler.pause if running else nullcontext
            self.scheduler = Scheduler(models, budget, load, Path(config.root), pause)
            undo.callback(self.scheduler.gearbox.close)
            self.outputs = Outputs(config, streams, running and running.outputs, view)
            undo.pop_all()

    def close(self, but: "Site | None" = None) -> None:
        """All that it does not share with another site."""
        try:
            self.outputs.close(but and but.outputs)
        finally:
            self.scheduler.close(but.scheduler.models.values() if but else ())


def _streams(config: Config, sources: Sequence[StrPath | int]) -> list[Stream]:
    """Sources that are named outright stand in for the config file's cameras."""
    if sources:
        view = config.view()
        named = [Source(source, view) for source in sources]
    else:
        named = [
            Source(each.source, config.for_camera(each).view(), name) for name, each in config.cameras.items()
        ]
    return find_streams(named, config.realtime)


def _check_picks(streams: Sequence[Stream], models: Collection[str | None]) -> None:
    names = ", ".join(filter(None, models))
    for stream in streams:
        for name in stream.view.crops_by_model().keys() - models:
            problem = f"the model '{name}', which the config does not name" if name else "no model"
            remedy = f"Set its `model` to one of: {names}" if names else f"Add [models.{name}]"
            raise GearshiftError(f"{stream.name} picks {problem}. {remedy}.")
