"""`run`: a service for what the arguments and the config ask, which SIGHUP reloads."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..bundle import MANIFEST
from ..core import Cache, GearshiftError, StrPath
from .config import Config, config_of, config_text
from .reloader import Reloader

if TYPE_CHECKING:
    from .app import Service


@contextmanager
def started(
    bundle: StrPath | None,
    sources: Sequence[StrPath | int],
    config: StrPath | None,
    without: Collection[str],
    options: dict[str, Any],
) -> "Iterator[Service]":
    if bundle is not None and not _is_meant_as_a_bundle(Path(str(bundle))):
        needs_none = options.get("detect") and (os.path.isfile(bundle) or not sources)  # noqa: PTH113
        if needs_none or (config and _is_a_file(bundle)):
            bundle, sources = None, [bundle, *sources]
    options = options | ({"bundle": os.fspath(bundle)} if bundle else {})
    path = Path(config) if config else None
    parse = partial(_parse, path, options, without, bool(sources) and all(map(_is_a_file, sources)))
    with closing(Reloader()) as reloader:
        from .app import Service  # only now, since it needs OpenCV
        from .set_up import SetUp

        service = Service(sources, path, path or Path(bundle or ""))
        set_up = SetUp(service, lambda: config_text(path), parse, Cache(options.get("cache")))
        with set_up.started():
            reloader.start(set_up.reload)
            yield service


def _parse(
    path: Path | None, options: dict[str, Any], without: Collection[str], is_trial: bool, text: str
) -> Config:
    config = config_of(text, path, options, without, is_trial)
    if not (
        config.bundle or config.models or any(each.detect for each in (config, *config.cameras.values()))
    ):
        raise GearshiftError(
            "There is no bundle to run. Name one and its sources, or give a --config that does."
        )
    return config


def _is_a_file(source: StrPath | int) -> bool:
    """Or a folder; not a camera's device."""
    return not isinstance(source, int) and (os.path.isfile(source) or os.path.isdir(source))  # noqa: PTH112, PTH113


def _is_meant_as_a_bundle(path: Path) -> bool:
    """Half a copy of one too, which must not pass for a folder of photos."""
    if path.suffix == ".bundle":
        return True
    with suppress(OSError, ValueError):  # a file, an address, or a folder that cannot be read
        return any(each.name == MANIFEST or each.suffix == ".onnx" for each in path.iterdir())
    return False
