"""Trying a camera before it is added, and naming one without its secrets."""

from contextlib import closing
from pathlib import Path

from ..core import GearshiftError, printable
from ..devices.camera_config import CameraConfig
from ..devices.sources import Frame, Offline, Reader, Source, find_streams
from ..devices.sources.cameras import find_camera
from ..devices.vision import Picture, turned


def first_picture(source: str | Path, layout: CameraConfig) -> Picture:
    """If the camera gives none, this raises within seconds and says why."""
    streams = find_streams([Source(source, layout, "The camera")], realtime=True)
    with closing(Reader(streams)) as reader:
        for arrivals in reader.rounds():
            for _, item in arrivals:
                if isinstance(item, Frame):
                    return turned(item.picture, layout.rotate)
                if isinstance(item, Offline):
                    raise GearshiftError(item.reason)
    raise GearshiftError("It gives no pictures.")


def safe_to_show(source: str | int) -> str:
    try:
        camera = find_camera(str(source), None)
    except GearshiftError:
        return ""
    if camera:
        return camera.name
    return printable(Path(str(source)).name) if Path(str(source)).is_absolute() else ""
