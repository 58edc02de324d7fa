"""Pictures as BGR uint8 arrays: reading, aiming and resizing them. Needs numpy and OpenCV."""

from ...core.errors import needs_extra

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
