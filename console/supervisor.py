"""Keeps the service running what site.toml says, through edits, mistakes and spells with no camera."""

import threading
import time

from ..core import Cache, GearshiftError, log
from ..service.app import Service
from ..service.config import Config
from ..service.set_up import SetUp
from .site_file import SiteFile
from .starter import Starter

SAVING_S = 0.2  # an editor empties a file before it writes it
RETRY_S = 10


class Supervisor:
    def __init__(self, file: SiteFile, starter: Starter, service: Service) -> None:
        self._file = file
        self._starter = starter
        self._service = service
        self._set_up = SetUp(service, file.text, file.parse, Cache())
        self._failure: str | None = None  # why nothing runs
        self._tried: tuple[Config | str, bool] | None = None
        self._tried_at = 0.0
        self._changed = threading.Event()
        self._is_stopped = False

    @property
    def problem(self) -> str | None:
        """Why the file, as it is now, does not run."""
        refusal = self._service.context.state.refusal
        if refusal and self._service.is_running:
            return f"{refusal.reason} The last set-up that worked goes on meanwhile."
        return self._failure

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
        """What was refused is tried again, as a bundle may have been mended while the file stayed."""
        is_refused = self._service.is_running and self._service.context.state.refusal
        return self._tried != self._wanted() or bool(
            is_refused and time.monotonic() - self._tried_at > RETRY_S
        )

    def reload(self) -> None:
        """The reloader's thread calls this."""
        self._file.clear_cache()
        wanted = config, _ = self._wanted()
        self._tried_at = time.monotonic()
        if not self._service.is_running:
            self._tried = None  # a service that is just starting may have read the file before
            self._changed.set()
        elif isinstance(config, Config) and _is_empty(config):
            time.sleep(SAVING_S)
            if self._wanted() == wanted:
                self._tried = None  # so that whatever comes next starts afresh
                self._service.stop()
        elif isinstance(config, str) or not self._awaits_the_starter(config):
            self._tried = wanted
            self._set_up.reload()

    def _wanted(self) -> tuple[Config | str, bool]:
        try:
            return self._file.config(), self._starter.exists
        except GearshiftError as error:
            return str(error), False

    def _run_once(self) -> float | None:
        """Until the service ends. Returns the seconds to wait before trying the same again, if at all."""
        self._file.clear_cache()
        self._tried = config, _ = self._wanted()
        self._tried_at = time.monotonic()
        self._changed.clear()
        if isinstance(config, Config) and (_is_empty(config) or self._awaits_the_starter(config)):
            self._set_up.forget()
            self._set_failure(None)
            return None
        try:
            with self._set_up.started():
                self._set_failure(None)
                if not self._is_stopped:
                    self._service.serve()
            return 0 if self._service.site.config.realtime else None  # a video plays again, and photos do not
        except (GearshiftError, OSError) as error:
            self._set_failure(str(error))
            return RETRY_S

    def _awaits_the_starter(self, config: Config) -> bool:
        return bool(self._starter.users(config)) and not self._starter.exists

    def _set_failure(self, failure: str | None) -> None:
        if failure and failure != self._failure:
            log.warning("%s", failure)
        self._failure = failure


def _is_empty(config: Config) -> bool:
    return not (config.cameras or (config.frigate is not None and (config.models or config.bundle)))
