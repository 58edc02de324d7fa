"""Keeps the service running what site.toml says, through edits, mistakes and spells with no camera."""

import threading
import time
from contextlib import closing

from ...core.errors import GearshiftError
from ...core.progress import log
from ...core.threads import start_thread
from ...runtime.service.config import Config
from ...runtime.service.serving import Service
from ...runtime.service.web import LiveView
from .site_file import SiteFile
from .starter import Starter

LOOK_S, SAVING_S, RETRY_S = 0.5, 0.2, 10


class Runner:
    def __init__(self, file: SiteFile, starter: Starter, view: LiveView) -> None:
        self.problem: str | None = None  # why the file, as it is now, does not run
        self._file, self._starter, self._view = file, starter, view
        self._service: Service | None = None
        self._tried: tuple[Config | str, bool] | None = None
        self._untaught: set[str] = set()  # of the models that run
        self._changed, self._stopped = threading.Event(), threading.Event()

    def serve(self) -> None:
        start_thread("reload", self._follow_the_file)
        again = 0.0
        while not self._stopped.is_set():
            if self._tried != self._wanted() or time.monotonic() >= again:
                again = self._run_once() + time.monotonic()
            self._stopped.wait(LOOK_S / 5)

    def apply(self, anyway: bool = False) -> None:
        """From any thread: look at the file now. `anyway` reloads what it points to as well."""
        if anyway:
            self._file.look_again()
            self._tried = None
        self._changed.set()

    def stop(self) -> None:
        """From any thread."""
        self._stopped.set()
        if service := self._service:
            service.stop()

    def _wanted(self) -> tuple[Config | str, bool]:
        try:
            return self._file.config(), self._starter.exists
        except GearshiftError as error:
            return str(error), False

    def _run_once(self) -> float:
        """Until the service ends. Returns the seconds to wait before trying the same again."""
        self._file.look_again()
        self._tried = config, _ = self._wanted()
        try:
            if isinstance(config, str):
                raise GearshiftError(config)
            if _is_empty(config) or self._awaits_the_starter(config):
                self._tell(None)
                return float("inf")
            with closing(Service(config, (), self._file.path, self._view)) as service:
                self._service, self._untaught = service, self._starter.users(config)
                self._tell(None)
                if not self._stopped.is_set():
                    service.serve()
            return 0 if config.realtime else float("inf")  # a video plays again, and photos do not
        except (GearshiftError, OSError) as error:
            self._tell(str(error))
            return RETRY_S
        finally:
            self._service = None

    def _follow_the_file(self) -> None:
        while not self._stopped.is_set():
            self._changed.wait(LOOK_S)
            self._changed.clear()
            if (service := self._service) and self._tried != (wanted := self._wanted()):
                config, _ = wanted
                if isinstance(config, str):
                    self._tried = wanted
                    self._tell(config)
                elif _is_empty(config):
                    time.sleep(SAVING_S)  # an editor empties a file before it writes it
                    if self._wanted() == wanted:
                        self._service = self._tried = None  # so that whatever comes next starts afresh
                        service.stop()
                elif not self._awaits_the_starter(config):
                    self._tried = wanted
                    self._reload(service, config)

    def _reload(self, service: Service, config: Config) -> None:
        self.problem = service.reload(lambda: config)
        if not self.problem:
            if self._untaught - self._starter.users(config):
                self._view.recent.forget_events()  # their labels were the starting bundle's
            self._untaught = self._starter.users(config)

    def _awaits_the_starter(self, config: Config) -> bool:
        return bool(self._starter.users(config)) and not self._starter.exists

    def _tell(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem


def _is_empty(config: Config) -> bool:
    return not (config.cameras or (config.frigate is not None and (config.models or config.bundle)))
