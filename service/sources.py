"""The streams that a config and a command line ask for, and the rules that apply to each."""

from collections.abc import Sequence
from pathlib import Path

from ..core import GearshiftError, StrPath, log
from ..devices.sources import Source, Stream, as_one_camera, find_streams, in_order_of_time
from ..runtime.events.event import EventSettings
from .config import Config
from .frigate.choice import Choice
from .local_time import moment_of
from .rules.rule import Choices, Rule, rules_of


def streams_of(config: Config, sources: Sequence[StrPath | int]) -> list[Stream]:
    """Sources that are named outright stand in for the config file's cameras."""
    if sources:
        streams = _stand_ins(config, sources)
    else:
        if config.camera is not None:
            raise GearshiftError("--camera says whose recording a source is. Name that source too.")
        named = [
            Source(each.source, config.camera_config(each), name) for name, each in config.cameras.items()
        ]
        has_other_work = config.http is not None or config.frigate is not None
        streams = find_streams(named, config.realtime) if named or not has_other_work else []
    if config.start is not None:
        streams = _started_at(streams, moment_of(config.start, "--start"))
    return [*map(in_order_of_time, streams)] if config.history or config.rules else streams


def site_rules(
    config: Config, streams: Sequence[Stream], settings: EventSettings, choice: Choice | None, stand_in: bool
) -> list[Rule]:
    """Where the streams `stand_in` for the cameras, rules for other cameras are left out."""
    cameras = {stream.name: Choices.of(stream.config, settings) for stream in streams}
    of_tracks = [
        label for model in (choice.models_in_use() if choice else ()) for label in settings.labels(model)
    ]
    rules = []
    for name, section in config.rules.items():
        about = config.cameras.keys() if section.camera is None else config.cameras.keys() & {section.camera}
        if stand_in and about and not about & cameras.keys():
            log.warning("The rule '%s' is left out. To try it, add --camera %s.", name, min(about))
        else:
            rules += rules_of(name, section, cameras, of_tracks)
    return rules


def _stand_ins(config: Config, sources: Sequence[StrPath | int]) -> list[Stream]:
    camera = config.camera or _camera_of_the_rules(config)
    if config.camera and config.cameras and camera not in config.cameras:
        raise GearshiftError(f"The config has no camera '{camera}'. Choose from {', '.join(config.cameras)}.")
    layout = config.camera_config(config.cameras.get(camera or ""))
    streams = find_streams([Source(source, layout) for source in sources], config.realtime)
    if streams[1:] and any(stream.live for stream in streams):
        if config.camera:
            raise GearshiftError("--camera names one live source, or the files of one recording.")
        return streams
    return as_one_camera(streams, camera) if camera else streams


def _camera_of_the_rules(config: Config) -> str | None:
    """If they leave no doubt."""
    named = {
        name for rule in config.rules.values() for name in ([rule.camera] if rule.camera else config.cameras)
    }
    is_plain = len(named) == 1 and (not config.cameras or named <= config.cameras.keys())
    return named.pop() if is_plain else None


def _started_at(streams: list[Stream], start: float) -> list[Stream]:
    videos = [stream for stream in streams if isinstance(stream.origin, Path) and not stream.live]
    if len(videos) != 1:
        raise GearshiftError(
            "--start is for one video, without --realtime. Put the times of several in their names, as in "
            "gate-2025-03-12_08-30-00.mp4."
        )
    return [stream._replace(start=start) if stream is videos[0] else stream for stream in streams]
