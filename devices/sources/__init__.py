"""Files and cameras as streams of frames. Needs numpy and OpenCV."""

from .. import pixels as _pixels  # noqa: F401  # first: it names a missing extra
from .cameras import has_gstreamer, opencv_version
from .finding import find_streams
from .reader import Reader
from .streams import Frame, Source, Status, Stream

__all__ = [
    "Frame",
    "Reader",
    "Source",
    "Status",
    "Stream",
    "find_streams",
    "has_gstreamer",
    "opencv_version",
]
