"""The service's loop, and the swap of one site for the next between two of its steps."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import GearshiftError, cause_of
from ...core.files import StrPath
from ...core.progress import log
from ...devices.sources import Stream
from ...devices.view import View
from ..messages import Cameras, CameraStatus, FrigateCameras, Message
from ..views import Views
from ..watching import Watcher
from .config import Config
from .dispatch import Dispatcher
from .identity import service_name
from .inputs.inbox import Inbox
from .opening import Lasting
from .outputs.contract import Reopen
from .site import Site
from .systemd import Systemd

if TYPE_CHECKING:
    from .web import LiveView


class Service:
    def __init__(
        self,
        config: Config,
        sources: Sequence[StrPath | int],
        file: StrPath | None,
        view: "LiveView | None" = None,
    ) -> None:
        """With a caller's own `view`, a camera's trouble shows there and never ends the run."""
        self._sources, self._systemd, self._stopping = sources, Systemd(), False
        self._lock, self._closed = threading.RLock(), False
        self._task: tuple[Callable[[], None], Future[None]] | None = None
        self._inbox = Inbox(lambda: self._watcher.wake())
        self._frigate = FrigateCameras(None, None)
        self._views = Views.in_cache(config.cache)
        name = partial(service_name, config, sources, file)
        self._lasting = Lasting(self._inbox, name, self._views.accept, Path(file) if file else None, view)
        self._site = Site(config, sources, self._lasting)
        with ExitStack() as stack:
            stack.callback(lambda: self._site.close())  # whichever it is by then
            stack.callback(self._views.close)
            self._watcher = Watcher(
                self._site.scheduler, self._site.streams, bool(view), self._views, self._interlude
            )
            stack.callback(self._watcher.close)
            self._dispatcher = stack.enter_context(closing(Dispatcher([], self._site.rules)))
            stack.callback(self._inbox.close)
            self._take_up(self._site, set())
            self._site.outputs.start()
            self._stack = stack.pop_all()

    def serve(self) -> None:
        """Until the sources end, or `stop`.

        A step comes several times a second, and a silent camera is soon offline. So while steps feed the
        watchdog, every camera gives frames or is known not to.
        """
        self._systemd.tell("READY=1")
        try:
            self._take_steps()
        except GearshiftError:  # as after an unreadable file, when the others' results are still due
            self._site.outputs.finish()
            raise
        if not self._stopping:
            self._site.outputs.finish()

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
                new = Site(read_config(), self._sources, self._lasting, old, self._watcher.check)
            except Exception as error:  # whatever it was, the old site is untouched
                cause = cause_of(error)
                log.warning("Not reloaded: %s The old set-up runs on.", cause)
                return cause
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

    def _take_steps(self) -> None:
        for messages in self._watcher.steps():
            self._dispatcher.send(messages)
            if self._stopping:
                break
            self._pass_on(self._inbox.take_turn(self._site.scheduler, self._watcher.gap()))
            self._views.sync()
            self._site.outputs.check()
            self._systemd.feed_watchdog()
            if self._task:
                task, done = self._task
                task()
                self._task = None
                done.set_result(None)

    def _interlude(self) -> None:
        gap = self._watcher.gap()._replace(is_free=False)
        self._pass_on(self._inbox.take_turn(self._site.scheduler, gap))

    def _switch(self, new: Site) -> None:
        new.scheduler.gearbox.take_over(self._site.scheduler.gearbox, "reloaded")
        messages, outdated = self._watcher.switch(new.scheduler, new.streams)
        self._dispatcher.send(messages)
        self._take_up(new, outdated)

    def _take_up(self, site: Site, outdated: set[tuple[str, str | None]]) -> None:
        self._site, self._inbox.served = site, site.served
        self._watcher.outlast_streams(bool(site.choice) or not site.streams)
        self._dispatcher.switch(site.outputs.all, site.rules, self._cameras(outdated))
        self._dispatcher.send([*self._watcher.statuses(), *self._frigates_statuses()])

    def _pass_on(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if not isinstance(message, FrigateCameras):
                self._dispatcher.send([message])
            else:
                names = self._frigate.names if message.names is None else message.names
                self._frigate = message._replace(names=names)
                self._dispatcher.send([self._cameras(set()), *self._frigates_statuses()])

    def _frigates_statuses(self) -> list[CameraStatus]:
        choice, (names, reason) = self._site.choice, self._frigate
        status = "offline" if reason else "online"
        return [CameraStatus(choice.name_of(name), status, reason) for name in names or ()] if choice else []

    def _cameras(self, outdated: set[tuple[str, str | None]]) -> Cameras:
        site = self._site
        others = [Stream(each.camera, None, View(), live=True) for each in self._frigates_statuses()]
        are_all_known = not site.choice or self._frigate.names is not None
        models = site.scheduler.models.values()
        fallbacks = {model.bundle.short_name: model.fallback for model in models if model.fallback}
        return Cameras(
            [*site.streams, *others], outdated, site.manifests, site.rules.ignored, are_all_known, fallbacks
        )

    def _between_steps(self, task: Callable[[], None]) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._task = task, (done := Future[None]())
        self._watcher.wake()
        done.result()
