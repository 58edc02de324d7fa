"""Files and cameras as streams of frames. Needs numpy and OpenCV."""

from .. import vision as _vision  # first: it names a missing extra
from .cameras import OPENCV_VERSION
from .discovery import as_one_camera, find_streams, in_order_of_time
from .gstreamer import has_gstreamer
from .reader import Reader
from .streams import Frame, Offline, Source, Status, Stream
