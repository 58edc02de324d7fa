"""Everything that `run` takes: a TOML file, and the flags or keywords that override it."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct, field, structs

from ..core import GearshiftError, check_format, read_text
from ..core.options import declared
from ..devices.camera_config import CameraConfig
from ..devices.shapes import Shapes
from ..devices.tracking import MOTION
from ..runtime.options import Name, Regions
from . import console_file
from .options import Outlines, RunOptions
from .rules.rule import RuleSection, blaming

FORMAT = 3
MAX_BYTES = 1 << 20
MAX_DOTS = 16  # the parser's memory grows with the square of a key's depth
DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_DOTS}}}""")
REPLACES = {"fps": "deadline_ms", "deadline_ms": "fps", "bundle": "model"}  # two ways to say one thing
OUTWARD = {"frigate", "mqtt", "http", "snapshots", "webhook", "modbus"}
SIGNS_OF_A_SITE = {"cameras", *OUTWARD}
SITES_OWN = {
    *OUTWARD,
    "jsonl",
    "annotate",
    "history",
    "spot_checks",
    "realtime",
    "mqtt_ca",
    "frigate_labels",
    "frigate_ca",
}
HISTORY = "history.sqlite"  # in a console's site

T = TypeVar("T", bound=Struct)


class CameraSection(Struct, forbid_unknown_fields=True):
    """What is None follows the top level."""

    source: str | int
    regions: Regions | None = None
    rotate: int | None = None
    capture_size: str | None = None
    motion: bool | None = None
    moving: bool | None = None
    model: str | None = None
    detect: str | None = None  # "" switches off the top level's
    detect_labels: str | list[str] | None = None
    detect_score: float | None = None
    detect_fps: float | None = None
    judge: str | None = None
    lines: Outlines | None = None
    zones: Outlines | None = None
    formerly: list[str] | None = None  # its earlier names, whose history it takes over


class ModelSection(Struct, forbid_unknown_fields=True):
    bundle: str
    gear: str | None = None
    folder: str | None = None  # the console's, for its examples and versions


class Config(RunOptions, kw_only=True, forbid_unknown_fields=True):
    format: Annotated[int, Meta(ge=1)] = FORMAT
    bundle: str | None = None
    models: dict[Name, ModelSection] = field(default_factory=dict)
    cameras: dict[Name, CameraSection] = field(default_factory=dict)
    rules: dict[Name, RuleSection] = field(default_factory=dict)

    @property
    def ignored(self) -> frozenset[str]:
        return frozenset([self.ignore] if isinstance(self.ignore, str) else self.ignore)

    def camera_config(self, camera: CameraSection | None = None) -> CameraConfig:  # pyright: ignore
        """Its model is the one that was picked, or else `bundle`, or else the only one."""
        own = (
            {key: value for key, value in structs.asdict(camera).items() if value is not None}
            if camera
            else {}
        )
        own.pop("source", None)
        formerly = tuple(own.pop("formerly", ()))
        config = structs.replace(self, **own)
        models = [name for name in self.models if name != config.detect]
        only = models[0] if len(models) == 1 and not self.bundle else None
        shapes = Shapes.of(config.lines, config.zones)
        return replace(
            RunOptions.camera_config(config, shapes), model=config.model or only, formerly=formerly
        )


def config_text(path: Path | None) -> str:
    return read_text(path, MAX_BYTES) if path else ""


def config_of(
    text: str, path: Path | None, options: Mapping[str, Any], without: Collection[str], is_trial: bool
) -> Config:
    """The file without some of its keys, and with `options` in place of its values.

    A trial, on files that are named outright, leaves out a site's sources and outputs.
    """
    if unknown := set(without) - set(RunOptions.__struct_fields__):
        raise GearshiftError(f"`without` takes a list of options, and '{min(unknown)}' is not one.")
    replaced = {REPLACES[key]: None for key in REPLACES if options.get(key) is not None}
    config = Config()
    if path is not None:
        config = parse_config(text, path, without, is_trial)
        if not (is_trial or "history" in without) and path.with_name(console_file.NAME).exists():
            config = with_history(config, path)
    return structs.replace(config, **{**replaced, **options})


def with_history(config: Config, path: Path) -> Config:
    """A console's site always keeps one."""
    return structs.replace(config, history=config.history or str(path.with_name(HISTORY)))


def parse_config(text: str, path: Path, without: Collection[str] = (), is_trial: bool = False) -> Config:
    """Paths in the file are relative to it, and `${NAME}` comes from the environment."""
    try:
        if DEEP_KEY.search(text):
            raise GearshiftError(
                f"{path} has a key of over {MAX_DOTS} dotted parts. No setting is that deep."
            )
        table = msgspec.toml.decode(text)
        if isinstance(version := table.get("format"), int):
            check_format(path, "config", version, FORMAT)
        if is_trial and table.keys() & SIGNS_OF_A_SITE:
            table = _for_a_trial(table)
        for section in (table, *_sections(table, "cameras").values(), *_sections(table, "models").values()):
            for key in without:
                section.pop(key, None)
        table = _expanded(table, path)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GearshiftError(f"{path} is not valid TOML: {error}. Put text in straight quotes.") from None
    for group, kind in (("cameras", CameraSection), ("models", ModelSection), ("rules", RuleSection)):
        for name, section in _sections(table, group).items():
            _checked(section, kind, f"{path}, [{group}.{name}]")
    config = _checked(table, Config, str(path))
    for name, rule in config.rules.items():
        with blaming(name):
            rule.check()
    _anchor_paths(config, path.parent)
    return config


def _for_a_trial(table: dict[str, Any]) -> dict[str, Any]:
    cameras = _sections(table, "cameras")
    for camera in cameras.values():
        camera["source"] = ""  # so that its password need not be set
    for name, rule in _sections(table, "rules").items() if "frigate" in table else ():
        if rule.get("camera") not in [None, *cameras]:
            del table["rules"][name]
    return {key: value for key, value in table.items() if key not in SITES_OWN}


def _sections(table: dict[str, Any], group: str) -> dict[str, dict[str, Any]]:
    sections = table[group] if isinstance(table.get(group), dict) else {}
    return {name: section for name, section in sections.items() if isinstance(section, dict)}


def _anchor_paths(config: Config, folder: Path) -> None:
    keys = ["bundle", "folder", *(option.name for option in declared(RunOptions) if option.is_path)]
    for section in (config, *config.cameras.values(), *config.models.values()):
        for key in keys:
            if isinstance(value := getattr(section, key, None), str) and value != "-":
                setattr(section, key, str(folder / os.path.expanduser(value)))  # noqa: PTH111  # never raises
    for section in (config, *config.cameras.values()):
        if section.detect and section.detect not in (MOTION, *config.models):
            section.detect = str(folder / os.path.expanduser(section.detect))  # noqa: PTH111
    for camera in config.cameras.values():
        if isinstance(camera.source, str) and os.path.lexists(folder / camera.source):
            camera.source = str(folder.absolute() / camera.source)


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
        raise GearshiftError(f"{where}: {problem}.{_hint(problem, kind.__struct_encode_fields__)}") from None


def _hint(problem: str, keys: tuple[str, ...]) -> str:
    if not (unknown := re.search(r"unknown field `(.*?)`", problem)):
        return " Give each rule a heading of its own, such as [rules.left_open]." * ("`rules" in problem)
    if unknown[1] in Config.__struct_fields__ and keys != RuleSection.__struct_encode_fields__:
        return " Move it above the first [cameras.NAME] or [models.NAME]."
    close = difflib.get_close_matches(unknown[1], keys, 1)
    return f" Did you mean `{close[0]}`?" if close else f" The keys are {', '.join(keys)}."
