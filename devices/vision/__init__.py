"""Pictures as BGR uint8 arrays: reading, cropping and resizing them. Needs numpy and OpenCV."""

from ...core import needs_extra

with needs_extra("cpu"):
    from .assignment import best_pairs
    from .augmentations import add_views
    from .depth import Scale
    from .freeze_detector import FreezeDetector
    from .geometry import cropped, overlaps, turned
    from .images import (
        Picture,
        as_jpeg,
        as_picture,
        decoded,
        find_images,
        from_bytes,
        in_cells,
        is_blank,
        lacks_colour,
        read_image,
        shrunk,
    )
    from .letterbox import Placement, letterbox_into
    from .motion import MotionDetector
    from .moving_objects import MovingObjects
    from .parts import HeatMap, like_the_photos, painted, view_of
    from .resize import resize, resize_into, seen_part
    from .station import Station, detail_of
    from .tamper_detector import TamperDetector, ViewChange
    from .tracker import Detection, Track, Tracker, distinct
