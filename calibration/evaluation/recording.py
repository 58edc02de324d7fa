"""A camera's video or folder of frames, cut into its regions, each with its true label where one is given."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ...core import GearshiftError, StrPath, log, printable, track
from ...devices.camera_config import CameraConfig
from ...devices.regions import regions_of
from ...devices.sources import Frame, Source, find_streams
from ...devices.sources.files import read_stills, read_video
from ...devices.vision import Scale
from ...devices.vision.timestamps import time_taken
from ...runtime.proposers import RegionProposer, cut
from ...runtime.types import Crop
from ..dataset import NO_LABEL, ClassNames
from .truth import Truth


class Labelled(NamedTuple):
    name: str
    crop: Crop
    label: int


class Recording:
    def __init__(
        self, source: StrPath, truth: StrPath | None, regions: StrPath | Mapping | None, classes: ClassNames
    ) -> None:
        self._config = CameraConfig(regions_of(regions))
        self._source = Path(source)
        [stream] = find_streams([Source(self._source)])
        self.photos = stream.origin if isinstance(stream.origin, list) else []
        times = {path: time_taken(path) for path in self.photos}
        if None not in times.values():
            self.photos.sort(key=lambda path: times[path] or 0)
        if truth and len({path.name for path in self.photos}) < len(self.photos):
            raise GearshiftError(f"Some frames in {source} share a name, so {truth} cannot tell them apart.")
        self._places = {printable(str(path)): at for at, path in enumerate(self.photos)}
        self._truth = Truth(Path(truth), list(self._config.regions), classes, self.photos) if truth else None
        if self._truth and self.photos:
            self._truth.check_against(range(len(self.photos)), self._source)

    def frames(self, task: str) -> Iterator[tuple[Frame, list[Labelled]]]:
        """At their end, a truth that does not fit them is refused."""
        truth = self._truth
        proposer = RegionProposer(self._config)
        numbers = []
        has_labels = False
        for frame in self._read(task):
            labels = truth.of(self._places.get(frame.source, frame.number)) if truth else {}
            has_labels |= any(label != NO_LABEL for label in labels.values())
            numbers.append(frame.number)
            name = Path(frame.source).name if frame.still else f"frame {frame.number}"
            crops = [(crop.place.region, crop) for crop in cut("", frame, proposer).crops]
            yield (
                frame,
                [
                    Labelled(f"{name} {at or ''}".strip(), crop, labels.get(at, NO_LABEL))
                    for at, crop in crops
                ],
            )
        if truth and not self.photos:
            truth.check_against(range(numbers[0], numbers[-1] + 1), self._source)
        if truth and not has_labels:
            raise truth.no_match(self._source)

    def _read(self, task: str) -> Iterator[Frame]:
        if not self.photos:
            log.info("%s on %s", task, self._source)
            return read_video(self._source, str(self._source))
        photos = track(self.photos, task)
        full_size = bool(self._config.regions)
        return read_stills(
            photos, Scale(self.photos), lambda error: log.warning("%s Skipped.", error), full_size
        )
