"""The service's loop: records go from the pipeline and the request queue, through the state, to the sinks."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..core import Cache, GearshiftError, StrPath
from ..runtime.pipeline import Outdated, Pipeline
from ..runtime.types import UNKNOWN
from .config import Config
from .request_queue import RequestQueue
from .sinks.contract import Guard, Reopen, Sink
from .site import Context, Site
from .state import Record
from .systemd import Systemd


class Service:
    def __init__(
        self,
        sources: Sequence[StrPath | int],
        file: Path | None,
        origin: Path,
        host_sinks: Sequence[Sink] | None = None,
    ) -> None:
        """A host has its own server and sinks. It shows a camera's trouble, which then ends no run."""
        self.context = Context(sources, file, origin, RequestQueue(self._wake), host_sinks)
        self.is_running = False
        self._state = self.context.state
        self._systemd = Systemd()
        self._stopping = False
        self._failure: GearshiftError | None = None
        self._lock = threading.RLock()
        self._task: tuple[Callable[[], None], Future[None]] | None = None

    @contextmanager
    def started(self, config: Config, is_patient: bool = False) -> Iterator[None]:
        """Loads a site for `serve`. Once that has ended, another can be started.

        If it `is_patient`, a misplaced region ends no run.
        """
        self._stopping = False
        self._failure = None
        self._state.views.keep_in(config.cache)
        self._site = Site(config, self.context)
        with ExitStack() as stack:
            stack.callback(self._state.clear)
            stack.callback(lambda: self._site.close())  # whichever it is by then
            stack.callback(self._state.views.flush)
            site = self._site
            self._pipeline = Pipeline(
                site.scheduler,
                site.streams,
                self._state.views,
                self._interlude,
                is_patient or self.context.host_sinks is not None,
                self._state.triggers,
            )
            stack.callback(self._pipeline.close)
            stack.callback(self._wind_up)
            self._state.alerts.restore(site.alert_store.read() if site.alert_store else [])
            self._state.drift.restore(site.drift_store.read() if site.drift_store else [])
            self._take_up(site, set())
            site.start()
            self.is_running = True
            yield

    def serve(self) -> None:
        """Until the sources end, or `stop`."""
        self._systemd.tell("READY=1")
        try:
            self._take_steps()
        except GearshiftError:  # as after an unreadable file, when the others' results are still due
            self._finish_sinks()
            raise
        if not self._stopping:
            self._finish_sinks()

    def stop(self) -> None:
        """From any thread."""
        self._stopping = True
        self._wake()

    def fail(self, error: GearshiftError) -> None:
        """From any thread. `serve` raises it."""
        self._failure = error
        self._wake()

    @property
    def pipeline(self) -> Pipeline:
        return self._pipeline

    @property
    def site(self) -> Site:
        """The one that runs, or ran last."""
        return self._site

    def reload(self, read_config: Callable[[], Config], all_must_fit: bool = False) -> None:
        """From another thread, while `serve` goes on answering. If it raises, the old site is untouched.

        CancelledError means that the run has ended meanwhile.
        """
        old = self._site
        self._between_steps(old, lambda: self._tell_sinks([Reopen()]))
        check = partial(self._pipeline.check, unchanged_too=all_must_fit)
        new = Site(read_config(), self.context, old, check)
        try:
            self._between_steps(old, lambda: self._switch(old, new))
        except CancelledError:
            new.close(but=old)
            raise
        old.close(but=new)
        new.start()

    def _take_steps(self) -> None:
        """A step comes several times a second, and a silent camera is soon offline.

        So while steps feed the watchdog, every camera gives frames or is known not to.
        """
        for records in self._pipeline.steps():
            self._update_state(records)
            if self._stopping:
                break
            self._update_state(self.context.queue.take_turn(self._site.scheduler, self._pipeline.gap()))
            self._update_state(self._state.unanswered(self._site.config.deadline_ms))
            self._state.pace = self._site.scheduler.gearbox.overload.pace
            self._tell_sinks([*self._state.tick(), self._state])
            self._state.views.sync()
            self._raise_fatal_errors()
            self._systemd.feed_watchdog()
            if self._task:
                task, done = self._task
                task()
                self._task = None
                done.set_result(None)

    def _interlude(self) -> None:
        gap = self._pipeline.gap()._replace(is_free=False)
        self._update_state(self.context.queue.take_turn(self._site.scheduler, gap))

    def _update_state(self, records: Iterable[Record]) -> None:
        for record in records:
            self._tell_sinks(self._state.update(record))

    def _tell_sinks(self, records: Iterable[object], guards: Sequence[Guard] | None = None) -> None:
        for record in records:
            for each in self.context.guards if guards is None else guards:
                each.deliver(record)

    def _switch(self, old: Site, new: Site) -> None:
        new.scheduler.gearbox.take_over(old.scheduler.gearbox, "reloaded")
        self._state.views.keep_in(new.config.cache)
        results, outdated = self._pipeline.switch(new.scheduler, new.streams)
        self._update_state(results)
        self._take_up(new, outdated)

    def _take_up(self, site: Site, outdated: Outdated) -> None:
        """The old sinks hear of the events that end, and new ones of those that go on."""
        self._site = site
        self._pipeline.reader.is_endless = bool(site.choice) or not site.streams
        tracked_by = site.choice.models_in_use() if site.choice else ()
        models, fps = site.scheduler.models, site.config.fps
        self._state.alerts.set_up(site.rules)
        self._tell_sinks(self._state.set_up(site.streams, models, site.settings, outdated, tracked_by, fps))
        config = site.config
        watched = {name: model for name, model in models.items() if self._state.can_be_checked(name)}
        counts_unknown = UNKNOWN not in config.ignored
        self._state.drift.set_up(watched, config.drift_hours, counts_unknown, Cache(config.cache).folder)
        self._state.go_on_from(site.totals)
        self._tell_sinks([self._state])
        new = [each for each in site.guards if each not in self.context.guards]
        self.context.guards = site.guards
        self.context.history = site.config.history
        self.context.queue.served = site.served
        for camera in self._state.cameras:
            self._tell_sinks(self._state.events.open_events(camera), new)
        self._tell_sinks(self._state.alerts.end_outdated())
        self._update_state(self._pipeline.statuses())
        self._tell_sinks([self._state])

    def _wind_up(self) -> None:
        """Every event that started gets its end."""
        self._systemd.tell("STOPPING=1")
        with self._lock:
            self.is_running = False
            if self._task:
                self._task[1].cancel()
                self._task = None
        self.context.queue.close()
        self._tell_sinks([*self._state.stop(), self._state])
        self.context.guards = ()

    def _raise_fatal_errors(self) -> None:
        if self._failure:
            raise self._failure
        for each in self.context.guards:
            if each.fatal_error:
                raise each.fatal_error

    def _finish_sinks(self) -> None:
        """A run on files ends once all is delivered, and fails if anything was not."""
        for each in self.context.guards:
            each.finish()
        if failed := next((each for each in self.context.guards if each.dropped), None):
            raise GearshiftError(
                f"{failed.dropped} items did not reach {failed.sink.name}: {failed.last_failure}. "
                "Mend that, and run it again."
            )

    def _wake(self) -> None:
        if self.is_running:
            self._pipeline.reader.wake()

    def _between_steps(self, site: Site, task: Callable[[], None]) -> None:
        """Has the loop do the task, unless that site's run has ended meanwhile."""
        done = Future[None]()
        with self._lock:
            if not self.is_running or self._site is not site:
                raise CancelledError
            self._task = task, done
        self._wake()
        done.result()
