"""Pictures as BGR uint8 arrays: reading, aiming and resizing them. Needs numpy and OpenCV."""

import os

from ..errors import needs_extra

# OpenCV's and FFmpeg's own complaints would stand beside ours, and can quote a camera's password.
os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
# Or OpenCV opens one stream at a time, and a silent camera keeps the others from connecting.
os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")

with needs_extra("cpu"):
    from .aiming import Box, Motion, boxes, cropped, turned
    from .images import Picture, as_jpeg, as_picture, find_images, is_blank, read_image
    from .resize import resize, resize_into
    from .views import add_views

__all__ = [
    "Box",
    "Motion",
    "Picture",
    "add_views",
    "as_jpeg",
    "as_picture",
    "boxes",
    "cropped",
    "find_images",
    "is_blank",
    "read_image",
    "resize",
    "resize_into",
    "turned",
]
