"""A rule: as the config has it, and as it applies to one camera."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from ...core import GearshiftError, plain
from ...devices.camera_config import CameraConfig
from ...devices.shapes import NO_SHAPES, Shapes
from ...runtime.events.event import EventSettings
from ...runtime.types import UNKNOWN
from ..local_time import duration_of
from .schedule import Schedule

OFFLINE = "offline"  # the label of an alert for a camera that stays away
OFFLINE_FOR_S = 60.0  # by default, which a restart does not take
ANY = "anything"  # the label of a rule about a zone or a line that names none
INSTANT_S = 10.0  # for which a crossing or a verdict counts towards a rule, by default
LISTED = 12

Count = Annotated[int, Meta(ge=0, le=100_000)]
Subject = Hashable  # what one alert is about: a region, a track, or None for the camera as a whole
Verdicts = Mapping[Subject, bool | None]  # None where there is no evidence. What is left out is false


class Choices(NamedTuple):
    """What a camera's rules can be about."""

    labels: Mapping[str | None, Collection[str]]  # that can make events, by region
    shapes: Shapes | None = None  # where it has tracks, and so no regions
    inspected: Collection[str | None] = ()  # the regions that get verdicts

    @classmethod
    def of(cls, config: CameraConfig, settings: EventSettings) -> "Choices":
        labels = {part: settings.labels_in(config, part) for part in config.parts}
        return cls(labels, config.tracking.shapes if config.tracking else None, settings.inspected(config))


class RuleSection(Struct, forbid_unknown_fields=True, omit_defaults=True):
    camera: str | None = None
    region: str | int | None = None
    zone: str | int | None = None
    line: str | int | None = None
    direction: Literal["in", "out"] | None = None
    label: str | int | None = None
    within: str | float | None = None
    lasts: str | float | None = field(default=None, name="for")
    between: str | None = None
    days: str | list[str] | None = None
    at_least: Count | None = None
    at_most: Count | None = None
    offline: bool = False

    def seconds(self) -> float:
        if self.lasts is None or self.lasts == 0:
            return OFFLINE_FOR_S if self.offline and self.lasts is None else 0
        return _seconds("for", self.lasts)

    def window_s(self) -> float | None:
        """Where it counts what has happened lately, and not what holds."""
        if self.within is None:
            return None if self.line is None else INSTANT_S
        return _seconds("within", self.within)

    def check(self) -> None:
        """All that can be known without the cameras and models."""
        if self.seconds() >= Schedule.parse(self.between, self.days).longest_s:
            raise GearshiftError("`for` is as long as the hours in `between`, so it could never hold.")
        places = [each for each in (self.region, self.zone, self.line) if each is not None]
        has_count = (self.at_least, self.at_most) != (None, None)
        if self.offline and (places or has_count or (self.label, self.within) != (None, None)):
            raise GearshiftError("`offline` is about a whole camera, and takes no label, region or count.")
        if places[1:]:
            raise GearshiftError("It is about one `region`, `zone` or `line`, not several.")
        if not self.offline and (self.label, self.zone, self.line) == (None,) * 3:
            raise GearshiftError("It needs a `label`, a `zone`, a `line`, or `offline = true`.")
        if self.direction and self.line is None:
            raise GearshiftError("`direction` goes with a `line`.")
        if self.window_s() == 0 or (self.window_s() and self.seconds() and not has_count):
            raise GearshiftError(
                'Crossings take no time. Count them, as in `at_least = 3` and `within = "5m"`.'
            )
        if self.at_least == 0 and self.at_most is None:
            raise GearshiftError("`at_least = 0` always holds. For none, write `at_most = 0`.")
        if self.at_most is not None and (self.at_least or 0) > self.at_most:
            raise GearshiftError("`at_least` is above `at_most`, so it could never hold.")


@dataclass(frozen=True)
class Rule:
    name: str
    camera: str
    label: str
    parts: tuple[str | None, ...] | None  # the regions that it looks at; None for all of a camera's tracks
    lasts_s: float
    schedule: Schedule
    counts: tuple[int, float] | None = None  # the least and the most
    is_about_outage: bool = False
    zone: str | None = None
    line: str | None = None
    direction: Literal["in", "out"] | None = None
    window_s: float | None = None  # it counts the events that began within this time

    def looks_at(self, zone: str | None, line: str | None, direction: str | None) -> bool:
        return (zone, line) == (self.zone, self.line) and self.direction in (None, direction)

    def label_for(self, label: str) -> str:
        return ANY if self.label == ANY else label

    @property
    def is_about_camera(self) -> bool:
        """So it has one alert, and not one for each region."""
        return self.is_about_outage or bool(self.counts)

    def count(self, held: Mapping[Subject, Collection[str]]) -> int:
        return sum(self.label in labels for labels in self._own(held).values())

    def verdicts(self, held: Mapping[Subject, Collection[str]] | None, is_settled: bool = True) -> Verdicts:
        """From the labels that hold in each region or track, or None while the camera gives no answer.

        Until it `is_settled`, a label may be missing only because its event has yet to start.
        """
        if self.is_about_outage:
            return {None: held is None}
        own = self._own(held or {})
        shows: dict[Subject, bool | None] = {}
        for subject, labels in own.items():
            is_doubtful = held is None or not is_settled or UNKNOWN in labels
            shows[subject] = True if self.label in labels else None if is_doubtful else False
        if not self.counts:
            return shows
        if held is None:
            return {None: None}
        least, most = self.counts
        sure = sum(verdict is True for verdict in shows.values())
        possible = sum(verdict is not False for verdict in shows.values())
        if (self.parts is None or self.window_s) and not is_settled:
            possible = math.inf
        if least <= sure and possible <= most:
            return {None: True}
        return {None: False if possible < least or sure > most else None}

    def _own(self, held: Mapping[Subject, Collection[str]]) -> Mapping[Subject, Collection[str]]:
        return (
            held if self.parts is None or self.window_s else {part: held.get(part, ()) for part in self.parts}
        )


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except GearshiftError as error:
        raise GearshiftError(f"The rule '{name}' is mistaken. {error}") from None


def rules_of(
    name: str, section: RuleSection, cameras: Mapping[str, Choices], of_tracks: Collection[str] = ()
) -> list[Rule]:
    """One for each camera that it fits. Any other camera is a tracker's, with the labels `of_tracks`."""
    with blaming(name):
        section.check()
        if section.camera is not None and section.camera not in cameras:
            if not of_tracks:
                raise GearshiftError(f"There is no camera '{section.camera}'. {_choices(cameras)}")
            return [_rule(name, section, section.camera, Choices({None: of_tracks}, NO_SHAPES))]
        named = [*cameras] if section.camera is None else [section.camera]
        rules, errors = [], []
        for camera in named:
            try:
                rules.append(_rule(name, section, camera, cameras[camera]))
            except GearshiftError as error:
                errors.append(error)
        if not rules:
            raise errors[0] if errors else GearshiftError("It needs a `camera`.")
        return rules


def _rule(name: str, section: RuleSection, camera: str, choices: Choices) -> Rule:
    timing = section.seconds(), Schedule.parse(section.between, section.days)
    if section.offline:
        return Rule(name, camera, OFFLINE, (), *timing, is_about_outage=True)

    def named(kind: str, given: str | int | None, known: Collection[str]) -> str | None:
        return None if given is None else _spelt(str(given), known, f"'{camera}' has no {kind}")

    labels, shapes, inspected = choices
    zone = named("zone", section.zone, (shapes or NO_SHAPES).zones)
    line = named("line", section.line, (shapes or NO_SHAPES).lines)
    if region := named("region", section.region, [*filter(None, labels)]):
        labels = {region: labels[region]}
    known = [*dict.fromkeys(label for own in labels.values() for label in own)]
    label = (
        ANY
        if section.label is None
        else _spelt(str(section.label), known, f"No event of '{camera}' can have the label")
    )
    parts = tuple(part for part, own in labels.items() if label in own) if shapes is None else None
    is_of_verdicts = any(label in own for part, own in labels.items() if part in inspected)
    window_s = section.window_s() or (INSTANT_S if is_of_verdicts else None)
    counts = section.at_least or 0, math.inf if section.at_most is None else section.at_most
    if section.at_least is None and section.at_most is None:
        counts = (1, math.inf) if window_s else None
    elif parts and not window_s and (counts[0] > len(parts) or (not counts[0] and counts[1] >= len(parts))):
        outcome = "never" if counts[0] else "always"
        raise GearshiftError(f"It looks at {len(parts)} regions of '{camera}', so its count {outcome} holds.")
    return Rule(name, camera, label, parts, *timing, counts, False, zone, line, section.direction, window_s)


def _seconds(key: str, given: str | float) -> float:
    if (seconds := duration_of(str(given))) is None:
        raise GearshiftError(
            f'`{key}` takes a time with its unit, such as "30s", "10m" or "2h", not {given!r}.'
        )
    return seconds


def _spelt(given: str, known: Collection[str], lacking: str) -> str:
    alike = [given] if given in known else [each for each in known if plain(each) == plain(given)]
    if len(alike) != 1:
        raise GearshiftError(f"{lacking} '{given}'. {_choices(known)}")
    return alike[0]


def _choices(known: Collection[str]) -> str:
    more = f" and {len(known) - LISTED} more" * (len(known) > LISTED)
    return f"Choose from {', '.join([*known][:LISTED])}{more}." if known else "There is none."
