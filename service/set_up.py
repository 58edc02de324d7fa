"""Starting and reloading a service so that, if what is asked for is refused, the last good set-up answers."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..bundle import Bundle
from ..core import Cache, GearshiftError, cause_of, log
from .app import Service
from .config import Config
from .identity import how_started
from .last_good import LastGood, absolute
from .state import Refusal


class SetUp:
    def __init__(
        self, service: Service, read: Callable[[], str], parse: Callable[[str], Config], cache: Cache
    ) -> None:
        """`read` gives the config's text, and `parse` a new Config for such a text."""
        self._service = service
        self._state = service.context.state
        self._read = read
        self._parse = parse
        self._last_good = LastGood(cache, how_started(service.context.sources, service.context.origin))
        self._keeper = ThreadPoolExecutor(1, "gearshift last good")

    @contextmanager
    def started(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                text = self._read()
                self._state.refusal = None
                stack.enter_context(self._service.started(self._parse(text)))
                self._keep(text)
            except (GearshiftError, OSError) as error:
                self._fall_back(stack, error)
            yield

    def reload(self) -> None:
        """From another thread."""
        texts = []

        def read_config() -> Config:
            texts.append(self._read())
            return self._parse(texts[0])

        try:
            self._service.reload(read_config)
        except CancelledError:
            return
        except Exception as error:  # whatever it was, the old site is untouched
            before = self._state.refusal
            self._state.refusal = Refusal(cause_of(error), self._blamed())
            is_retried = self._service.context.host_sinks is not None and self._state.refusal == before
            if not is_retried:
                log.warning("Not reloaded: %s The old set-up runs on.", cause_of(error))
            return
        self._state.refusal = None
        self._keep(texts[0])
        log.info("Reloaded.")

    def forget(self) -> None:
        """Nothing is to run any more."""
        self._keeper.submit(self._last_good.forget)

    def _fall_back(self, stack: ExitStack, error: Exception) -> None:
        if (text := self._last_good.text()) is None:
            raise error
        self._state.refusal = Refusal(cause_of(error), ())  # before anyone can ask for its health
        try:
            stack.enter_context(self._service.started(self._last_good.on_its_copies(self._parse(text))))
        except (GearshiftError, OSError):
            self._state.refusal = None
            raise error from None
        if not self._service.site.is_live:
            raise error
        self._state.refusal = Refusal(cause_of(error), self._blamed())
        log.warning("%s The last good set-up runs in its place, until a reload.", cause_of(error))

    def _blamed(self) -> list[str | None]:
        """The running models whose bundles are not those that are asked for now."""
        try:
            config = self._parse(self._read())
        except GearshiftError:
            return []
        wanted = {None: config.bundle, **{name: each.bundle for name, each in config.models.items()}}
        running = self._state.models.items()
        return [
            name
            for name, model in running
            if (path := wanted.get(name)) and _version_of(path) != model.bundle.version
        ]

    def _keep(self, text: str) -> None:
        """A run on files has no next start, and must fail if its bundle does."""
        site = self._service.site
        if site.is_live:
            bundles = {absolute(each.name): each for each in site.settings.bundles.values()}
            own = {path: each for path, each in bundles.items() if Path(path) != site.context.starter}
            self._keeper.submit(self._copy, text, site.config, own)

    def _copy(self, text: str, config: Config, bundles: dict[str, Bundle]) -> None:
        try:
            self._last_good.keep(text, config, bundles)
        except (GearshiftError, OSError) as error:
            log.warning("This set-up is not kept as the last good one. %s", cause_of(error))


def _version_of(path: str) -> str | None:
    with suppress(GearshiftError, OSError):
        bundle = Bundle(path)
        bundle.verify()
        return bundle.version
    return None
