"""What the page posts."""

from msgspec import Struct

from ..service.rules.rule import RuleSection
from .example_store import Label
from .tracking import Kind


class Nothing(Struct, forbid_unknown_fields=True):
    pass


class Named(Struct, forbid_unknown_fields=True):
    name: str


class Renamed(Named):
    was: str


class NewCamera(Named):
    source: str
    model: str | None = None  # a new one, unless it exists


class ChangedCamera(Renamed):
    source: str = ""  # these stay if they are empty
    password: str = ""


class CameraModel(Named):
    model: str


class RegionOf(Named):
    camera: str


class Region(RegionOf):
    box: tuple[float, float, float, float] | None = None
    model: str | None = None
    was: str | None = None


class NewRegion(Named):
    box: tuple[float, float, float, float]
    model: str | None = None


class Regions(Struct, forbid_unknown_fields=True):
    camera: str
    remove: list[str] = []
    add: list[NewRegion] = []


class Detector(Named):
    detect: str | None
    labels: list[str] = []


class ShapeOf(RegionOf):
    kind: Kind


class Shape(ShapeOf):
    points: list[tuple[float, float]] | None = None
    was: str | None = None


class OfModel(Struct, forbid_unknown_fields=True):
    model: str


class Collect(OfModel):
    count: int = 20


class Labels(OfModel):
    labels: dict[str, Label]


class Files(OfModel):
    files: list[str]


class Alike(Files):
    like: list[str] = []


class Shadowed(OfModel):
    version: int | None


class Ask(OfModel):
    of_the_shadow: bool = False


class Version(OfModel):
    version: int


class NamedRule(Named):
    rule: RuleSection
    is_new: bool = True


class Wrong(Struct, forbid_unknown_fields=True):
    event: str | None = None
    camera: str = ""
    region: str | None = None
    track: int | None = None
    shown: str | None = None  # the token of the picture on the screen
