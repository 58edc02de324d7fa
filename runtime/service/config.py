"""Everything that `run` takes, from flags, keywords or a TOML file."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from ...core.errors import GearshiftError
from ...core.text import read_text

FORMAT = 1
MAX_BYTES = 1 << 20
PATHS = ("bundle", "cache", "root", "jsonl", "snapshots", "mqtt_ca")

T = TypeVar("T", bound=Struct)
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Regions = dict[Name, tuple[float, float, float, float]]


class CameraConfig(Struct, forbid_unknown_fields=True):
    """What is None follows the top level."""

    source: str | int
    regions: Regions | None = None
    rotate: int | None = None
    capture_size: str | None = None
    motion: bool | None = None


class Config(Struct, kw_only=True, forbid_unknown_fields=True):
    format: Annotated[int, Meta(ge=1)] = FORMAT
    bundle: str | None = None
    cameras: dict[Name, CameraConfig] = {}
    realtime: bool = False
    regions: Regions = {}
    rotate: int = 0
    capture_size: str | None = None
    motion: bool = False

    deadline_ms: float | None = None
    fps: float | None = None
    macs: float | str | None = None
    max_temp: float | None = None
    max_watts: float | None = None
    gear: str | None = None
    backend: str = "auto"
    adapt: str = "auto"
    batch: int | None = None
    views: int | None = None
    augment: str | None = None
    cache: str | None = None
    root: str = "/"

    events: bool = False
    min_score: float = 0.5
    debounce: float | None = None
    ignore: list[str] = []

    jsonl: str | None = None
    snapshots: str | None = None
    snapshots_mb: float = 1000
    mqtt: str | None = None
    mqtt_ca: str | None = None
    http: int | str | None = None


def read_config(path: Path) -> Config:
    """Paths in the file are relative to it, and `${NAME}` comes from the environment."""
    try:
        table = msgspec.toml.decode(read_text(path, MAX_BYTES))
        if isinstance(version := table.get("format"), int) and version > FORMAT:
            raise GearshiftError(f"{path} has the newer config format {version}. Upgrade gearshift.")
        table = _expanded(table, path)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GearshiftError(f"{path} is not valid TOML: {error}. Put text in straight quotes.") from None
    for name, camera in table["cameras"].items() if isinstance(table.get("cameras"), dict) else ():
        _checked(camera, CameraConfig, f"{path}, [cameras.{name}]")
    config = _checked(table, Config, str(path))
    for key in PATHS:
        if (value := getattr(config, key)) not in (None, "-"):
            setattr(config, key, str(path.parent / os.path.expanduser(value)))  # noqa: PTH111  # never raises
    for camera in config.cameras.values():
        if isinstance(camera.source, str) and os.path.lexists(path.parent / camera.source):
            camera.source = str(path.absolute().parent / camera.source)
    return config


def _expanded(value: Any, path: Path) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each, path) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, path) for each in value]
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise GearshiftError(f"{path} holds a null character. Remove it.")

    def lookup(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise GearshiftError(f"{path} needs the environment variable {found[1]}. Set it.")
        before, after = value[: found.start()], value[found.end() :]
        in_login_or_query = "://" in before and ("@" in after or "?" in before)
        return quote(os.environ[found[1]], safe="") if in_login_or_query else os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, value)


def _checked(table: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "")
        raise GearshiftError(f"{where}: {problem}.{_hint(problem, kind.__struct_fields__)}") from None


def _hint(problem: str, keys: tuple[str, ...]) -> str:
    if not (unknown := re.search(r"unknown field `(.*?)`", problem)):
        return ""
    if unknown[1] in Config.__struct_fields__:
        return " Move it above the first [cameras.NAME]."
    close = difflib.get_close_matches(unknown[1], keys, 1)
    return f" Did you mean `{close[0]}`?" if close else f" The keys are {', '.join(keys)}."
