"""Teaching a bundle new classes at the camera, with no torch."""

from ..core import needs_extra
from ..devices.backends import check_onnxruntime

check_onnxruntime()
with needs_extra("teach"):
    from .collection import collect
    from .command import teach
    from .spot_check_report import spot_checks

__all__ = ["collect", "spot_checks", "teach"]
