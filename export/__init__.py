"""The workstation side: networks and methods into graphs, and graphs into bundles."""

from ..core import needs_extra
from ..devices.backends import check_onnxruntime

check_onnxruntime()
with needs_extra("cpu,export"):
    from .command import export
    from .extraction import extract
    from .graphs.lame import lame_graph
    from .graphs.tact import tact_graph
    from .ood.command import fit_ood
    from .precisions.command import calibrate

__all__ = ["calibrate", "export", "extract", "fit_ood", "lame_graph", "tact_graph"]
