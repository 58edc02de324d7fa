"""The service's loop, and the swap of one site for the next between two of its steps."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from ...core.errors import GearshiftError, first_line
from ...core.files import StrPath
from ...core.progress import log
from ..watching import Watcher
from .config import Config
from .dispatch import Dispatcher
from .outputs.contract import Reopen
from .site import Site
from .systemd import Systemd

if TYPE_CHECKING:
    from .outputs.web import LiveView


class Service:
    def __init__(
        self, config: Config, sources: Sequence[StrPath | int], view: "LiveView | None" = None
    ) -> None:
        """With a caller's own `view`, a camera's trouble shows there and never ends the run."""
        self._sources, self._view, self._systemd, self._stopping = sources, view, Systemd(), False
        self._lock, self._closed = threading.RLock(), False
        self._task: tuple[Callable[[], None], Future[None]] | None = None
        self._site = Site(config, sources, view)
        with ExitStack() as stack:
            stack.callback(lambda: self._site.close())  # whichever it is by then
            self._site.outputs.start()
            self._watcher = stack.enter_context(
                closing(Watcher(self._site.scheduler, self._site.streams, patient=bool(view)))
            )
            self._dispatcher = stack.enter_context(
                closing(Dispatcher(self._site.outputs.all, self._site.rules))
            )
            self._stack = stack.pop_all()

    def serve(self) -> None:
        """Until the sources end, or `stop`.

        A step comes several times a second, and a silent camera is soon offline. So while steps feed the
        watchdog, every camera gives frames or is known not to.
        """
        self._systemd.tell("READY=1")
        for messages in self._watcher.steps():
            self._dispatcher.send(messages)
            if self._stopping:
                break
            self._site.outputs.check()
            self._systemd.feed_watchdog()
            if self._task:
                task, done = self._task
                task()
                self._task = None
                done.set_result(None)

    def stop(self) -> None:
        """From any thread."""
        self._stopping = True
        self._watcher.wake()

    def reload(self, read_config: Callable[[], Config]) -> str | None:
        """From another thread, while `serve` goes on answering. Returns the reason, if it is refused."""
        with suppress(CancelledError):
            self._between_steps(lambda: self._dispatcher.send([Reopen()]))
            old = self._site
            try:
                new = Site(read_config(), self._sources, self._view, old, self._watcher.check)
            except Exception as error:  # whatever it was, the old site is untouched
                cause = error if isinstance(error, GearshiftError) else f"{first_line(error)}."
                log.warning("Not reloaded: %s The old set-up runs on.", cause)
                return str(cause)
            try:
                self._between_steps(lambda: self._switch(new))
            finally:
                (old if self._site is new else new).close(but=self._site)
            new.outputs.start()
            log.info("Reloaded.")

    def close(self) -> None:
        self._systemd.tell("STOPPING=1")
        with self._lock:
            self._closed = True
            if self._task:
                self._task[1].cancel()
        self._stack.close()

    def _switch(self, new: Site) -> None:
        new.scheduler.gearbox.take_over(self._site.scheduler.gearbox, "reloaded")
        self._dispatcher.send(self._watcher.switch(new.scheduler, new.streams))
        self._dispatcher.switch(new.outputs.all, new.rules)
        self._site = new
        self._dispatcher.send(self._watcher.statuses())

    def _between_steps(self, task: Callable[[], None]) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._task = task, (done := Future[None]())
        self._watcher.wake()
        done.result()
