"""`run`'s options, declared once: as flags, as a config file's keys, and as `Classifier`'s keywords."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from msgspec import Meta, Struct, structs

from ..devices.view import View
from .chaining.adapters import Adapter, adapter_of
from .governing.budget import Budget
from .regions import regions_of

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Regions = str | dict[Name, tuple[float, float, float, float] | dict[str, Any]]
F = TypeVar("F", bound=Callable[..., Any])


def _help(text: str, path: bool = False) -> Meta:
    """In a config file, a `path` is relative to the file."""
    return Meta(description=text, extra={"path": path})


class ClassifierOptions(Struct, kw_only=True, forbid_unknown_fields=True):
    deadline_ms: Annotated[float | None, _help("Time from a frame to the answer for its last region.")] = None
    fps: Annotated[float | None, _help("Whole frames a second, for every live camera at once.")] = None
    macs: Annotated[float | str | None, _help("Multiply-accumulates for each crop, such as 600M.")] = None
    max_temp: Annotated[float | None, _help("Limit for the hottest sensor, in Celsius.")] = None
    max_watts: Annotated[float | None, _help("Limit for the board's power.")] = None
    gear: Annotated[str | None, _help("Run this gear only.")] = None
    backend: Annotated[str, _help("auto, cpu, openvino, cuda or tensorrt.")] = "auto"
    adapt: Annotated[str, _help("auto, stream, lame, tact or off.")] = "auto"
    batch: Annotated[int | None, _help("Frames that wait to run together. Default: 16 with lame.")] = None
    views: Annotated[int | None, _help("TACT's augmented views of each frame. Default: 4.")] = None
    augment: Annotated[str | None, _help("What TACT's views change: light (default), colour or pose.")] = None
    realtime: Annotated[bool, _help("Play videos as cameras, dropping frames.")] = False
    regions: Annotated[Regions | None, _help("A CSV file: a header, then name,x,y,w,h.", path=True)] = None
    rotate: Annotated[int, _help("90, 180 or 270 degrees clockwise.")] = 0
    capture_size: Annotated[str | None, _help("WIDTHxHEIGHT to ask a USB or CSI camera for.")] = None
    motion: Annotated[bool, _help("Skip regions in which nothing moved.")] = False
    moving: Annotated[bool, _help("The camera is meant to move, so a changed view is no fault.")] = False
    cache: Annotated[str | None, _help("For engines and timings. Default: $GEARSHIFT_CACHE.", path=True)] = (
        None
    )
    root: Annotated[str, _help("Read /sys, /proc and /etc under this folder.", path=True)] = "/"

    def budget(self) -> Budget:
        return Budget(self.deadline_ms, self.fps, self.macs, self.max_temp, self.max_watts)  # pyright: ignore

    def adapter(self) -> Adapter:
        return adapter_of(self.adapt, self.batch, self.views, self.augment)

    def view(self) -> View:
        return View(regions_of(self.regions), self.rotate, self.capture_size, self.motion, moving=self.moving)


class RunOptions(ClassifierOptions, kw_only=True, forbid_unknown_fields=True):
    model: Annotated[str | None, _help("Which of the config's models answers, unless a camera picks.")] = None
    jsonl: Annotated[str | None, _help("Write JSON lines to this file; - is stdout.", path=True)] = None
    events: Annotated[bool, _help("Write events, not every result.")] = False
    min_score: Annotated[float, _help("For a label to count in events.")] = 0.5
    debounce: Annotated[float | None, _help("Seconds before an event starts. Default: 0.5.")] = None
    ignore: Annotated[list[str], _help("A label that makes no events; repeatable.")] = []
    snapshots: Annotated[str | None, _help("Keep each event's best picture in this folder.", path=True)] = (
        None
    )
    snapshots_mb: Annotated[float, _help("The snapshots' size cap.")] = 1000
    mqtt: Annotated[str | None, _help("Publish events to mqtt://HOST/TOPIC or mqtts://.")] = None
    mqtt_ca: Annotated[str | None, _help("The certificate authority of an mqtts broker.", path=True)] = None
    http: Annotated[int | str | None, _help("Serve the live view and requests on PORT or HOST:PORT.")] = None
    anonymous: Annotated[bool, _help("Let anyone who can reach --http use it, with no login.")] = False
    webhook: Annotated[str | None, _help("Post each event, as JSON, to this address.")] = None
    frigate: Annotated[
        str | None, _help("Give sub labels to the objects of the Frigate at this address.")
    ] = None
    frigate_labels: Annotated[
        str | list[str] | None, _help("Which of its objects, such as bird,dog. Default: all but people.")
    ] = None
    frigate_ca: Annotated[str | None, _help("Frigate's self-signed certificate.", path=True)] = None


class Declared(NamedTuple):
    name: str
    kind: Any
    default: Any
    help: str
    is_path: bool


def declared(options: type[Struct]) -> list[Declared]:
    return [
        Declared(field.name, kind, field.default, meta.description, meta.extra["path"])
        for field in structs.fields(options)
        for kind, meta in [get_args(field.type)]
    ]


def with_parameters(parameters: list[inspect.Parameter]) -> Callable[[F], F]:
    """Show these in place of a function's `**options`, to help() and to the command line."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=own + parameters)  # pyright: ignore
        return function

    return decorate


def keywords(options: type[Struct]) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in declared(options)
    ]
