"""`run`: classify sources, and send results and events to the outputs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import asdict, replace

from ...bundle.reading import Bundle
from ...core.cache import Cache
from ...core.errors import GearshiftError, needs_extra
from ...core.files import StrPath
from ...devices.aim import Aim
from ..chaining.mode import Mode
from ..driver import Driver
from ..governing.budget import Budget
from .config import Config, read_config
from .outputs.contract import Output, Queued

if TYPE_CHECKING:
    from ...devices.sources import Stream

QUEUED_LINES, QUEUED_PICTURES = 1000, 16
T = TypeVar("T", Aim, Budget)


def run(
    bundle: StrPath | None = None, *sources: StrPath | int, config: StrPath | None = None, **options: Any
) -> None:
    """Classify until the sources end, which cameras never do.

    The keywords are `gearshift run`'s flags, as a config file spells them. They override the file's.
    """
    settings = replace(Config() if config is None else read_config(Path(config)), **options)
    if (bundle := bundle or settings.bundle) is None:
        raise GearshiftError(
            "There is no bundle to run. Name one and its sources, or give a --config that does."
        )
    budget = _picked(Budget, settings)
    mode = Mode.of(settings.adapt, settings.batch, settings.views, settings.augment)
    opened = Bundle(bundle)
    streams = _streams(settings, sources)

    from ..watching import watch
    from .dispatch import Dispatcher
    from .events import Rules

    rules = Rules.of(settings.min_score, settings.debounce, settings.ignore, opened.manifest.labels)
    with ExitStack() as stack:
        driver = Driver(
            opened, budget, mode, settings.gear, settings.backend, Cache(settings.cache), Path(settings.root)
        )
        stack.callback(driver.close)
        outputs = [stack.enter_context(closing(output)) for output in _outputs(settings, streams)]
        news = stack.enter_context(closing(watch(driver, streams)))
        dispatcher = stack.enter_context(closing(Dispatcher(outputs, rules)))
        for item in news:
            dispatcher.hear(item)


def _streams(settings: Config, sources: Sequence[StrPath | int]) -> "list[Stream]":
    """Sources that are named outright stand in for the config file's cameras."""
    from ...devices.sources import Source, find_streams

    named = [Source(source, _picked(Aim, settings)) for source in sources] or [
        Source(camera.source, _picked(Aim, settings, asdict(camera)), name)
        for name, camera in settings.cameras.items()
    ]
    return find_streams(named, settings.realtime)


def _picked(kind: type[T], settings: Config, own: dict[str, Any] | None = None) -> T:
    values = asdict(settings) | {key: value for key, value in (own or {}).items() if value is not None}
    return kind(**{each.name: values[each.name] for each in fields(kind)})


def _outputs(settings: Config, streams: "Sequence[Stream]") -> Iterator[Output]:
    from .outputs.lines import Lines
    from .outputs.snapshots import Snapshots

    queues: list[Queued] = []

    def queued(name: str, output: Output, limit: int) -> Queued:
        queues.append(Queued(name, output, limit))
        return queues[-1]

    if settings.snapshots is not None:
        yield queued("snapshots", Snapshots(Path(settings.snapshots), settings.snapshots_mb), QUEUED_PICTURES)
    if settings.mqtt is not None:
        with needs_extra("serve"):
            from .outputs.mqtt import Mqtt
        mqtt = Mqtt(settings.mqtt, settings.mqtt_ca, streams)
        queues.append(mqtt.queue)
        yield mqtt
    if settings.http is not None:
        with needs_extra("serve"):
            from .outputs.web import Web
        yield Web(settings.http, streams, queues)
    # Files wait for a slow reader; cameras cannot.
    lines = Lines(settings.jsonl, settings.events, live := any(stream.live for stream in streams))
    yield queued("results", lines, QUEUED_LINES) if live else lines
