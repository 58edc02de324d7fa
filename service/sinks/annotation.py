"""A video of the frames with what was found in them: boxes, ids, lines, zones and totals."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...core import Box, GearshiftError
from ...devices.shapes import NO_SHAPES
from ...devices.video_writer import VideoWriter
from ...devices.vision import shrunk
from ...devices.vision.drawing import Drawing, colour_of
from ...runtime.types import NONE, FrameResult, Result
from ..camera_state import CameraState
from ..site import Site
from ..state import SiteState
from .contract import Sink

LONGEST_SIDE = 1920
WAITING_FRAMES = 16
PHOTO_FPS = 2
SPOT_COLOUR = (0, 0, 255)


class _Scene(NamedTuple):
    """All that is drawn on a frame, as it was then."""

    record: FrameResult
    regions: dict[str | None, Result]
    notes: list[str]


def open_sink(site: Site) -> Sink:
    path = Path(site.config.annotate or "")
    if not site.streams or (site.is_live and site.streams[1:]):
        raise GearshiftError("--annotate takes one camera, or files.")
    if path.exists() and any(
        isinstance(each.origin, Path) and path.samefile(each.origin) for each in site.streams
    ):
        raise GearshiftError(f"{path} is a source of this run. Name another file for --annotate.")
    return Annotation(VideoWriter(path, site.is_live), site.context.state)


class Annotation(Sink):
    name = "annotation"
    wants = (FrameResult,)

    def __init__(self, video: VideoWriter, state: SiteState) -> None:
        self._video = video
        self._state = state

    def backlog(self) -> int:
        return WAITING_FRAMES

    def items(self, record: FrameResult) -> Iterator[_Scene]:
        camera = self._state.cameras[record.camera]
        if not camera.is_foreign:
            yield _Scene(record, dict(camera.results), _notes(camera))

    def send(self, item: _Scene) -> None:
        record = item.record
        frame = record.frame
        picture = shrunk(frame.picture, LONGEST_SIDE).copy()
        drawing = Drawing(picture, max(picture.shape[:2]) / max(frame.full_size or frame.picture.shape[:2]))
        shapes = record.shapes or NO_SHAPES
        for name, points in shapes.zones.items():
            drawing.zone(points, name)
        for name, points in shapes.lines.items():
            drawing.line(points, name)
        notes = item.notes
        for result in record.results:
            if result.box:
                drawing.box(Box(*result.box), f"{result.track} {_said(result)}", colour_of(result.track))
            if result.spot and result.ood:
                drawing.box(Box(*result.spot), "", SPOT_COLOUR)
        for _, place, _, _ in (*record.crops, *record.skipped) if record.shapes is None else ():
            said = _said(item.regions[place.region]) if place.region in item.regions else ""
            if place.box:
                drawing.box(frame.in_full_size(place.box), said, colour_of(said))
            else:
                notes = [said, *notes]
        drawing.listing(notes)
        drawn = (frame.number / PHOTO_FPS, PHOTO_FPS) if frame.still else (frame.clock, frame.fps)
        self._video.write(picture, *drawn)

    def finish(self) -> None:
        self._video.close()

    def close(self) -> None:
        self._video.close()


def _said(result: Result) -> str:
    return result.shown_label if result.ood or result.labels is None else ", ".join(result.labels) or NONE


def _notes(camera: CameraState) -> list[str]:
    totals = camera.totals
    lines = ("{}: {in} in, {out} out".format(line, **totals.of_line(line)) for line in camera.shapes.lines)
    zones = (
        f"{zone}: {sum(camera.in_zones.get(zone, {}).values())} now, {totals.of(zone).total()} in all"
        for zone in camera.shapes.zones
    )
    return [*lines, *zones, *(f"{label}: {count}" for label, count in sorted(totals.verdicts.items()))]
