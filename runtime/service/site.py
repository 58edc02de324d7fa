"""What a config asks for, loaded: cameras, models behind a scheduler, the rules for events, and outputs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

from ...bundle.reading import Bundle
from ...core.cache import Cache
from ...core.errors import GearshiftError
from ...core.files import StrPath
from ...core.progress import log
from ...devices.sources import Source, Stream, find_streams
from ...devices.view import View
from ..gearbox import Load
from ..model import Model
from ..scheduler import Scheduler
from ..watching import greatest_load
from .config import Config, ModelConfig
from .events import Rules
from .inputs.frigate.choice import Choice
from .inputs.inbox import Served
from .opening import Lasting, Outputs

BURST = 2  # crops to be ready for where no camera says how many; any more than one run in batches


class Site:
    def __init__(
        self,
        config: Config,
        sources: Sequence[StrPath | int],
        lasting: Lasting,
        running: "Site | None" = None,
        check: Callable[[Sequence[Stream]], None] = lambda _: None,
    ) -> None:
        """What has not changed is shared with the `running` site, which answers on meanwhile."""
        budget, adapter, cache = config.budget(), config.adapter(), Cache(config.cache)
        named: dict[str | None, ModelConfig] = {None: ModelConfig(config.bundle)} if config.bundle else {}
        named.update(config.models.items())
        bundles = {name: Bundle(each.bundle) for name, each in named.items()}
        self.manifests = {name: bundle.manifest for name, bundle in bundles.items()}
        self.rules = Rules.of(config.min_score, config.debounce, config.ignore, self.manifests)
        self.streams = streams = _streams(config, sources)
        self.choice = choice = _choice(config, streams)
        view = View(model=config.view().model) if streams else config.view()  # for requests
        picks = {stream.name: [*stream.view.crops_by_model()] for stream in streams}
        if choice:
            picks["--frigate"] = [*choice.models_in_use()]
        if config.http is not None:
            picks["A request"] = [*named, *(view.crops_by_model() if view.regions or view.model else ())]
        _check_picks(picks, named)
        check(streams)
        crops = {name: 0 if streams else BURST for picked in picks.values() for name in picked}
        load = Load(crops | dict(greatest_load(streams, adapter).crops))
        self.served = Served(_public_names({name: bundles[name] for name in crops}), view)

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
            self.outputs = Outputs(config, streams, choice, lasting, running and running.outputs)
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
    has_other_work = config.http is not None or config.frigate is not None
    return find_streams(named, config.realtime) if named or not has_other_work else []


def _choice(config: Config, streams: Sequence[Stream]) -> Choice | None:
    if config.frigate is None:
        if config.frigate_labels or config.frigate_ca:
            log.warning("--frigate-labels and --frigate-ca do nothing without --frigate.")
        return None
    return Choice.of(config.frigate_labels, config.view().model, [stream.name for stream in streams])


def _check_picks(picks: Mapping[str, Iterable[str | None]], models: Collection[str | None]) -> None:
    names = ", ".join(filter(None, models))
    for who, picked in picks.items():
        for name in set(picked).difference(models):
            problem = f"the model '{name}', which the config does not name" if name else "no model"
            remedy = f"Set its `model` to one of: {names}" if names else f"Add [models.{name}]"
            raise GearshiftError(f"{who} picks {problem}. {remedy}.")


def _public_names(bundles: Mapping[str | None, Bundle]) -> dict[str, str | None]:
    """A model's name in the config and, unless several have the same, its folder's."""
    folders = {name: bundle.short_name for name, bundle in bundles.items()}
    counts = Counter(folders.values())
    names = {folder: name for name, folder in folders.items() if counts[folder] == 1 or name is None}
    return names | {name: name for name in bundles if name}
