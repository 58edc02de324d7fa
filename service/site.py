"""What a config asks for, loaded: cameras, models behind a scheduler, inputs, sinks and a server."""

import importlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..core import Cache, GearshiftError, StrPath, log, needs_extra
from ..core.options import declared
from ..devices.camera_config import CameraConfig
from ..devices.sources import Stream
from ..runtime.events.event import EventSettings
from ..runtime.model import Model
from ..runtime.scheduler import Scheduler
from .config import Config
from .frigate.choice import Choice
from .identity import service_name
from .models import SiteModels
from .options import RunOptions
from .request_queue import RequestQueue, Served
from .sinks.alert_store import AlertStore
from .sinks.contract import Guard, Sink, guard
from .sinks.drift_store import DriftStore
from .sources import site_rules, streams_of
from .state import SiteState
from .totals import totals_so_far

if TYPE_CHECKING:
    from .frigate.source import FrigateSource
    from .http.live_view import LiveView
    from .http.server import Server

T = TypeVar("T")
S = TypeVar("S", bound=Sink)


@dataclass
class Context:
    """What outlasts every reload."""

    sources: Sequence[StrPath | int]  # that were named outright
    file: Path | None  # the config
    origin: Path  # that, or else the bundle that was named
    queue: RequestQueue
    host_sinks: Sequence[Sink] | None  # of a program that shows the site itself, as the console does
    starter: Path | None = None  # a host's bundle whose labels are not the user's
    state: SiteState = field(default_factory=SiteState)
    guards: Sequence[Guard] = ()  # of the sinks that run
    history: str | None = None  # the file; it can be read while nothing runs

    @cached_property
    def live_view(self) -> "LiveView":
        with needs_extra("serve"):
            from .http.live_view import LiveView
        return LiveView(self.state, self.queue, lambda: self.guards, lambda: self.history)


class Site:
    def __init__(
        self,
        config: Config,
        context: Context,
        running: "Site | None" = None,
        check: Callable[[Sequence[Stream]], None] = lambda _: None,
    ) -> None:
        """What has not changed is shared with the `running` site, which answers on meanwhile."""
        self.config = config
        self.context = context
        self.is_reloaded = bool(running)
        if not 0 <= config.drift_hours < math.inf:
            raise GearshiftError(f"--drift-hours is 0 or more, not {config.drift_hours:g}.")
        named = SiteModels(config, context.starter)
        streams = streams_of(config, context.sources)
        self.streams = [stream._replace(config=named.settled(stream.config)) for stream in streams]
        self.settings = EventSettings(
            named.bundles, config.min_score, config.debounce, config.ignored, named.untaught
        )
        self.choice = _choice(config, self.streams)
        self.is_live = bool(self.choice) or not self.streams or any(each.live for each in self.streams)
        usual = config.camera_config()
        for_requests = CameraConfig(model=usual.model) if self.streams else replace(usual, tracking=None)
        load = named.load(self.streams, self.choice, for_requests)
        self.rules = site_rules(config, self.streams, self.settings, self.choice, bool(context.sources))
        check(self.streams)
        self.served = Served(named.public_names(load.crops), for_requests)
        self.totals = totals_so_far(config.history, self.streams, self.settings)

        self._parts: dict[Hashable, Any] = {}  # all that has a `close`, by what it was opened with
        self._running = running
        with ExitStack() as undo:
            undo.callback(self._close_parts, running)
            models = {
                name: self._model(name, named.pinned(name, self.streams), crops)
                for name, crops in load.crops.items()
            }
            pause = running.scheduler.pause if running else nullcontext
            self.scheduler = Scheduler(models, config.budget(), load, Path(config.root), pause)
            undo.callback(self.scheduler.gearbox.close)
            self.frigate = self._frigate(self.choice) if self.choice else None
            self.guards = self._sinks()
            self.alert_store = (
                self._store("alerts", AlertStore) if context.file else None
            )  # which has the rules
            self.drift_store = self._store("drift", partial(DriftStore, monitor=context.state.drift))
            self.server = self._server()  # last, since it may take the port from the one that runs
            undo.pop_all()
        self._running = None  # or every site since the start would stay in memory

    def start(self) -> None:
        """Once the earlier site is closed, or a broker could hear its goodbye last."""
        for each in self.guards:
            each.sink.start()
        if self.frigate:
            self.frigate.start()

    def close(self, but: "Site | None" = None) -> None:
        """All that it does not share with another site."""
        self.scheduler.gearbox.close()
        self._close_parts(but)

    def _close_parts(self, but: "Site | None") -> None:
        kept = {*map(id, but._parts.values())} if but else ()
        with ExitStack() as stack:
            for part in self._parts.values():
                if id(part) not in kept:
                    stack.callback(part.close)

    def _part(self, key: Hashable, make: Callable[[], T]) -> T:
        self._parts[key] = (self._running and self._running._parts.get(key)) or make()
        return self._parts[key]

    def _model(self, name: str | None, pinned: str | None, crops: int) -> Model:
        config = self.config
        bundle = self.settings.bundles[name]
        recipe = bundle, config.adapter(), pinned, config.backend, Cache(config.cache)
        old = self._running and self._running.scheduler.models.get(name)
        fits = old and old.was_made_from(*recipe) and old.is_ready_for(config.budget(), crops)
        if old and fits:
            old.bundle.verify()  # or a bad copy over it would show only at the next start
        self._parts["model", name] = old if fits else Model(*recipe)
        return self._parts["model", name]

    def _frigate(self, choice: Choice) -> "FrigateSource":
        with needs_extra("serve"):
            from .frigate.source import FrigateSource
        config = self.config
        key = "frigate", config.frigate, config.frigate_ca, config.mqtt, config.mqtt_ca, choice
        return self._part(key, partial(FrigateSource, config, choice, self.context.queue))

    def _sinks(self) -> list[Guard]:
        settings = defaultdict[str, list[object]](list)  # by sink
        for option in declared(RunOptions):
            if option.sink:
                settings[option.sink].append(getattr(self.config, option.name))
        is_hosted = self.context.host_sinks is not None
        guards = [
            self._part((name, self.is_live, *values), partial(self._open_sink, name))
            for name, values in settings.items()
            if values[0] is not None or (name == "lines" and not is_hosted)  # those go to stdout by default
        ]
        own = [*(self.context.host_sinks or ()), *([self.frigate.sub_labels] if self.frigate else ())]
        if is_hosted or self.config.http is not None:
            own += self.context.live_view.metrics, self.context.live_view.recent
        return guards + [self._part(sink, partial(guard, sink, waits=False)) for sink in own]

    def _store(self, kind: str, make: Callable[[Path], S]) -> S | None:
        """A sink that keeps something for the next start, which only a live run has."""
        if not self.is_live:
            return None
        path = Cache(self.config.cache).writable_folder() / kind / f"{self.name}.json"
        self.guards.append(self._part(path, lambda: guard(make(path), waits=False)))
        return cast(S, self.guards[-1].sink)

    @property
    def name(self) -> str:
        return service_name(self.config, self.context.sources, self.context.origin)

    def _open_sink(self, name: str) -> Guard:
        """Through the `open_sink` of the file that an option names. Some of those need an extra."""
        with needs_extra("serve"):
            module = importlib.import_module(f".sinks.{name}", __package__)
        return guard(module.open_sink(self), waits=not self.is_live)

    def _server(self) -> "Server | None":
        if self.config.http is None or self.context.host_sinks is not None:
            return None
        key = "http", str(self.config.http).removeprefix("127.0.0.1:"), self.config.anonymous
        return self._part(key, self._listen)

    def _listen(self) -> "Server":
        """A server that runs on the same port gives it up, and gets it back if this one fails."""
        from .http.login import Login
        from .http.server import Address, Server

        config = self.config
        address = Address.parse(str(config.http))
        login = Login.of_service(address.is_local, config.anonymous, self.context.file, Cache(config.cache))
        earlier = self._running and self._running.server
        with ExitStack() as undo:
            if earlier and earlier.address.port == address.port:
                earlier.stop_listening()
                undo.callback(earlier.listen)
            server = Server(address, self.context.live_view.routes(), login)
            undo.pop_all()
        log.info("Preview: %s", server.url)
        if not self.streams:
            log.info("To classify a picture: curl --data-binary @photo.jpg %sclassify", server.url)
        return server


def _choice(config: Config, streams: Sequence[Stream]) -> Choice | None:
    if config.frigate is None:
        if config.frigate_labels or config.frigate_ca:
            log.warning("--frigate-labels and --frigate-ca do nothing without --frigate.")
        return None
    return Choice.of(config.frigate_labels, config.camera_config().model, [stream.name for stream in streams])
