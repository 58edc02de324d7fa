"""The outputs that a config asks for. A reload keeps open those whose settings have not changed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...core.errors import GearshiftError, needs_extra
from ...devices.sources import Stream
from ..options import RunOptions
from .inputs.frigate.choice import Choice
from .inputs.inbox import Inbox
from .outputs.contract import Guarded, Output, Queued
from .outputs.lines import Lines
from .outputs.snapshots import Snapshots
from .outputs.webhook import Webhook

if TYPE_CHECKING:
    from .web import LiveView, Web

QUEUED = 8192  # lines or events: two for each of the most regions that there can be
PICTURES_A_REGION, SPARE_PICTURES = 4, 16  # all events may end at once, and the next ones start
FRIGATE_TRACKS = 32  # that may start at once

Key = tuple[object, ...]  # a kind of output, and the settings that it was opened with


class Lasting(NamedTuple):
    """What a service has through all its reloads."""

    inbox: Inbox
    name: Callable[[], str]
    accept_view: Callable[[str], bool]
    file: Path | None  # its config
    view: "LiveView | None"  # a caller's own, which takes the place of the web server and of lines on stdout


class Outputs:
    def __init__(
        self,
        options: RunOptions,
        streams: Sequence[Stream],
        choice: Choice | None,
        lasting: Lasting,
        earlier: "Outputs | None",
    ) -> None:
        self._guards: list[Guarded] = (
            earlier._guards if earlier else []
        )  # a web server that stays reads these
        self._open: dict[Key, Output] = {}
        self._web: Web | None = earlier._web if earlier and options.http is not None else None
        self._regions = sum(len(stream.view.parts) for stream in streams) + FRIGATE_TRACKS * bool(choice)
        self._is_live = bool(choice) or not streams or any(stream.live for stream in streams)
        kept = earlier._open if earlier else {}
        try:
            for key, open_output in self._wanted(options, streams, choice, lasting, bool(earlier)):
                self._open[key] = kept.get(key) or open_output()
        except BaseException:
            self.close(but=earlier)
            raise

    @property
    def all(self) -> list[Output]:
        return list(self._open.values())

    def start(self) -> None:
        """Once the earlier outputs are closed, or a broker could hear their goodbye last."""
        self._guards[:] = [guard for output in self.all for guard in output.guards()]
        for guard in self._guards:
            if isinstance(guard, Queued) and guard.name == "snapshots":
                guard.limit = SPARE_PICTURES + PICTURES_A_REGION * self._regions
        for output in self.all:
            output.start()

    def check(self) -> None:
        for guard in self._guards:
            guard.check()

    def finish(self) -> None:
        """A run on files ends once all is delivered, and fails if anything was not."""
        for guard in self._guards:
            guard.finish()
        if failed := next((guard for guard in self._guards if guard.dropped), None):
            raise GearshiftError(
                f"{failed.dropped} items did not reach {failed.name}: {failed.last_failure}. "
                "Mend that, and run it again."
            )

    def close(self, but: "Outputs | None" = None) -> None:
        with ExitStack() as stack:
            for key, output in self._open.items():
                if not (but and key in but._open):
                    stack.callback(output.close)

    def _wanted(
        self,
        options: RunOptions,
        streams: Sequence[Stream],
        choice: Choice | None,
        lasting: Lasting,
        reloading: bool,
    ) -> Iterator[tuple[Key, Callable[[], Output]]]:
        live, view = self._is_live, lasting.view

        def lines() -> Output:
            """Files wait for a slow reader, and cameras cannot. A live run keeps the earlier lines."""
            output = Lines(
                options.jsonl, options.events, live or reloading, [stream.name for stream in streams]
            )
            return Queued("results", output, QUEUED) if live else output

        if (folder := options.snapshots) is not None:
            snapshots = partial(Snapshots, Path(folder), options.snapshots_mb)
            key = "snapshots", folder, options.snapshots_mb, live
            yield key, lambda: Queued("snapshots", snapshots(), SPARE_PICTURES, waits=not live)
        if (broker := options.mqtt) is not None:
            with needs_extra("serve"):
                from .outputs.mqtt import Mqtt
            mqtt = partial(Mqtt, broker, options.mqtt_ca, is_live=live, accept_view=lasting.accept_view)
            yield ("mqtt", broker, options.mqtt_ca, live), lambda: Guarded("mqtt", mqtt(lasting.name()))
        if choice:
            key = "frigate", options.frigate, options.frigate_ca, broker, options.mqtt_ca, choice
            yield key, lambda: Queued("frigate", _frigate(options, choice, lasting.inbox), QUEUED)
        if (receiver := options.webhook) is not None:
            key = "webhook", receiver, live
            yield key, lambda: Queued("webhook", Webhook(receiver), QUEUED, waits=not live)
        if options.jsonl or not view:
            yield ("lines", options.jsonl, options.events, live), lines
        if view:
            yield (
                ("view",),
                lambda: Guarded("http", view.open(streams, self._guards, lasting.inbox, lasting.accept_view)),
            )
        elif options.http is not None:  # last, since it may take the port from the one that runs
            key = "http", str(options.http).removeprefix("127.0.0.1:"), options.anonymous
            yield key, partial(self._open_web, options, streams, lasting)

    def _open_web(self, options: RunOptions, streams: Sequence[Stream], lasting: Lasting) -> Output:
        with needs_extra("serve"):
            from .web import Web
        running, self._web = self._web, Web()
        self._web.open(streams, self._guards, lasting.inbox, lasting.accept_view)
        self._web.listen(options, lasting.file, running)
        return Guarded("http", self._web)


def _frigate(options: RunOptions, choice: Choice, inbox: Inbox) -> Output:
    if options.mqtt is None:
        raise GearshiftError("--frigate hears of objects through Frigate's broker. Name that with --mqtt.")
    with needs_extra("serve"):
        from .connection import Connection
        from .inputs.frigate.api import FrigateApi
        from .inputs.frigate.following import Frigate
    api = FrigateApi(options.frigate or "", options.frigate_ca)
    return Frigate(api, Connection(options.mqtt, options.mqtt_ca, "frigate events"), choice, inbox)
