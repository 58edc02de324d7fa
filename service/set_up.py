"""Starting and reloading a service so that, if what is asked for is refused, the last good set-up answers."""

import threading
import time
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
from .site import Site
from .state import Refusal

CAMERAS_WAIT_S = 120  # after a power cut they may start later than the device does
POLL_S = 0.2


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
        self._reloading = threading.Lock()

    @contextmanager
    def started(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                text = self._read()
                self._state.refusal = None
                can_fall_back = self._last_good.text() is not None
                stack.enter_context(self._service.started(self._parse(text), can_fall_back))
                self._keep(text, can_fall_back)
            except (GearshiftError, OSError) as error:
                self._fall_back(stack, error)
            yield

    def reload(self) -> None:
        """From another thread."""
        with self._reloading:
            self._reload()

    def forget(self) -> None:
        """Nothing is to run any more."""
        self._keeper.submit(self._last_good.forget)

    def _reload(self) -> None:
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

    def _kept_config(self) -> Config:
        if (text := self._last_good.text()) is None:
            raise GearshiftError("No set-up has been kept.")
        return self._last_good.on_its_copies(self._parse(text))

    def _fall_back(self, stack: ExitStack, error: Exception) -> None:
        self._state.refusal = Refusal(cause_of(error), ())  # before anyone can ask for its health
        try:
            stack.enter_context(self._service.started(self._kept_config()))
        except (GearshiftError, OSError):
            self._state.refusal = None
            raise error from None
        if not self._service.site.is_live:
            raise error
        self._tell_of_the_fall_back(cause_of(error))

    def _fall_back_late(self, site: Site, misfit: str) -> None:
        """A misplaced region shows only with a camera's first frame, when the site already runs."""
        with self._reloading, suppress(CancelledError):
            if self._service.site is not site:
                return
            try:
                self._service.reload(self._kept_config, all_must_fit=True)
                self._tell_of_the_fall_back(misfit)
            except (GearshiftError, OSError):
                if len(site.streams) == 1 and site.context.host_sinks is None:
                    self._service.fail(GearshiftError(misfit))

    def _tell_of_the_fall_back(self, cause: str) -> None:
        self._state.refusal = Refusal(cause, self._blamed())
        log.warning("%s The last good set-up runs in its place, until a reload.", cause)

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

    def _keep(self, text: str, can_fall_back: bool = False) -> None:
        """A run on files has no next start, and must fail if its bundle does."""
        site = self._service.site
        if site.is_live:
            self._keeper.submit(self._keep_once_it_fits, site, text, can_fall_back)

    def _keep_once_it_fits(self, site: Site, text: str, can_fall_back: bool) -> None:
        deadline = time.monotonic() + CAMERAS_WAIT_S
        pipeline = self._service.pipeline
        while self._service.site is site:
            misfit = pipeline.misfit()
            if not misfit and (pipeline.has_cut_all() or time.monotonic() > deadline):
                return self._copy(site, text)
            if not self._service.is_running:
                return
            if misfit and can_fall_back:
                can_fall_back = False
                self._fall_back_late(site, misfit)
            time.sleep(POLL_S)

    def _copy(self, site: Site, text: str) -> None:
        bundles = {absolute(each.name): each for each in site.settings.bundles.values()}
        own = {path: each for path, each in bundles.items() if Path(path) != site.context.starter}
        try:
            self._last_good.keep(text, site.config, own)
        except (GearshiftError, OSError) as error:
            log.warning("This set-up is not kept as the last good one. %s", cause_of(error))


def _version_of(path: str) -> str | None:
    with suppress(GearshiftError, OSError):
        bundle = Bundle(path)
        bundle.verify()
        return bundle.version
    return None
