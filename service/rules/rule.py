"""A rule: as the config has it, and as it applies to one camera."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct, field

from ...core import GearshiftError, plain
from ...runtime.types import UNKNOWN
from ..local_time import duration_of
from .schedule import Schedule

OFFLINE = "offline"  # the label of an alert for a camera that stays away
OFFLINE_FOR_S = 60.0  # by default, which a restart does not take
LISTED = 12

Count = Annotated[int, Meta(ge=0)]
Subject = Hashable  # what one alert is about: a region, a track, or None for the camera as a whole
Verdicts = Mapping[Subject, bool | None]  # None where there is no evidence. What is left out is false
# By camera and then by region: the labels that can make events. A camera that sends tracks has no regions.
Labels = Mapping[str, Mapping[str | None, Collection[str]]]


class RuleSection(Struct, forbid_unknown_fields=True, omit_defaults=True):
    camera: str | None = None
    region: str | int | None = None
    label: str | int | None = None
    lasts: str | float | None = field(default=None, name="for")
    between: str | None = None
    days: str | list[str] | None = None
    at_least: Count | None = None
    at_most: Count | None = None
    offline: bool = False

    def seconds(self) -> float:
        if self.lasts is None or self.lasts == 0:
            return OFFLINE_FOR_S if self.offline and self.lasts is None else 0
        if (seconds := duration_of(str(self.lasts))) is None:
            raise GearshiftError(
                f'`for` takes a time with its unit, such as "30s", "10m" or "2h", not {self.lasts!r}.'
            )
        return seconds

    def check(self) -> None:
        """All that can be known without the cameras and models."""
        if self.seconds() >= Schedule.parse(self.between, self.days).longest_s:
            raise GearshiftError("`for` is as long as the hours in `between`, so it could never hold.")
        if self.offline and (self.label, self.region, self.at_least, self.at_most) != (None,) * 4:
            raise GearshiftError("`offline` is about a whole camera, and takes no label, region or count.")
        if not self.offline and self.label is None:
            raise GearshiftError("It needs a `label`, or `offline = true`.")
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
        if least <= sure and possible <= most:
            return {None: True}
        return {None: False if possible < least or sure > most else None}

    def _own(self, held: Mapping[Subject, Collection[str]]) -> Mapping[Subject, Collection[str]]:
        return held if self.parts is None else {part: held.get(part, ()) for part in self.parts}


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except GearshiftError as error:
        raise GearshiftError(f"The rule '{name}' is mistaken. {error}") from None


def rules_of(name: str, section: RuleSection, cameras: Labels, of_tracks: Collection[str] = ()) -> list[Rule]:
    """One for each camera that it fits. Any other camera is a tracker's, with the labels `of_tracks`."""
    with blaming(name):
        section.check()
        if section.camera is not None and section.camera not in cameras:
            if not of_tracks:
                raise GearshiftError(f"There is no camera '{section.camera}'. {_choices(cameras)}")
            return [_rule(name, section, section.camera, {None: of_tracks}, True)]
        named = [*cameras] if section.camera is None else [section.camera]
        rules, errors = [], []
        for camera in named:
            try:
                rules.append(_rule(name, section, camera, cameras[camera], False))
            except GearshiftError as error:
                errors.append(error)
        if not rules:
            raise errors[0] if errors else GearshiftError("It needs a `camera`.")
        return rules


def _rule(
    name: str,
    section: RuleSection,
    camera: str,
    labels: Mapping[str | None, Collection[str]],
    has_tracks: bool,
) -> Rule:
    timing = section.seconds(), Schedule.parse(section.between, section.days)
    if section.offline:
        return Rule(name, camera, OFFLINE, (), *timing, is_about_outage=True)
    if section.region is not None:
        region = _spelt(str(section.region), [*filter(None, labels)], f"'{camera}' has no region")
        labels = {region: labels[region]}
    known = [*dict.fromkeys(label for own in labels.values() for label in own)]
    label = _spelt(str(section.label), known, f"No event of '{camera}' can have the label")
    parts = None if has_tracks else tuple(part for part, own in labels.items() if label in own)
    if section.at_least is None and section.at_most is None:
        return Rule(name, camera, label, parts, *timing)
    counts = section.at_least or 0, math.inf if section.at_most is None else section.at_most
    if parts and (counts[0] > len(parts) or (not counts[0] and counts[1] >= len(parts))):
        outcome = "never" if counts[0] else "always"
        raise GearshiftError(f"It looks at {len(parts)} regions of '{camera}', so its count {outcome} holds.")
    return Rule(name, camera, label, parts, *timing, counts)


def _spelt(given: str, known: Collection[str], lacking: str) -> str:
    alike = [given] if given in known else [each for each in known if plain(each) == plain(given)]
    if len(alike) != 1:
        raise GearshiftError(f"{lacking} '{given}'. {_choices(known)}")
    return alike[0]


def _choices(known: Collection[str]) -> str:
    more = f" and {len(known) - LISTED} more" * (len(known) > LISTED)
    return f"Choose from {', '.join([*known][:LISTED])}{more}." if known else "There is none."
