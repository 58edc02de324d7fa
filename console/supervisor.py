"""Keeps the service running what site.toml says, through edits, mistakes and spells with no camera."""

import threading
import time

from ..core import GearshiftError, log
from ..service.app import Service
from ..service.config import Config
from .site_file import SiteFile
from .starter import Starter

SAVING_S = 0.2  # an editor empties a file before it writes it
RETRY_S = 10


class Supervisor:
    def __init__(self, file: SiteFile, starter: Starter, service: Service) -> None:
        self.problem: str | None = None  # why the file, as it is now, does not run
        self._file = file
        self._starter = starter
        self._service = service
        self._tried: tuple[Config | str, bool] | None = None
        self._untaught: set[str] = set()  # of the models that run
        self._changed = threading.Event()
        self._is_stopped = False

    def serve(self) -> None:
        while not self._is_stopped:
            wait_s = self._run_once()
            if not self._is_stopped:
                self._changed.wait(wait_s)

    def stop(self) -> None:
        """Any thread may call this."""
        self._is_stopped = True
        self._changed.set()
        self._service.stop()

    def is_outdated(self) -> bool:
        return self._tried != self._wanted()

    def reload(self) -> None:
        """The reloader's thread calls this."""
        self._file.clear_cache()
        wanted = config, _ = self._wanted()
        if not self._service.is_running:
            self._tried = None  # a service that is just starting may have read the file before
            self._changed.set()
        elif isinstance(config, str):
            self._tried = wanted
            self._set_problem(config)
        elif _is_empty(config):
            time.sleep(SAVING_S)
            if self._wanted() == wanted:
                self._tried = None  # so that whatever comes next starts afresh
                self._service.stop()
        elif not self._awaits_the_starter(config):
            self._tried = wanted
            self.problem = self._service.reload(lambda: config)
            if not self.problem:
                self._on_running(config)

    def _wanted(self) -> tuple[Config | str, bool]:
        try:
            return self._file.config(), self._starter.exists
        except GearshiftError as error:
            return str(error), False

    def _run_once(self) -> float | None:
        """Until the service ends. Returns the seconds to wait before trying the same again, if at all."""
        self._file.clear_cache()
        self._tried = config, _ = self._wanted()
        self._changed.clear()
        try:
            if isinstance(config, str):
                raise GearshiftError(config)
            if _is_empty(config) or self._awaits_the_starter(config):
                self._set_problem(None)
                return None
            with self._service.started(config):
                self._set_problem(None)
                self._on_running(config)
                if not self._is_stopped:
                    self._service.serve()
            return 0 if config.realtime else None  # a video plays again, and photos do not
        except (GearshiftError, OSError) as error:
            self._set_problem(str(error))
            return RETRY_S

    def _on_running(self, config: Config) -> None:
        untaught = self._starter.users(config)
        if self._untaught - untaught:
            self._service.context.live_view.recent.forget_events()  # their labels were the starting bundle's
        self._untaught = untaught

    def _awaits_the_starter(self, config: Config) -> bool:
        return bool(self._starter.users(config)) and not self._starter.exists

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem


def _is_empty(config: Config) -> bool:
    return not (config.cameras or (config.frigate is not None and (config.models or config.bundle)))
