"""Everything that `run` takes, from flags, keywords or a TOML file."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from ...devices.errors import GearshiftError
from ...devices.text import read_text

FORMAT = 1
MAX_BYTES = 1 << 20
PATHS = ("bundle", "cache", "root", "jsonl", "snapshots", "mqtt_ca")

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
    macs: float | None = None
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
    debounce: float = 0.5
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
        config = msgspec.convert(_expanded(table, path), Config, strict=False)
    except msgspec.ValidationError as error:
        raise GearshiftError(f"{path}: {str(error).replace('$.', '')}.{_hint(str(error))}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise GearshiftError(f"{path} is not valid TOML: {error}. Put text in straight quotes.") from None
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
        in_login = "://" in value[: found.start()] and "@" in value[found.end() :]
        return quote(os.environ[found[1]], safe="") if in_login else os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, value)


def _hint(problem: str) -> str:
    if not (unknown := re.search(r"unknown field `(.*?)`", problem)):
        return ""
    in_camera = " - at " in problem
    keys = (CameraConfig if in_camera else Config).__struct_fields__
    if in_camera and unknown[1] in Config.__struct_fields__:
        return " Move it above the first [cameras.NAME]."
    close = difflib.get_close_matches(unknown[1], keys, 1)
    return f" Did you mean `{close[0]}`?" if close else f" The keys are {', '.join(keys)}."
