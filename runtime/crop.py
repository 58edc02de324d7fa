"""The unit of work: a whole frame, one of its regions, or a caller's box."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from ..core.box import Box

if TYPE_CHECKING:
    from ..devices.pixels import Picture
    from ..devices.sources import Frame


class StateKey(NamedTuple):
    """Whose adapter state a crop has."""

    watcher: object  # tells two streams of one source apart; None for a Classifier's calls
    camera: str | None
    part: Hashable  # a region's name, None for the whole frame, or a Track


class Crop(NamedTuple):
    camera: str | None
    frame: "Frame"
    picture: "Picture"
    state: StateKey | None
    model: str | None = None
    region: str | None = None
    box: Box | None = None
    track: Hashable = None

    @property
    def is_region(self) -> bool:
        """Or a box: someone chose its edges, and means all that lies within them."""
        return any(each is not None for each in (self.region, self.box, self.track))


Group = list[Crop]  # one crop, or those that waited for each other and that LAME may correct together
